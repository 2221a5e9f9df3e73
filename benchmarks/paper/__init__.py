"""The paper's experiments, repeated. Each section has `measure(seeds, scale, folder)`, which returns its metrics."""

# The paper's model and its split, in place of the defaults.
PAPERS_TRAINING = {"method": "two_step", "split": "user"}
