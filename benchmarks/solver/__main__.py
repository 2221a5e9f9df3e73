"""Time our solver, scikit-learn's and Vowpal Wabbit to within 0.02% of the converged held-out log loss.

All may use every core, though liblinear can use only one. `cpu_speedup` holds ours to one thread too.
"""

import logging
import math
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numba

from benchmarks.harness import argument_parser, progress, report
from benchmarks.solver import contenders
from benchmarks.solver.contenders import Attempt, Contender
from benchmarks.solver.problem import Problem, simulate
from installcast.solver import fit

ALLOWED_EXCESS = 0.0002
PENALTIES = (100.0, 30.0, 10.0)
MOST_EFFORT = 512
TURNS = 5


@dataclass(frozen=True)
class Outcome:
    """The least effort that reached the target, or else the longest attempt before giving up."""

    name: str
    reached: bool
    attempt: Attempt
    attempts: list[Attempt]
    again: Callable[[], Attempt]

    @property
    def seconds(self) -> float:
        return self.attempt.seconds if self.reached else math.inf

    def metrics(self) -> dict[str, Any]:
        return {
            "outcome": "reached" if self.reached else "gave up short of the target",
            **asdict(self.attempt),
            "best_held_out_log_loss": min(attempt.held_out_log_loss for attempt in self.attempts),
        }


def race(contender: Contender, target: float, best_peer_seconds: float = math.inf) -> Outcome:
    """Double the effort until the target is reached, then bisect for the least.

    Give up when a miss took as long as the best peer, or when more effort made the loss worse, as overfitting does.
    """
    attempts: list[Attempt] = []
    missed, reached, effort = 0, None, contender.first_effort
    while missed < effort <= MOST_EFFORT:
        attempt = contender.attempt(effort)
        progress("%s: %s", contender.name, attempt)
        worsened = bool(attempts) and attempt.held_out_log_loss > attempts[-1].held_out_log_loss
        attempts.append(attempt)
        if attempt.held_out_log_loss <= target:
            reached = attempt
        elif attempt.seconds >= best_peer_seconds or (worsened and not reached):
            break
        else:
            missed = effort
        if reached:
            effort = (missed + reached.effort) // 2
        else:
            effort = math.ceil(effort * min(2, 1.2 * best_peer_seconds / attempt.seconds))
    final = reached or attempts[-1]
    return Outcome(contender.name, reached is not None, final, attempts, partial(contender.attempt, final.effort))


def medians_in_turns(finalists: Sequence[Callable[[], Attempt]]) -> list[Attempt]:
    """Each one's median run. They take turns, so that a busy spell of the machine falls on all alike."""
    turns = [[finalist() for finalist in finalists] for _ in range(TURNS)]
    return [sorted(runs, key=lambda run: run.seconds)[TURNS // 2] for runs in zip(*turns, strict=True)]


def on_one_thread(attempt: Callable[[], Attempt]) -> Attempt:
    with patch.object(numba.config, "NUMBA_NUM_THREADS", 1):
        return attempt()


def converged_loss(problem: Problem) -> tuple[float, float]:
    """The penalty with the best held-out loss, and that loss at the optimum. This also loads the compiled kernels."""
    models, model = {}, None
    for l2 in PENALTIES:
        models[l2] = model = fit(problem.train, problem.train_labels, l2=l2, start=model)
    l2 = min(models, key=lambda penalty: problem.held_out_loss(models[penalty].margins(problem.held_out)))
    optimum = fit(problem.train, problem.train_labels, l2=l2, start=models[l2], tolerance=1e-8)
    return l2, problem.held_out_loss(optimum.margins(problem.held_out))


def measure(rows: int) -> dict[str, Any]:
    problem = simulate(rows)
    l2, optimum = converged_loss(problem)
    target = optimum * (1 + ALLOWED_EXCESS)
    progress("%d weights; at l2 = %g the converged held-out log loss is %.6f", sum(problem.train.sizes), l2, optimum)

    ours = race(Contender("installcast", partial(contenders.installcast, problem, l2), 2), target)
    sklearn: list[Outcome] = []
    for contender in contenders.scikit_learn(problem, l2):
        sklearn.append(race(contender, target, min((peer.seconds for peer in sklearn), default=math.inf)))
    best = min(sklearn, key=lambda peer: peer.seconds)
    finalists = [ours.again, partial(on_one_thread, ours.again), best.again]
    to_target, one_thread, best_peer, converged = medians_in_turns(
        [*finalists, partial(contenders.installcast, problem, l2)]
    )
    with tempfile.TemporaryDirectory() as folder:
        vowpal = [race(peer, target, best.seconds) for peer in contenders.vowpal_wabbit(problem, l2, Path(folder))]
    one_pass_seconds = min(peer.attempts[0].seconds for peer in vowpal)

    return {
        "speedup_vs_best_sklearn": best_peer.seconds / to_target.seconds if ours.reached and best.reached else None,
        "cpu_speedup": best_peer.cpu_seconds / one_thread.cpu_seconds,
        "cpu_speedup_vs_best_sklearn": best_peer.cpu_seconds / to_target.cpu_seconds,
        "one_thread_cpu_seconds": one_thread.cpu_seconds,
        "best_sklearn_cpu_seconds": best_peer.cpu_seconds,
        "converged_speedup_vs_vw_pass": one_pass_seconds / converged.seconds,
        "seconds": to_target.seconds if ours.reached else None,
        "converged_seconds": converged.seconds,
        "best_sklearn_seconds": best_peer.seconds if best.reached else None,
        "vw_pass_seconds": one_pass_seconds,
        "best_sklearn": best.name,
        "data": "simulated",
        "rows": rows,
        "fields": len(problem.train.names),
        "weights": sum(problem.train.sizes),
        "l2": l2,
        "optimum_held_out_log_loss": optimum,
        "target_held_out_log_loss": target,
        "give_up_rule": "a miss as slow as the best scikit-learn solver, or a loss that worsens with more effort",
        "installcast": {"to_target": ours.metrics(), "default_tolerance": asdict(converged)},
        "sklearn": {peer.name: peer.metrics() for peer in sklearn},
        "vowpal_wabbit": {peer.name: peer.metrics() for peer in vowpal},
    }


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000, help="training rows")
    arguments = parser.parse_args()
    logging.getLogger("installcast.solver").setLevel(logging.ERROR)  # The race stops fits early on purpose.
    report(measure(arguments.rows), arguments.json)


if __name__ == "__main__":
    main()
