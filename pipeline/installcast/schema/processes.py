"""Tuning of a whole process, for entry points only."""

import atexit
import gc
import sys


def tune_interpreter() -> None:
    # Importing the libraries makes many objects and no garbage, and Python would search them over and over.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)  # and once more on the way out
    # A thread that returns from a kernel or a query waits this long for one that runs Python.
    sys.setswitchinterval(0.0005)
