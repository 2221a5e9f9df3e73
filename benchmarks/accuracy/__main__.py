"""Run installcast from files with default settings on six public data sets, beside four tuned peers.

The data sets are read from ../shared/data beside the checkout. The peers are in the `benchmarks` extra.
"""

import sys
import tempfile
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.accuracy import product, ranking_speed
from benchmarks.accuracy.datasets import AD_SAMPLES, CHECKOUT, DATA, DATA_SETS, SPLITS, Split
from benchmarks.accuracy.summary import summarize
from benchmarks.accuracy.tuning import Peer, refit, tune
from benchmarks.harness import argument_parser, report

_RANKED = "journey"  # the ranking speeds are those of its first split's models


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=DATA_SETS, default=list(DATA_SETS), help="the data sets to run")
    parser.add_argument("--splits", type=int, choices=range(1, SPLITS + 1), default=SPLITS)
    parser.add_argument("--cache", type=Path, help="a folder that keeps finished runs and the peers' trials")
    parser.add_argument("--compare", type=Path, metavar="CHECKOUT", help="another version to run on the ad samples")
    parser.add_argument("--peer-seconds", type=float, help="CPU time to tune each peer for; by default installcast's")
    parser.add_argument("--no-peers", action="store_true", help="run installcast alone")
    given = parser.parse_args()
    if not DATA.is_dir():
        sys.exit(f"the public data sets are not in {DATA}")
    if given.compare and not (given.compare / "pipeline" / "installcast").is_dir():
        sys.exit(f"{given.compare} is not a checkout of installcast")
    peers = [] if given.no_peers else _peers()
    with tempfile.TemporaryDirectory() as scratch:
        given.cache = (given.cache or Path(scratch)).resolve()
        report(measure(given, peers), given.json)


def measure(given: Namespace, peers: list[Peer]) -> dict[str, Any]:
    metrics: dict[str, Any] = {"data": "real", "splits": given.splits}
    for name in given.only:
        splits = [DATA_SETS[name].split(number) for number in range(given.splits)]
        runs = [_run(splits[0], peers, given)]
        # Time allows few trials, so the later searches go on from where the first ended.
        started = [replace(peer, start=runs[0]["peers"][peer.name]["settings"]) for peer in peers]
        runs += [_run(split, started, given) for split in splits[1:]]
        metrics |= summarize(name, runs)
        if name == _RANKED and peers and runs[0]["installcast"]["served"]:
            slow = (peer for peer in peers if peer.name in ("dcnv2", "catboost"))
            fitted = {peer.name: refit(peer, splits[0], runs[0]["peers"][peer.name]) for peer in slow}
            metrics |= ranking_speed.measure(splits[0], product.folder_of(splits[0], CHECKOUT, given.cache), fitted)
    for figure, worst in (
        ("log_loss_over_best_peer", np.max),
        ("log_loss_over_compared", np.max),
        ("least_peer_time_over_ours", np.min),
    ):
        if values := [metrics[key] for name in given.only if (key := f"{name}_{figure}") in metrics]:
            metrics[f"worst_{figure.removeprefix('least_')}"] = worst(values)
    return dict(sorted(metrics.items(), key=lambda item: isinstance(item[1], dict)))


def _run(split: Split, peers: list[Peer], given: Namespace) -> dict[str, Any]:
    run = {"installcast": product.measure(split, product.folder_of(split, CHECKOUT, given.cache))}
    if given.compare and split.data.name in AD_SAMPLES:
        run["compared"] = product.measure(split, product.folder_of(split, given.compare, given.cache), given.compare)
    seconds = run["installcast"]["cpu_seconds"] if given.peer_seconds is None else given.peer_seconds
    folder = given.cache / split.data.name / str(split.number)
    return run | {"peers": {peer.name: tune(peer, split, seconds, folder / f"{peer.name}.json") for peer in peers}}


def _peers() -> list[Peer]:
    try:
        from benchmarks.accuracy.dcn import DCN
        from benchmarks.accuracy.factorization_machine import FACTORIZATION_MACHINE
        from benchmarks.accuracy.trees import CATBOOST, LIGHTGBM
    except ModuleNotFoundError as error:
        sys.exit(f'{error}; run `pip install -c constraints.txt -e ".[benchmarks]"`, or pass --no-peers')
    return [LIGHTGBM, CATBOOST, FACTORIZATION_MACHINE, DCN]


if __name__ == "__main__":
    main()
