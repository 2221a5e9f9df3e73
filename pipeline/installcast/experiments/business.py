"""The business metrics of the paper's Table 1, from cells of summed traffic."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from installcast.config import Settings
from installcast.config.experiments import Experiments
from installcast.experiments.results import EfficiencyBin, Metrics

SUMS = ["impressions", "clicks", "installs", "matured_clicks", "spend", "targeted_spend", "installs_due"]
_BIN_EDGES = (0, 0.25, 0.5, 0.75, 0.9, 1, 1.25, 1.5, 2)
_HAPPINESS = ["campaigns", "happy_campaigns", "happy_spend", "projected_happy_campaigns", "projected_happy_spend"]


@dataclass(frozen=True)
class Logged:
    """What the logs record, and so which metrics can be had."""

    impressions: bool = True
    installs: bool = True
    spend: bool = True
    campaigns: bool = True
    targets: bool = True
    users: bool = True

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(
            impressions="ctr" in settings.tasks,
            installs="cvr" in settings.tasks,
            spend=any("spend" in log.columns for log in settings.logs.named.values()),
            campaigns=settings.role_column("campaign") is not None,
            targets=settings.role_column("target_cpi") is not None,
            users="user" in settings.main_log.columns,
        )

    @property
    def happiness(self) -> bool:
        return self.installs and self.spend and self.campaigns and self.targets


def business_metrics(cells: pd.DataFrame, by: Sequence[str], logged: Logged, rules: Experiments) -> list[Metrics]:
    """One row for each value of the keys `by`, or a single row for none. A campaign is judged within each slice."""
    payouts = cells["vertical"].map(rules.vertical_payouts).astype(float).fillna(rules.payout)
    cells = cells.assign(revenue=cells["spend"] * (1 - payouts), whole=0)
    keys = list(by) or ["whole"]
    table = _rates(cells.groupby(keys)[[*SUMS, "revenue"]].sum(), logged)
    if logged.happiness and "campaign" in cells:
        table = table.join(_happiness(cells, keys, rules.tolerance).reindex(table.index, fill_value=0))
    table = table.replace([np.inf, -np.inf], np.nan).reset_index()
    return [Metrics.model_validate(_present(row)) for row in table.to_dict("records")]


def efficiency_histogram(cells: pd.DataFrame, tolerance: float, bucket: str | None = None) -> list[EfficiencyBin]:
    campaigns = _judged_campaigns(cells)
    lows = sorted({*_BIN_EDGES, _limit(tolerance)})
    columns = {}
    for prefix in ("", "projected_"):
        bins = np.searchsorted(lows[1:], campaigns[f"{prefix}efficiency"])
        columns[f"{prefix}campaigns"] = np.bincount(bins, minlength=len(lows))
        columns[f"{prefix}spend"] = np.bincount(bins, campaigns["spend"], len(lows))
    rows = pd.DataFrame({"bucket": bucket, "low": lows, "high": [*lows[1:], np.nan], **columns}).to_dict("records")
    return [EfficiencyBin.model_validate({"high": None} | _present(row)) for row in rows]


def _judged_campaigns(cells: pd.DataFrame, by: Sequence[str] = ()) -> pd.DataFrame:
    """The sums, target and efficiency of each campaign that has spend and a target. With no install it is infinite."""
    sums = cells.groupby(list(dict.fromkeys([*by, "campaign"])))[SUMS].sum()
    sums = sums[(sums["installs_due"] > 0) & (sums["spend"] > 0)]
    allowed = sums["installs"] * _target_cpi(sums)
    return sums.assign(
        target_cpi=_target_cpi(sums),
        # Rounded, so that a campaign exactly at a limit is not put past it by the last bit of a float.
        efficiency=(sums["spend"] / allowed).round(6),
        projected_efficiency=(sums["spend"] / (allowed * projection(sums["clicks"], sums["matured_clicks"], 1))).round(
            6
        ),
    )


def projection(clicks: ArrayLike, matured_clicks: ArrayLike, unknown: float = np.nan) -> NDArray[np.float64]:
    """Eventual installs for each one reported so far; `unknown` where no click has had any chance to show one."""
    factors = np.where(np.equal(clicks, 0), 1.0, unknown)
    return np.asarray(np.divide(clicks, matured_clicks, out=factors, where=np.greater(matured_clicks, 0)))


def _rates(sums: pd.DataFrame, logged: Logged) -> pd.DataFrame:
    impressions = sums["impressions"].where(np.full(len(sums), logged.impressions))
    installs = sums["installs"].where(np.full(len(sums), logged.installs))
    spend, revenue = (sums[name].where(np.full(len(sums), logged.spend)) for name in ("spend", "revenue"))
    clicks, projected, target = (
        sums["clicks"],
        installs * projection(sums["clicks"], sums["matured_clicks"]),
        _target_cpi(sums),
    )
    return pd.DataFrame(
        {
            "impressions": impressions,
            "clicks": clicks,
            "installs": installs,
            "spend": spend,
            "revenue": revenue,
            "cpm": 1000 * spend / impressions,
            "ctr": clicks / impressions,
            "cvr": installs / clicks,
            "yield_rate": installs / impressions,
            "cpc": spend / clicks,
            "cpi": spend / installs,
            "target_cpi": target,
            "efficiency": spend / installs / target,
            "projected_installs": projected,
            "projected_cvr": projected / clicks,
            "projected_cpi": spend / projected,
            "projected_efficiency": spend / projected / target,
        }
    )


def _happiness(cells: pd.DataFrame, keys: Sequence[str], tolerance: float) -> pd.DataFrame:
    campaigns = _judged_campaigns(cells, keys).assign(campaigns=1)
    for prefix in ("", "projected_"):
        happy = campaigns[f"{prefix}efficiency"] <= _limit(tolerance)
        campaigns[f"{prefix}happy_campaigns"] = happy.astype(int)
        campaigns[f"{prefix}happy_spend"] = campaigns["spend"] * happy
    return campaigns.groupby(list(keys))[_HAPPINESS].sum()


def _target_cpi(sums: pd.DataFrame) -> "pd.Series[float]":
    """Where targets differ by ad group or by day, the one CPI that results if each is met."""
    return sums["targeted_spend"] / sums["installs_due"]


def _limit(tolerance: float) -> float:
    return round(1 + tolerance, 6)


def _present(row: dict[Any, Any]) -> dict[Any, Any]:
    return {name: value for name, value in row.items() if not pd.isna(value)}
