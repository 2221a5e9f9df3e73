"""Measurements behind the metrics in docs/benchmarks.md."""
