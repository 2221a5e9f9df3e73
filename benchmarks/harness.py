"""What every benchmark shares: `--json`, printing, the hardware, timing and intervals over seeds."""

import argparse
import json
import logging
import os
import platform
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import psutil
import yaml
from scipy import stats

Result = TypeVar("Result")

progress = logging.getLogger("benchmarks").info


def show_progress() -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("benchmarks").setLevel(logging.INFO)


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    """A parser that knows `--json`. It also sends `progress` messages to standard error."""
    show_progress()
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    return parser


def report(metrics: Mapping[str, Any], as_json: bool) -> None:
    """Print the metrics and the hardware on standard output, as JSON or as YAML for people to read."""
    # The round trip turns numpy's numbers into plain ones, and nan and infinity, which JSON lacks, into null.
    text = json.dumps({**metrics, "hardware": hardware()}, default=lambda value: value.tolist())
    plain = json.loads(text, parse_constant=lambda _: None)
    print(json.dumps(plain, indent=2) if as_json else yaml.safe_dump(plain, sort_keys=False))


def hardware() -> dict[str, Any]:
    """The machine, with its load: timings taken beside other work are too long."""
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return {
        "processor": next(models, platform.machine()),
        "cores": os.cpu_count(),
        "memory_gb": round(psutil.virtual_memory().total / 2**30, 1),
        "load_average": round(os.getloadavg()[0], 2),
        "system": platform.system(),
        "python": platform.python_version(),
    }


@dataclass(frozen=True)
class Timed(Generic[Result]):
    result: Result
    seconds: float
    cpu_seconds: float


def timed(work: Callable[[], Result]) -> Timed[Result]:
    """Run `work` once. CPU seconds count all threads of this process, and no child process."""
    wall, cpu = time.perf_counter(), time.process_time()
    result = work()
    return Timed(result, time.perf_counter() - wall, time.process_time() - cpu)


def in_new_process(work: Callable[..., Result], *arguments: object) -> Result:
    """So that no run inherits another's memory or caches."""
    with ProcessPoolExecutor(1, get_context("spawn"), show_progress) as pool:
        return pool.submit(work, *arguments).result()


def mean_interval(values: Sequence[float], confidence: float = 0.95) -> dict[str, float]:
    """The mean over seeds with Student's t-interval. One seed gives nan bounds."""
    mean = float(np.mean(values))
    reach = stats.t.ppf((1 + confidence) / 2, len(values) - 1) * stats.sem(values) if len(values) > 1 else np.nan
    return {"mean": mean, "low": mean - float(reach), "high": mean + float(reach)}
