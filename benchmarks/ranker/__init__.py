"""The ranker against scoring every ad, against NumPy and SciPy, and against Vowpal Wabbit."""
