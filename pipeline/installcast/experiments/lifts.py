"""Each metric's lift from one bucket to another. The unit is a group of whole users, dealt by their hash."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from installcast.experiments.business import SUMS, Logged, judged_campaigns, projection
from installcast.experiments.results import Lift
from installcast.experiments.sequential import Estimate, ratio_estimate, sequential_lift

USER_GROUPS = 256
_RESAMPLES = 200
# Below these, an estimate is too far from normal for its interval to hold.
_MIN_USERS, _MIN_EVENTS = 100, 30
_ALIKE_SIZES = 0.95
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


@dataclass(frozen=True)
class Arm:
    """One bucket's cells, which have a `user_group` and a `campaign`, and the number of users in each group."""

    cells: pd.DataFrame
    users: "pd.Series[int]"

    @cached_property
    def groups(self) -> pd.DataFrame:
        sums = self.cells.groupby("user_group")[SUMS].sum().reindex(self.users.index, fill_value=0)
        eventual = projection(sums.sum().to_frame().T).iloc[0]
        return sums.assign(users=self.users, projected_installs=sums["installs"] * eventual)

    def total(self, column: str) -> float:
        return float(self.groups[column].sum())

    def ratio(self, numerator: str, denominator: str) -> Estimate:
        return ratio_estimate(self.groups[numerator].to_numpy(float), self.groups[denominator].to_numpy(float))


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
    campaigns, volume = judged_campaigns(arm.cells), arm.groups[per].to_numpy()
    rows = campaigns.index.get_indexer(pd.Index(arm.cells["campaign"]))
    cells, rows = arm.cells[rows >= 0], rows[rows >= 0]
    places = (rows, arm.groups.index.get_indexer(pd.Index(cells["user_group"])))
    shape = (len(campaigns), len(volume))
    worth = (campaigns["target_cpi"] * projection(campaigns).fillna(1)).to_numpy() * (1 + tolerance + 5e-7)
    spend = sparse.csr_array((cells["spend"].to_numpy(), places), shape)
    excess = spend - sparse.csr_array((cells["installs"].to_numpy() * worth[rows], places), shape)

    def rates(weights: NDArray[np.int64]) -> NDArray[np.float64]:
        """One rate for each row of `weights` (resamples, groups)."""
        happy = ((spend @ weights.T) * (excess @ weights.T <= 0)).sum(axis=0)
        return np.asarray(happy / (weights @ volume))

    random, groups = np.random.default_rng(0), len(volume)
    size = groups if share >= _ALIKE_SIZES else max(round(share * groups), 1)
    subsets = np.tile(np.arange(groups) < size, (1 if size == groups else _RESAMPLES, 1)).astype(np.int64)
    resamples = random.multinomial(size, np.full(groups, 1 / groups), _RESAMPLES)
    variance = float(rates(resamples).var(ddof=1)) * size / groups if groups > 1 else math.nan
    return Estimate(float(rates(random.permuted(subsets, axis=1)).mean()), variance)
