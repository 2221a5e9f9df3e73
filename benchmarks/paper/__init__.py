"""The paper's experiments, repeated. Each section has `measure(seeds, scale, folder)`, which returns its metrics."""
