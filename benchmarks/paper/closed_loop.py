"""The paper's online results (section 7.2 and Table 5), with the simulator in the place of live traffic."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from benchmarks.harness import mean_interval, progress, timed
from benchmarks.paper.auctions import Auctions
from benchmarks.paper.next_day import TRAINING_DAYS, Simulation, simulate
from benchmarks.paper.policies import POLICIES, Workshop
from installcast.experiments.business import Logged, business_metrics
from installcast.simulator import VERTICALS, Marketplace

REQUESTS = 20_000
_ALL = "all"
_TABLE_5 = ("spend", "ctr", "cvr", "yield_rate", "cpm", "cpc", "cpi")
_PAPER_TABLE_5 = {
    "vertical 1": (10.46, -4.67, 30.02, 23.63, 8.69, 13.63, -12.38),
    "vertical 2": (9.25, -5.64, 0.02, -5.62, -7.26, -1.72, -1.73),
    "vertical 3": (8.61, 2.70, 26.04, 28.0, 6.28, 3.84, -17.82),
    "vertical 4": (9.19, 2.01, 2.52, 4.58, 4.04, 1.99, -0.51),
    "vertical 5": (20.83, 1.89, 21.12, 23.47, 9.37, 11.89, -7.61),
}

# By policy, slice of traffic and metric.
Results = Mapping[str, Mapping[str, Mapping[str, Any]]]


def measure(seeds: Sequence[int], scale: float, folder: Path) -> dict[str, Any]:
    return _metrics([_run(simulate(seed, scale, folder), round(REQUESTS * scale)) for seed in seeds])


def _metrics(runs: Sequence[Results]) -> dict[str, Any]:
    table_5 = _lifts(runs, "mlp_crosses", "gbdt_crosses")
    ratios = {
        f"{policy}_over_{baseline}": {
            metric: _compared(runs, policy, baseline, _ALL, metric, float)
            for metric in ("happy_spend", "cpm", "yield_rate")
        }
        for policy, baseline in (
            ("vertical", "generic"),
            ("vertical", "generic_clicks_only"),
            ("vertical", "global"),
            ("vertical_alone", "generic"),
            ("global", "generic"),
            ("mlp_crosses", "generic"),
        )
    }
    levels = ("impressions", *_TABLE_5, "happy_spend", "happy_share", "crosses")
    return {
        "happy_spend_ratio": ratios["vertical_over_generic"]["happy_spend"]["mean"],
        "paper_happy_spend_ratio": 3,
        "online_revenue_lift_percent": table_5[_ALL]["spend"]["mean"],
        "paper_online_revenue_lift_percent": 11,
        "online_cvr_lift_percent": table_5[_ALL]["cvr"]["mean"],
        "paper_online_cvr_lift_percent": 7,
        "closed_loop": {
            "data": "simulated",
            "table_5": table_5,
            "paper_table_5": {name: dict(zip(_TABLE_5, row, strict=True)) for name, row in _PAPER_TABLE_5.items()},
            "all_crosses_over_vanilla": _lifts(runs, "mlp_crosses", "vertical"),
            "ratios": ratios,
            "policies": {
                policy: {name: mean_interval([run[policy][_ALL][name] for run in runs])["mean"] for name in levels}
                for policy in POLICIES
            },
        },
    }


def _run(simulation: Simulation, requests: int) -> Results:
    auctions = Auctions.of(Marketplace(simulation.scenario), TRAINING_DAYS, requests)
    workshop, results = Workshop(simulation.project, simulation.scenario.date(TRAINING_DAYS - 1)), {}
    for policy in POLICIES:
        trained = timed(lambda policy=policy: workshop.ranker(policy))
        ranker, crosses = trained.result
        served = timed(lambda ranker=ranker: auctions.cells(ranker))
        rules = simulation.project.settings.experiments
        rows = [row for by in ([], ["vertical"]) for row in business_metrics(served.result, by, Logged(), rules)]
        results[policy] = {row.vertical or _ALL: row.model_dump(exclude_none=True) for row in rows}
        overall = results[policy][_ALL]
        overall |= {"crosses": crosses, "happy_share": overall["happy_spend"] / overall["spend"]}
        progress(
            "seed %d, %s: spend %.0f, happy spend %.0f; %.0f CPU seconds to train and %.0f to serve",
            *(simulation.scenario.seed, policy, overall["spend"], overall["happy_spend"]),
            *(trained.cpu_seconds, served.cpu_seconds),
        )
    return results


def _lifts(runs: Sequence[Results], policy: str, baseline: str) -> dict[str, dict[str, dict[str, float]]]:
    """In percent."""
    return {
        part: {
            metric: _compared(runs, policy, baseline, part, metric, lambda ratio: 100 * (ratio - 1))
            for metric in (*_TABLE_5, "happy_spend")
        }
        for part in (*(vertical.name for vertical in VERTICALS), _ALL)
    }


def _compared(
    runs: Sequence[Results], policy: str, baseline: str, part: str, metric: str, express: Callable[[float], float]
) -> dict[str, float]:
    pairs = [[run[name].get(part, {}).get(metric, math.nan) for name in (policy, baseline)] for run in runs]
    return mean_interval([express(ours / theirs) if theirs else math.nan for ours, theirs in pairs])
