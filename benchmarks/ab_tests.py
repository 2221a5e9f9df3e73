"""How often the A/B verdict errs when it is read every day: A/A tests, and tests of a real lift.

Traffic is simulated once for each marketplace, and each test deals its users into buckets anew. A reading sees only
the installs reported by then, estimates their lag, and calls the statistics and the rule that the analysis task calls.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from benchmarks.harness import argument_parser, progress, report
from installcast.attribution import estimate_lag
from installcast.config.experiments import Experiments
from installcast.experiments.business import Logged
from installcast.experiments.comparisons import ABResult, ABTest, judge
from installcast.experiments.lifts import USER_GROUPS
from installcast.schema.days import SECONDS_PER_DAY, epoch_seconds, start_of
from installcast.simulator import Marketplace, Scenario, serve_by_budget
from installcast.simulator.delays import CONVERSION_WINDOW_DAYS

STATED_LIFT = 0.15
_SHARES = (0.5, 0.1)  # of users in the treatment; A/A tests take each in turn


@dataclass(frozen=True)
class Traffic:
    """A marketplace's days under one policy. `impressions` (days, users) is cumulative."""

    scenario: Scenario
    impressions: NDArray[np.int64]
    clicks: pd.DataFrame


def simulate(market: Marketplace, lift: float) -> Traffic:
    """The ad server's traffic with every true pCTR and pCVR raised by `lift`, at the same prices."""
    scenario, impressions, clicks = market.scenario, [], []
    for day in range(scenario.days):
        requests = market.requests(day, scenario.impressions_per_day)
        served = serve_by_budget(market, requests)
        outcomes = market.outcomes(replace(requests, draws=requests.draws / [1 + lift, 1 + lift, 1, 1]), served.ads)
        impressions.append(np.bincount(requests.users, minlength=market.population.size))
        rows = {
            "day": day,
            "user": requests.users,
            "campaign": market.demand.fields["campaign"].codes[served.ads],
            "spend": served.prices,
            "installs_due": served.prices / market.demand.target_cpis[served.ads],
            "clicked_at": outcomes.clicked_at.astype(np.int64),
            "reported_at": np.where(outcomes.converted, outcomes.install_arrived_at.astype(np.int64), np.inf),
        }
        clicks.append(pd.DataFrame(rows)[outcomes.clicked])
    return Traffic(scenario, np.cumsum(impressions, axis=0), pd.concat(clicks, ignore_index=True))


def daily_readings(control: Traffic, treatment: Traffic, share: float, seed: int) -> Iterator[ABResult]:
    scenario, random = control.scenario, np.random.default_rng([control.scenario.seed, seed])
    treated = random.random(control.impressions.shape[1]) < share
    groups = random.integers(USER_GROUPS, size=len(treated))
    buckets = pd.Categorical.from_codes(treated.astype(np.int8), pd.Index(["control", "treatment"]))
    clicks = pd.concat(
        [control.clicks[~treated[control.clicks["user"]]], treatment.clicks[treated[treatment.clicks["user"]]]]
    )
    clicks = clicks.assign(
        bucket=buckets[clicks["user"]], user_group=groups[clicks["user"]], clicks=1.0, impressions=0.0
    )
    start = start_of(scenario.start)
    for day, impressions in enumerate(control.impressions):
        now = epoch_seconds(scenario.date(day + 1))
        users = pd.DataFrame({"bucket": buckets, "user_group": groups, "impressions": impressions})[impressions > 0]
        by_group = users.groupby(["user_group", "bucket"])["impressions"]
        cells = pd.concat([_as_known(clicks[clicks["day"] <= day], now), by_group.sum().reset_index()])
        cells = cells.fillna(dict.fromkeys(cells.columns.drop(["bucket", "campaign"]), 0))
        ab_test = ABTest(
            "treatment", None, cells, by_group.size().unstack(fill_value=0), 0, share, start, start + timedelta(day)
        )
        yield judge(ab_test, Logged(), Experiments(), mature_until=now - CONVERSION_WINDOW_DAYS * SECONDS_PER_DAY)


def _as_known(clicks: pd.DataFrame, now: float) -> pd.DataFrame:
    ages, seen = now - clicks["clicked_at"].to_numpy(), clicks["reported_at"].to_numpy() <= now
    lag = estimate_lag((clicks["reported_at"] - clicks["clicked_at"]).to_numpy()[seen], ages[seen])
    return clicks.drop(columns=["day", "user", "clicked_at", "reported_at"]).assign(
        installs=seen.astype(float), matured_clicks=lag.reported_by(ages), targeted_spend=clicks["spend"]
    )


def _ending(readings: Iterator[ABResult]) -> tuple[str, int]:
    """The first verdict that would stop the test, and its day."""
    day = 0
    for day, reading in enumerate(readings, start=1):
        if reading.verdict != "too_early":
            return reading.verdict, day
    return "too_early", day


def _null_metrics(tests: Sequence[Sequence[ABResult]]) -> dict[str, Any]:
    """Every reading counts here, including those after a verdict."""

    def ever(verdict: str) -> int:
        return sum(any(reading.verdict == verdict for reading in test) for test in tests)

    flagged = [
        {lift.metric for reading in test for lift in reading.lifts if lift.direction != "unclear"} for test in tests
    ]
    return {
        "aa_tests": len(tests),
        "aa_promoted": ever("promote"),
        "aa_rejected": ever("reject"),
        "aa_sample_ratio_alarms": sum(any(reading.sample_ratio.mismatch for reading in test) for test in tests),
        "aa_intervals_ever_missing_zero": {
            lift.metric: sum(lift.metric in metrics for metrics in flagged) for lift in tests[0][-1].lifts
        },
    }


def _power_metrics(endings: Sequence[tuple[str, int]]) -> dict[str, Any]:
    verdicts = Counter(verdict for verdict, _ in endings)
    days = [day for verdict, day in endings if verdict == "promote"]
    return {
        "tests": len(endings),
        "power": verdicts["promote"] / len(endings),
        "rejected": verdicts["reject"],
        "median_days_to_promote": float(np.median(days)) if days else None,
    }


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--marketplaces", type=int, default=10)
    parser.add_argument("--aa-tests", type=int, default=20, help="in each marketplace")
    parser.add_argument("--lift-tests", type=int, default=5, help="in each marketplace, of each lift")
    parser.add_argument("--other-lifts", type=float, nargs="*", default=[0.1], help=f"besides {STATED_LIFT}")
    parser.add_argument("--days", type=int, default=14)
    parser.add_argument("--impressions-per-day", type=int, default=50_000)
    arguments = parser.parse_args()

    null_tests: list[list[ABResult]] = []
    endings: dict[float, list[tuple[str, int]]] = {lift: [] for lift in sorted({STATED_LIFT, *arguments.other_lifts})}
    for seed in range(arguments.marketplaces):
        progress("marketplace %d of %d", seed + 1, arguments.marketplaces)
        market = Marketplace(
            Scenario(seed=seed, days=arguments.days, impressions_per_day=arguments.impressions_per_day)
        )
        control = simulate(market, 0)
        for test in range(arguments.aa_tests):
            null_tests.append(list(daily_readings(control, control, _SHARES[test % len(_SHARES)], test)))
        for lift, found in endings.items():
            treatment = simulate(market, lift)
            found += [_ending(daily_readings(control, treatment, 0.5, test)) for test in range(arguments.lift_tests)]
    by_lift = {lift: _power_metrics(found) for lift, found in endings.items()}
    metrics = {
        **_null_metrics(null_tests),
        "stated_lift": STATED_LIFT,
        "power": by_lift[STATED_LIFT]["power"],
        "by_lift": by_lift,
        "days": arguments.days,
        "impressions_per_day": arguments.impressions_per_day,
    }
    report(metrics, arguments.json)


if __name__ == "__main__":
    main()
