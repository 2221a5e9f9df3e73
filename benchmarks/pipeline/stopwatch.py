"""Time and peak memory of this process, by stage."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from benchmarks.harness import progress

_SAMPLE_SECONDS = 0.05


class Stopwatch:
    def __init__(self) -> None:
        self.stages: dict[str, dict[str, float]] = {}

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Entering a stage again adds to its time."""
        metrics = self.stages.setdefault(name, {"seconds": 0, "cpu_seconds": 0, "peak_gb": 0})
        process, done = psutil.Process(), threading.Event()

        def watch_memory() -> None:
            while not done.wait(_SAMPLE_SECONDS):
                metrics["peak_gb"] = max(metrics["peak_gb"], process.memory_info().rss / 2**30)

        watcher = threading.Thread(target=watch_memory)
        wall, cpu = time.perf_counter(), time.process_time()
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()
        metrics["seconds"] += time.perf_counter() - wall
        metrics["cpu_seconds"] += time.process_time() - cpu
        progress("%s: %.1f s, %.1f CPU s, %.1f GB", name, *metrics.values())
