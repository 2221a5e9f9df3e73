"""Compiling the ranker's kernels in a process of their own, since the gates need them and numba holds the GIL."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from installcast.model import Field, Model, TableTerm, Vocabulary
from installcast.registry.n1_curve import N1Params
from installcast.serving import catalogue_kernels
from installcast.serving.n1 import measure_n1
from installcast.solver.kernels import lacks_cache


@contextmanager
def compiling_meanwhile() -> Iterator[None]:
    """It takes only idle cores. What it has not cached in time is compiled where it is needed."""
    if not lacks_cache(catalogue_kernels.first_bounds):
        yield
        return
    command, quiet = [sys.executable, "-P", "-m", __name__], subprocess.DEVNULL
    with subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet) as process:
        try:
            yield
        finally:
            process.kill()


def compile_kernels() -> None:
    """By measuring N1 for one ad."""
    field, rows = Field(name="ad", column="c_ad", side="demand"), pa.table({"c_ad": ["a"]})
    encoders, terms = {"ad": Vocabulary.learn(rows["c_ad"], 1)}, (TableTerm(("ad",), 1, np.zeros(2)),)
    params = N1Params(top_k=1, folded_crosses=None, bid_columns=("c_pricing_type",))
    measure_n1({"ctr": Model((field,), (), encoders, (0.0, 0.0), terms)}, rows, params)


if __name__ == "__main__":
    os.nice(19)
    compile_kernels()
