"""An ad server that runs the pipeline every night, asks the ranker for each page, and paces its spend."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import yaml
from scipy.optimize import brentq

from benchmarks.harness import progress
from installcast import Ranker
from installcast.lake import Project
from installcast.simulator import Marketplace, Requests, Scenario, Served, serve_by_budget, write_logs
from installcast.simulator.settings import settings_for
from installcast.tasks.run import run

Policy = Literal["installs", "exploring", "value"]

FIRST_DAYS = 10  # served by budget, before there is a model
REPEATS = 4  # outcomes cost far less than auctions, so each auction is logged this often, with its own luck
EXPLORATION = 0.3
# Another network bids for each slot, log-normally around an eCPM of 1. The budget is this many times all its bids.
_OUTSIDE_SPREAD, _BUDGET = 0.5, 0.6
_FIRST_FILL = 0.6
# An advertiser who bids on installs sets its target to its app's revenue per install so far. That is shrunk to the
# market's by this many installs, about the ratio of one install's variance to that between apps.
_PRIOR_INSTALLS, _DAYS_TO_PAY = 100, 3
_TOLD_TARGET_ERROR = 0.2  # in the log
_FEATURES = {
    "demand": ["ad_id", "campaign", "app", "category", "format"],
    "supply": ["placement_id"],
    "user": ["country", "os", "age"],
    "context": ["connection"],
    "training_only": {"slot": 1},
}


@dataclass
class Loop:
    """Each logged row is one slot of a page, and shows the ad that the ranker put in that place."""

    scenario: Scenario
    folder: Path
    policy: Policy
    told_targets: bool = False  # advertisers know what an install of their app is truly worth
    eligible: int | None = None  # a request's draws of ads by budget, in place of all that run
    days: list[pd.DataFrame] = field(default_factory=list)  # what was shown, with the truth and the scores
    promotions: int = 0

    @property
    def config(self) -> Path:
        return self.folder / "installcast.yaml"

    def run(self) -> pd.DataFrame:
        write_logs(self.scenario, self.folder, self._serve)
        return pd.concat(self.days, ignore_index=True)

    def _serve(self, market: Marketplace, requests: Requests) -> Served:
        random = self.scenario.random("pages", requests.day)
        if requests.day < FIRST_DAYS:
            shown = np.flatnonzero(random.random(len(requests)) < _FIRST_FILL)
            served = serve_by_budget(market, requests.take(shown))
            return _repeated(served, requests.take(shown), random)
        places = self._ranked(market, requests, self._ranker(market, requests.day), random)
        outside = random.lognormal(0, _OUTSIDE_SPREAD, len(requests))
        pctr, pcvr = market.probabilities(requests, places["ad"].to_numpy())

        def spend(pacing: float) -> np.ndarray:
            """A slot costs the next eCPM or the outside bid, whichever is more."""
            won = pacing * places["ecpm"] > outside
            return np.asarray(won * pctr * np.maximum(pacing * places["price"], outside / (1000 * places["pctr"])))

        budget = _BUDGET * outside.sum() / 1000
        pacing = np.exp(brentq(lambda log: spend(np.exp(log)).sum() - budget, -20, 10))
        shown, ads = np.flatnonzero(spend(pacing)), places["ad"].to_numpy()
        assert market.revenue is not None
        truth = {"true_pctr": pctr, "true_pcvr": pcvr, "install_value": market.revenue.expected(requests.users, ads)}
        day = places.assign(
            **truth,
            day=requests.day,
            spend=spend(pacing),
            outside_bid=outside / 1000,
            no_user=market.population.is_anonymous[requests.users],
        ).iloc[shown]
        self.days.append(day)
        progress("%s, day %d: %d shown, %d ads", self.folder.name, requests.day, len(day), day["ad"].nunique())
        prices, buckets = (day["spend"] / day["true_pctr"]).to_numpy(), pa.repeat("control", len(day))
        return _repeated(Served(ads[shown], prices, buckets, day["pctr"].to_numpy()), requests.take(shown), random)

    def _ranker(self, market: Marketplace, day: int) -> Ranker:
        self.config.write_text(yaml.safe_dump(self._settings(), sort_keys=False))
        summary = run(project := Project.open(self.config))
        self.promotions += sum(model["release"]["action"] == "promoted" for model in summary["models"])
        progress(
            "%s %s %s", [model["gates"]["reason"] for model in summary["models"]], summary["blocked"], summary["alerts"]
        )
        ranker = Ranker(project, day=self.scenario.date(day))
        has_value = ranker.score({"features": {}}).ads[0].value is not None
        on_value = self.policy == "value" and has_value
        targets = (_told_targets(market) if self.told_targets else self._observed_targets(market, day)).tolist()
        terms = (
            {"pricing_type": "ROAS", "target_roas": 1} if on_value else {"pricing_type": "oCPC", "target_cpi": target}
            for target in targets
        )
        demand, evening = market.demand, self.scenario.midnight(day) + np.timedelta64(18, "h")
        paused = ((evening < demand.started_at) | (demand.ended_at <= evening)).tolist()
        changes = zip(market.catalogue(day)["ad_id"].to_pylist(), terms, paused, strict=False)
        ranker.update_ads({ad: {"columns": columns, "paused": is_paused} for ad, columns, is_paused in changes})
        return ranker

    def _ranked(
        self, market: Marketplace, requests: Requests, ranker: Ranker, random: np.random.Generator
    ) -> pd.DataFrame:
        ids, count = market.catalogue(requests.day)["ad_id"].to_numpy(), len(requests)
        eligible: list[list[str] | None] = [None] * count
        if self.eligible:
            drawn = market.demand.draw(random, requests.day, count * self.eligible, hour=18).reshape(count, -1)
            eligible = [ids[np.unique(ads)].tolist() for ads in drawn]
        features = market.describe(requests).select(["user_id", "placement_id", "connection"]).to_pylist()
        winners = [
            ranker.rank({"features": row, "ads": ads, "request_id": str(number)}).ads[slot]
            for row, ads, number, slot in zip(
                features, eligible, requests.numbers, requests.context["slot"].codes, strict=True
            )
        ]
        names = ("pctr", "pcvr", "value", "ecpm", "price")
        places = pd.DataFrame({name: [getattr(ad, name) for ad in winners] for name in names}, dtype=float)
        return places.assign(ad=pd.Index(ids).get_indexer(pd.Index([ad.id for ad in winners])))

    def _observed_targets(self, market: Marketplace, day: int) -> np.ndarray:
        seen = duckdb.execute(
            """SELECT ad_id, count(DISTINCT click_id) AS installs, coalesce(sum(revenue), 0) AS revenue
               FROM (SELECT DISTINCT conversion_id, click_id, revenue FROM read_parquet($conversions))
               JOIN (SELECT DISTINCT impression_id, ad_id FROM read_parquet($impressions) WHERE served_at < $before)
                   ON click_id::BIGINT // 10 = impression_id::BIGINT // 10
               GROUP BY ad_id""",
            {name: str(self.folder / name / "*.parquet") for name in ("conversions", "impressions")}
            | {"before": self.scenario.date(day - _DAYS_TO_PAY)},
        ).df()
        apps = market.demand.fields["app"]
        of_seen = apps.codes[pd.Index(market.catalogue(day)["ad_id"].to_pylist()).get_indexer(seen["ad_id"])]
        installs, revenue = (np.bincount(of_seen, seen[name], len(apps.labels)) for name in ("installs", "revenue"))
        shrunk = (revenue + _PRIOR_INSTALLS * revenue.sum() / installs.sum()) / (installs + _PRIOR_INSTALLS)
        return np.asarray(shrunk[apps.codes])

    def _settings(self) -> dict[str, Any]:
        settings = settings_for(self.scenario) | {"features": _FEATURES, "crosses": {"methods": []}}
        del settings["synthesized"], settings["tables"]["placements"]["columns"]
        del settings["logs"]["impressions"]["columns"]["production_pctr"]
        serving = {"exploration": EXPLORATION if self.policy == "exploring" else 0}
        return settings | {"release": {"mlflow": False}, "serving": serving}


def _repeated(served: Served, requests: Requests, random: np.random.Generator) -> Served:
    rows = np.repeat(np.arange(len(requests)), REPEATS)
    numbers, draws = requests.numbers[0] + np.arange(len(rows)), random.random((len(rows), 4))
    repeated = replace(requests.take(rows), numbers=numbers, draws=draws)
    return Served(served.ads[rows], served.prices[rows], served.buckets.take(rows), served.scores[rows], repeated)


def _told_targets(market: Marketplace) -> np.ndarray:
    assert market.revenue is not None
    apps, random = market.demand.fields["app"], market.scenario.random("advertisers' targets")
    users, ads = market.population.draw(random, 200), np.arange(len(apps.codes))
    worth = np.mean([market.revenue.expected(np.full_like(ads, user), ads) for user in users], axis=0)
    return np.asarray(worth * random.lognormal(0, _TOLD_TARGET_ERROR, len(apps.labels))[apps.codes])
