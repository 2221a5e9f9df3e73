"""Our solver against scikit-learn and Vowpal Wabbit on one simulated problem."""
