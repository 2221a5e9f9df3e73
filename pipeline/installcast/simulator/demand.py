"""The demand side: advertisers, apps, campaigns, ad groups and creatives.

Campaigns are numbered in order of launch and each attribute has a random stream of its own. A scenario with more days
therefore only appends ads, and an ad keeps its row in every day's catalogue.
"""

import numpy as np
import pyarrow as pa

from installcast.simulator.fields import (
    Categorical,
    Codes,
    Floats,
    Times,
    decode,
    draw_field,
    draw_long_tail,
    long_tail,
    numbered,
    take_rows,
)
from installcast.simulator.scenario import MAX_DAYS, Scenario
from installcast.simulator.topics import CATEGORIES, draw_text

_APPS = 2_000
_APPS_PER_ADVERTISER = 3
_LAUNCHES_PER_DAY = 34
_DAYS_OF_EARLIER_LAUNCHES = 60
_FADING_DAYS = 30
_VIDEO_SHARE = 0.3
# With drift: the hours at which campaigns start, the median and log spread of their lives, and that of their budgets.
_START_HOURS = (0, 0, 0, 0, *range(6, 18))
_MEDIAN_LIFE_DAYS, _LIFE_SPREAD, _SHORTEST_LIFE_DAYS = 16, 0.6, 2
_BUDGET_SPREAD = 1.3
_APP_LAG_SHARES = {"quick": 0.35, "usual": 0.3, "slow": 0.35}
_HOUR = np.timedelta64(1, "h")
_OPTIMIZED_SHARE = 0.6
_MEDIAN_TARGET_CPI = 3.0
_CVR_ASSUMED_BY_ADVERTISERS = 0.15
_RATINGS = ("2.5", "3.0", "3.5", "4.0", "4.5", "5.0")
_HOOKS = ("discover", "try free", "top rated", "new today", "join millions", "your daily")


class Demand:
    """Every ad that launches before the scenario ends, one row each.

    An ad runs from `started_at` until `ended_at`. `slowness` is that of its app's installs: see `delays.install_lags`.
    """

    def __init__(self, scenario: Scenario) -> None:
        self._scenario = scenario
        launches = scenario.scaled(_LAUNCHES_PER_DAY)
        launch_days = np.repeat(np.arange(1 - _DAYS_OF_EARLIER_LAUNCHES, scenario.days), launches)
        group_campaigns = self._children("ad groups", len(launch_days), most=2)
        groups = self._children("ads", len(group_campaigns), most=3)
        campaigns = group_campaigns[groups]
        app_count = scenario.scaled(_APPS)
        apps = draw_long_tail(scenario.random("advertised apps"), app_count, len(launch_days))[campaigns]

        self.fields = {
            "ad_id": Categorical(np.arange(len(groups)), numbered("ad", len(groups))),
            "ad_group": Categorical(groups, numbered("group", len(group_campaigns))),
            "campaign": Categorical(campaigns, numbered("campaign", len(launch_days))),
            **take_rows(self._app_fields(app_count), apps),
            **take_rows(self._group_fields(len(group_campaigns)), groups),
            "creative_colour": draw_field(scenario.random("colour"), ("red", "blue", "green", "black"), len(groups)),
            "call_to_action": draw_field(scenario.random("action"), ("install", "try", "open", "get"), len(groups)),
        }
        self.is_video = self.fields["format"].codes == 1
        self.is_optimized = self.fields["pricing_type"].codes >= 2
        side_topics = scenario.random("side topics").integers(len(CATEGORIES), size=app_count)
        # An app's second topic shows in its text alone.
        self.topics = np.column_stack([self.fields["category"].codes, side_topics[apps]])

        targets = _MEDIAN_TARGET_CPI * scenario.random("targets").lognormal(0, 0.4, len(launch_days))
        boldness = scenario.random("bids").lognormal(0, 0.25, len(group_campaigns))
        self.target_cpis = targets[campaigns].round(2)
        self.bids = (self.target_cpis * _CVR_ASSUMED_BY_ADVERTISERS * boldness[groups]).round(2)

        budgets = scenario.random("budgets").choice(long_tail(launches * _DAYS_OF_EARLIER_LAUNCHES), len(launch_days))
        if scenario.drift:  # few campaigns run at once, and the long tail would give one of them most of the traffic
            budgets = scenario.random("budgets").lognormal(0, _BUDGET_SPREAD, len(launch_days))
        splits = scenario.random("splits").exponential(size=len(groups))
        self._traffic = budgets[campaigns] * splits / np.bincount(campaigns, splits)[campaigns]
        self._launch_days = launch_days[campaigns]
        self.started_at, self.ended_at = (times[campaigns] for times in self._flights(launch_days))
        self.slowness = self._slowness(app_count)[apps]
        self._table = self._describe()

    def catalogue(self, day: int) -> pa.Table:
        """The ads launched by the end of `day`."""
        return self._table.slice(0, self._launched(day))

    def draw(self, random: np.random.Generator, day: int, rows: int, hour: int = 0) -> Codes:
        """Ads that run in that hour, in proportion to their campaigns' budgets, which fade after launch."""
        count, now = self._launched(day), self._scenario.midnight(day) + hour * _HOUR
        traffic = self._traffic[:count] * np.exp((self._launch_days[:count] - day) / _FADING_DAYS)
        traffic *= (self.started_at[:count] <= now) & (now < self.ended_at[:count])
        return random.choice(count, size=rows, p=traffic / traffic.sum())

    def truth(self, ads: Codes) -> dict[str, pa.Array]:
        """What drift hides about each of `ads`."""
        return {
            "campaign": self.fields["campaign"].take(ads).values(),
            "campaign_started_at": pa.array(self.started_at[ads]),
            "app": self.fields["app"].take(ads).values(),
            "app_lag": pa.array(list(_APP_LAG_SHARES)).take(np.sign(self.slowness[ads]).astype(np.int8) + 1),
        }

    def _flights(self, launch_days: Codes) -> tuple[Times, Times]:
        """When each campaign starts and ends, on the hour."""
        scenario, count = self._scenario, len(launch_days)
        midnights = scenario.midnight(0) + launch_days * 24 * _HOUR
        if not scenario.drift:
            return midnights, np.full(count, scenario.midnight(MAX_DAYS + 1))
        starts = midnights + scenario.random("starts").choice(_START_HOURS, count) * _HOUR
        lives = _MEDIAN_LIFE_DAYS * scenario.random("lives").lognormal(0, _LIFE_SPREAD, count)
        return starts, starts + (24 * np.maximum(lives, _SHORTEST_LIFE_DAYS)).astype(np.int64) * _HOUR

    def _slowness(self, apps: int) -> Floats:
        if not self._scenario.drift:
            return np.zeros(apps)
        random = self._scenario.random("app lags")
        signs = random.choice([-1, 0, 1], apps, p=list(_APP_LAG_SHARES.values()))
        return np.asarray(signs * random.uniform(0.7, 1, apps))

    def _launched(self, day: int) -> int:
        return int(np.searchsorted(self._launch_days, day, side="right"))

    def _children(self, kind: str, parents: int, most: int) -> Codes:
        """The parent of each child, when each parent has from 1 to `most`."""
        return np.repeat(np.arange(parents), self._scenario.random(kind).integers(1, most + 1, size=parents))

    def _app_fields(self, count: int) -> dict[str, Categorical]:
        random = self._scenario.random("apps")
        advertisers = count // _APPS_PER_ADVERTISER
        return {
            "advertiser": Categorical(draw_long_tail(random, advertisers, count), numbered("advertiser", advertisers)),
            "app": Categorical(np.arange(count), numbered("app", count)),
            "category": draw_field(random, CATEGORIES, count),
            "rating": draw_field(random, _RATINGS, count, shares=(0.04, 0.08, 0.18, 0.32, 0.30, 0.08)),
        }

    def _group_fields(self, count: int) -> dict[str, Categorical]:
        video = (self._scenario.random("formats").random(count) < _VIDEO_SHARE).astype(np.int64)
        optimized = self._scenario.random("pricing").random(count) < _OPTIMIZED_SHARE
        return {
            "format": Categorical(video, pa.array(["text", "video"])),
            "pricing_type": Categorical(video + 2 * optimized, pa.array(["CPC", "CPCV", "oCPC", "oCPCV"])),
        }

    def _describe(self) -> pa.Table:
        random = self._scenario.random
        columns = decode(self.fields)
        hooks = draw_field(random("hooks"), _HOOKS, len(self.topics)).values()
        return pa.table(
            {
                **columns,
                "creative_text": draw_text(random("creatives"), hooks, self.topics.repeat([3, 1], axis=1)),
                "landing_page_text": draw_text(random("pages"), columns["app"], self.topics.repeat([7, 3], axis=1)),
                "bid": pa.array(self.bids, mask=self.is_optimized),
                "target_cpi": self.target_cpis,
            }
        )
