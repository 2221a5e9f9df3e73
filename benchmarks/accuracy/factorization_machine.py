"""myFM's Bayesian factorization machine, which learns a penalty for each field by Gibbs sampling, as libFM does."""

import io
import sys
from contextlib import redirect_stderr
from types import SimpleNamespace

import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks.accuracy.datasets import Split
from benchmarks.accuracy.encoding import Encoder
from benchmarks.accuracy.tuning import Fitted, Peer, Settings

# myFM 0.4 imports two names that it never uses from a module that setuptools has dropped.
sys.modules["pkg_resources"] = SimpleNamespace(DistributionNotFound=None, get_distribution=None)
from myfm import MyFMClassifier  # noqa: E402

del sys.modules["pkg_resources"]


def _fit(split: Split, settings: Settings, rows: pd.DataFrame, _stop: pd.DataFrame | int) -> Fitted:
    """Sampling for longer does not overfit, so nothing stops it early."""
    encoder, samples = Encoder(split.data, rows, settings["min_count"]), settings["samples"]

    def blocks(rows: pd.DataFrame) -> list[sparse.csr_matrix]:
        one_hot = [sparse.eye(encoder.sizes[name], format="csr")[codes] for name, codes in encoder.codes(rows).items()]
        lists = encoder.multi_hot(rows).values()
        return one_hot + [sparse.csr_matrix(each / np.sqrt(each.sum(1, keepdims=True).clip(1))) for each in lists]

    model, fields = MyFMClassifier(settings["rank"], settings["init_stdev"], split.number), blocks(rows)
    with redirect_stderr(io.StringIO()):  # its progress bar
        model.fit(
            sparse.hstack(fields, "csr"),
            split.labels(rows),
            n_iter=samples,
            n_kept_samples=samples * 4 // 5,
            group_shapes=[block.shape[1] for block in fields],
        )
    return Fitted(lambda rows: sparse.hstack(blocks(rows), "csr"), model.predict_proba, samples)


FACTORIZATION_MACHINE = Peer(
    "fm",
    _fit,
    grid={
        "samples": (100, 300, 900),
        "rank": (1, 2, 4, 8, 16),
        "min_count": (1, 3, 10),
        "init_stdev": (0.02, 0.1),
    },
    start={"samples": 100, "rank": 8, "min_count": 1, "init_stdev": 0.1},
)
