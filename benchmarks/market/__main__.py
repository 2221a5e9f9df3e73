"""Run the drifting simulator as a loop under three policies that spend the same, and compare what each bought.

Installs and revenue are the true expected ones of the ads shown. The policies of a seed meet the same requests.
"""

import tempfile
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from benchmarks.drift.market import Market
from benchmarks.harness import argument_parser, mean_interval, progress, report
from benchmarks.market.loop import EXPLORATION, FIRST_DAYS, REPEATS, Loop, Policy
from installcast.lake import Project
from installcast.metrics import log_loss
from installcast.planner import build
from installcast.planner.models import refit_steps
from installcast.schema.roles import GLOBAL
from installcast.simulator import Scenario
from installcast.tasks.train import ensure_candidate
from installcast.training.refit import refitted_model

_UNMATCHED_CVRS = (0.5, 2.0)  # seeds take them in turn
_COMPARED_DAYS = 3


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--days", type=int, default=10, help=f"in the loop, after {FIRST_DAYS} served by budget")
    parser.add_argument("--requests", type=int, default=10_000, help=f"a day; each is logged {REPEATS} times")
    parser.add_argument("--eligible", type=int, help="draws of ads by budget for a request; by default all that run")
    parser.add_argument("--told-targets", action="store_true", help="tell advertisers what their installs are worth")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        runs = [_seed(seed, given, Path(folder)) for seed in range(given.seeds)]
    intervals = {name: mean_interval([each[name] for each in runs]) for name in runs[0]}
    worst = {
        f"worst_{name}": max((each[name] for each in runs), key=lambda bias: abs(np.log(bias)))
        for name in ("value_bias", "counts_bias")
    }
    method = {"data": "simulated", "days": given.days, "requests_per_day": given.requests, "exploration": EXPLORATION}
    method |= {"eligible": given.eligible, "told_targets": given.told_targets}
    means = {name: each["mean"] for name, each in intervals.items()}
    report(means | worst | method | {"intervals": intervals, "seeds": runs}, given.json)


def _seed(seed: int, given: Namespace, folder: Path) -> dict[str, float]:
    scenario = Scenario(
        seed, days=FIRST_DAYS + given.days, impressions_per_day=given.requests, file_format="parquet", history=False
    )
    scenario = replace(scenario, drift=True, revenue=True, slots=3, unmatched_cvr=_UNMATCHED_CVRS[seed % 2])
    loops = {
        policy: Loop(scenario, folder / f"{policy}-{seed}", policy, given.told_targets, given.eligible)
        for policy in get_args(Policy)
    }
    shown = {policy: _with_outcomes(loop.run()) for policy, loop in loops.items()}
    last = {policy: rows[rows["day"] >= scenario.days - _COMPARED_DAYS] for policy, rows in shown.items()}
    first = {policy: rows[rows["day"] < FIRST_DAYS + _COMPARED_DAYS] for policy, rows in shown.items()}

    def gain(rows: dict[str, pd.DataFrame], policy: Policy, outcome: str, per: str = "spend") -> float:
        ours, greedy = (rows[each][outcome].sum() / rows[each][per].sum() for each in (policy, "installs"))
        return float(ours / greedy - 1)

    def installs_bias(rows: pd.DataFrame) -> float:
        return float((rows["true_pctr"] * rows["pcvr"]).sum() / rows["installs"].sum())

    valued, no_user = last["value"], last["installs"]["no_user"]
    figures = {
        "roas_gain": gain(shown, "value", "revenue"),
        "roas_gain_at_outside_bids": gain(shown, "value", "revenue", per="outside_bid"),
        "value_bias": (valued["true_pctr"] * valued["value"]).sum() / valued["revenue"].sum(),
        "counts_bias": installs_bias(last["installs"][no_user]),
        "matched_bias": installs_bias(last["installs"][~no_user]),
        "exploration_gain": gain(last, "exploring", "installs"),
        "exploration_gain_at_first": gain(first, "exploring", "installs"),
        "exploration_revenue_gain": gain(last, "exploring", "revenue"),
        "position_gain": _position_gain(loops["installs"]),
        "days_promoted": np.mean([loop.promotions for loop in loops.values()]),
    }
    progress("seed %d: %s", seed, figures)
    return figures


def _with_outcomes(shown: pd.DataFrame) -> pd.DataFrame:
    installs = shown["true_pctr"] * shown["true_pcvr"]
    return shown.assign(installs=installs, revenue=installs * shown["install_value"])


def _position_gain(loop: Loop) -> float:
    """The fall in log loss on the last day's first slots, from a model of the same earlier days without the slot."""
    project, last = Project.open(loop.config), loop.scenario.days - 1
    day, losses = loop.scenario.date(last - 1), []
    for training_only in ({"slot": "1"}, {}):
        features = project.settings.features.model_copy(update={"training_only": training_only})
        changed = replace(project, settings=project.settings.model_copy(update={"features": features}))
        market = Market(loop.scenario, loop.folder, changed).prepared()
        if training_only:
            rows, truth = market.served("ctr", last)
            first = np.asarray(pc.equal(rows["c_slot"], "1"))
        build(changed, refit_steps(changed, candidate := ensure_candidate(changed, GLOBAL, day)))
        scores = refitted_model(changed.lake, candidate, "ctr").as_served().predict(rows)
        losses.append(log_loss(truth["pctr"].to_numpy()[first], scores[first]))
    return 1 - losses[0] / losses[1]


if __name__ == "__main__":
    main()
