"""Each metric's lift from one bucket to another. The unit is a group of whole users, dealt by their hash."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from installcast.experiments.business import SUMS, Logged, projection
from installcast.experiments.results import Lift
from installcast.experiments.sequential import Estimate, ratio_estimate, sequential_lift

USER_GROUPS = 256
_RESAMPLES = 200
# Below these, an estimate is too far from normal for its interval to hold.
_MIN_USERS, _MIN_EVENTS = 100, 30
_ALIKE_SIZES = 0.95
_ROUNDING = 5e-7  # as in the tables, a campaign exactly at the limit is happy
# Each metric's numerator, its denominator, and the events that must not be too few.
_RATIOS = {
    "spend": ("spend", "users", "clicks"),
    "cpm": ("spend", "impressions", "clicks"),
    "ctr": ("clicks", "impressions", "clicks"),
    "cvr": ("projected_installs", "clicks", "installs"),
    "yield_rate": ("projected_installs", "impressions", "installs"),
    "cpc": ("spend", "clicks", "clicks"),
    "cpi": ("spend", "projected_installs", "installs"),
}


class Arm:
    """One bucket's cells, which have a `user_group` and a `campaign`, and the number of users in each group."""

    def __init__(self, cells: pd.DataFrame, users: "pd.Series[int]") -> None:
        self.sums = {name: cells[name].to_numpy(float) for name in SUMS}
        self.group_of_cell = users.index.get_indexer(pd.Index(cells["user_group"]))
        self.campaign_of_cell = pd.factorize(cells["campaign"])[0] + 1  # 0 is no campaign
        self.groups: dict[str, NDArray[Any]] = {"users": users.to_numpy(np.float64)} | {
            name: np.bincount(self.group_of_cell, sums, len(users)).astype(np.float64)
            for name, sums in self.sums.items()
        }
        eventual = projection(self.total("clicks"), self.total("matured_clicks"))
        self.groups["projected_installs"] = self.groups["installs"] * eventual

    def total(self, name: str) -> float:
        return float(self.groups[name].sum())

    def ratio(self, numerator: str, denominator: str) -> Estimate:
        return ratio_estimate(self.groups[numerator], self.groups[denominator])

    def by_campaign(self, name: str) -> NDArray[np.float64]:
        return np.asarray(np.bincount(self.campaign_of_cell, self.sums[name]))

    def by_campaign_and_group(self, name: str) -> sparse.csr_array:
        cells = np.flatnonzero(self.sums[name])
        shape = (self.campaign_of_cell.max() + 1, len(self.groups["users"]))
        return sparse.csr_array(
            (self.sums[name][cells], (self.campaign_of_cell[cells], self.group_of_cell[cells])), shape
        )


def measure_lifts(control: Arm, treatment: Arm, logged: Logged, tolerance: float, error_rate: float) -> list[Lift]:
    """The lift of every metric that the logs allow."""
    arms = (control, treatment)
    fewest = min(arm.total("users") for arm in arms)

    def enough(events: str) -> bool:
        # What the smaller bucket would have if both were alike, so that a bucket with none at all can be rejected.
        expected = sum(arm.total(events) for arm in arms) * fewest / sum(arm.total("users") for arm in arms)
        return fewest >= _MIN_USERS and expected >= _MIN_EVENTS

    absent = {
        "spend": not logged.spend,
        "impressions": not logged.impressions,
        "projected_installs": not logged.installs,
    }
    lifts = [
        sequential_lift(metric, control.ratio(above, below), treatment.ratio(above, below), error_rate, enough(events))
        for metric, (above, below, events) in _RATIOS.items()
        if not (absent.get(above) or absent.get(below))
    ]
    if logged.happiness and any(arm.total("installs_due") > 0 for arm in arms):
        per = "impressions" if logged.impressions else "clicks"
        before, after = (happy_spend_rate(arm, fewest / arm.total("users"), per, tolerance) for arm in arms)
        lifts.append(sequential_lift("happy_spend", before, after, error_rate, enough("installs")))
    return lifts


def happy_spend_rate(arm: Arm, share: float, per: str, tolerance: float) -> Estimate:
    """Projected happy spend for each impression or click, as a `share` of the arm's users would show it.

    A campaign's CPI is noisier in a smaller bucket, which moves happy spend even where nothing else differs. So the
    larger bucket is averaged over subsets of the smaller one's size. That mean's variance is at most `share` times
    that of one subset (Hoeffding), which a bootstrap of groups gives.
    """
    due, volume = arm.by_campaign("installs_due"), arm.groups[per]
    judged = np.flatnonzero(due[1:] > 0) + 1
    eventual = projection(arm.by_campaign("clicks"), arm.by_campaign("matured_clicks"), unknown=1)
    worth = (arm.by_campaign("targeted_spend") * eventual)[judged] / due[judged] * (1 + tolerance + _ROUNDING)
    spend, installs = (arm.by_campaign_and_group(name)[judged] for name in ("spend", "installs"))
    allowed = sparse.diags_array(worth) @ installs

    def rates(weights: NDArray[np.float64]) -> NDArray[np.float64]:
        spent = spend @ weights
        return np.asarray((spent * (spent <= allowed @ weights)).sum(axis=0) / (volume @ weights))

    groups = len(volume)
    size = groups if share >= _ALIKE_SIZES else max(round(share * groups), 1)
    subsets, resamples = _draws(groups, size)
    variance = float(rates(resamples).var(ddof=1)) * size / groups if groups > 1 else math.nan
    return Estimate(float(rates(subsets).mean()), variance)


@lru_cache(maxsize=16)
def _draws(groups: int, size: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """How often each group is in each draw of `size` groups (groups, draws): without replacement, and with."""
    random = np.random.default_rng(0)
    subsets = random.permuted(np.tile(np.arange(groups) < size, (1 if size == groups else _RESAMPLES, 1)), axis=1)
    resamples = random.multinomial(size, np.full(groups, 1 / groups), _RESAMPLES)
    return np.ascontiguousarray(subsets.T, float), np.ascontiguousarray(resamples.T, float)
