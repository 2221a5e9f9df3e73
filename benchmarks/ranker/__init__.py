"""The ranker against scoring every ad in full, against NumPy, and against Vowpal Wabbit."""
