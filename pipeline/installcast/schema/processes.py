"""Tuning of a whole process, for entry points only."""

import gc


def collect_garbage_less_often() -> None:
    """Importing the libraries makes many objects and no garbage, and Python would search them over and over."""
    gc.set_threshold(50_000)
