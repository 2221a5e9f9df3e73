"""Kernels are cached in a folder of the test's own, so that it starts with none."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import psutil
from installcast.serving.precompile import compiling_meanwhile

for _ in range(2):
    with compiling_meanwhile():
        print(len(children := psutil.Process().children()))
        psutil.wait_procs(children)
"""


@pytest.mark.slow
def test_another_process_compiles_the_kernels_once(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment, text=True).split() == ["1", "0"]
