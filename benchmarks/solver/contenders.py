"""Each solver as a function from an effort (sweeps, iterations or passes) to a timed attempt.

Only fitting is timed. Each starts from its own best input: codes, a sparse matrix or a cache file.
"""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import vowpalwabbit
from numpy.typing import NDArray
from pyarrow import csv
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, SGDClassifier

from benchmarks.harness import timed
from benchmarks.solver.problem import Problem
from installcast.solver import Design, fit

# The quickest pass, then the best found for the default update and for FTRL without and with the penalty.
VOWPAL_WABBIT_SETTINGS = (
    "--sgd --learning_rate 0.01 --power_t 0",
    "--learning_rate 0.15",
    "--ftrl --ftrl_alpha 0.05 --ftrl_beta 1.5",
    "--ftrl --ftrl_alpha 0.05 --ftrl_beta 0.1 --l2 {l2}",
)


@dataclass(frozen=True)
class Attempt:
    effort: int
    seconds: float
    cpu_seconds: float
    held_out_log_loss: float


@dataclass(frozen=True)
class Contender:
    name: str
    attempt: Callable[[int], Attempt]
    first_effort: int = 1


def installcast(problem: Problem, l2: float, max_sweeps: int | None = None) -> Attempt:
    """Our solver, with its own stopping rule unless `max_sweeps` comes first."""
    limit = {} if max_sweeps is None else {"max_sweeps": max_sweeps}
    run = timed(lambda: fit(problem.train, problem.train_labels, l2=l2, **limit))
    loss = problem.held_out_loss(run.result.margins(problem.held_out))
    return Attempt(run.result.sweeps, run.seconds, run.cpu_seconds, loss)


def scikit_learn(problem: Problem, l2: float) -> Iterator[Contender]:
    """Every solver but newton-cholesky, whose dense Hessian would not fit in memory. The likely fastest come first."""
    singles, held_out = _one_hot(problem.train), _one_hot(problem.held_out)
    doubles = singles.astype(np.float64)

    def attempt(estimator: Any, matrix: sparse.csr_matrix, effort: int) -> Attempt:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            run = timed(lambda: estimator.set_params(max_iter=effort).fit(matrix, problem.train_labels))
        return Attempt(
            effort, run.seconds, run.cpu_seconds, problem.held_out_loss(estimator.decision_function(held_out))
        )

    logistic = partial(LogisticRegression, C=1 / l2, tol=1e-12, random_state=0)
    stochastic = partial(
        SGDClassifier, "log_loss", alpha=l2 / problem.train.rows, learning_rate="constant", average=True, tol=None
    )
    # liblinear penalises its intercept, and unscaled that can keep it from the target for good.
    for name, estimator, matrix, first_effort in (
        ("liblinear dual", logistic(solver="liblinear", dual=True, intercept_scaling=3), doubles, 2),
        ("liblinear primal", logistic(solver="liblinear", intercept_scaling=3), doubles, 2),
        ("lbfgs", logistic(solver="lbfgs"), singles, 16),
        ("newton-cg", logistic(solver="newton-cg"), singles, 4),
        ("sag", logistic(solver="sag"), singles, 3),
        ("saga", logistic(solver="saga"), singles, 3),
        ("averaged SGD, rate 0.003", stochastic(eta0=0.003, random_state=0), singles, 4),
        ("averaged SGD, rate 0.01", stochastic(eta0=0.01, random_state=0), singles, 4),
    ):
        yield Contender(name, partial(attempt, estimator, matrix), first_effort)


def vowpal_wabbit(problem: Problem, l2: float, folder: Path) -> Iterator[Contender]:
    """Features are numbered, with enough bits that none collide."""
    bits = ["--bit_precision", str(math.ceil(math.log2(sum(problem.train.sizes))) + 1)]
    train = _write_cache(problem.train, problem.train_labels, bits, folder / "train")
    held_out = _write_cache(problem.held_out, problem.held_out_labels, bits, folder / "held_out")
    model, margins = str(folder / "model"), str(folder / "margins")

    def attempt(settings: str, passes: int) -> Attempt:
        learning = [*settings.split(), "--loss_function", "logistic", "--passes", str(passes), "--holdout_off"]
        run = timed(lambda: _run_vowpal_wabbit(*train, *bits, *learning, "--final_regressor", model))
        _run_vowpal_wabbit(*held_out, "--passes", "1", "--testonly", "--initial_regressor", model, "-p", margins)
        return Attempt(passes, run.seconds, run.cpu_seconds, problem.held_out_loss(np.loadtxt(margins)))

    for template in VOWPAL_WABBIT_SETTINGS:
        settings = template.format(l2=l2)
        yield Contender(settings, partial(attempt, settings))


def _feature_numbers(design: Design) -> list[NDArray[np.int32]]:
    firsts = np.cumsum([0, *design.sizes[:-1]], dtype=np.int32)
    return [codes + first for codes, first in zip(design.columns, firsts, strict=True)]


def _one_hot(design: Design) -> sparse.csr_matrix:
    features = np.column_stack(_feature_numbers(design)).ravel()
    row_starts = np.arange(design.rows + 1) * len(design.names)
    return sparse.csr_matrix(
        (np.ones(len(features), np.float32), features, row_starts), (design.rows, sum(design.sizes))
    )


def _write_cache(design: Design, labels: NDArray[np.float64], bits: list[str], text: Path) -> list[str]:
    """Return the arguments that read the cache."""
    columns = [(2 * labels - 1).astype(np.int8), pa.repeat("|", design.rows), *_feature_numbers(design)]
    options = csv.WriteOptions(include_header=False, delimiter=" ", quoting_style="none")
    csv.write_csv(pa.table(columns, names=["label", "bar", *design.names]), text, options)
    cache = ["--cache_file", str(text.with_suffix(".cache"))]
    _run_vowpal_wabbit("--data", str(text), *cache, *bits, "--noop")
    text.unlink()
    return cache


def _run_vowpal_wabbit(*arguments: str) -> None:
    """Through the command line's driver, which parses on a second thread."""
    vowpalwabbit.Workspace(arg_list=["--quiet", *arguments]).finish()
