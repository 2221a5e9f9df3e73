"""The two logs, and the faults that each can be given. A fault rewrites files, as a broken feed would."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd
import yaml
from numpy.typing import NDArray

from benchmarks.accuracy.datasets import DATA_SETS
from installcast.schema.days import days_between, parse_day, shift
from installcast.simulator import Scenario, write_logs
from installcast.simulator.settings import settings_for

LOST_SHARE = 0.4
_LAUNCH_DAYS = 7
# The Journey log has no launches, so product types with this share of its rows get new names on its last days.
_RENAMED_SHARE, _RENAMED_DAYS = 0.27, 3
_FIELDS = {
    "demand": ["ad_id", "campaign", "app", "category", "format"],
    "supply": ["placement_id", "vertical", "slot_size"],
    "user": ["country", "os", "age"],
    "context": ["hour_of_day"],
}


class Log(Protocol):
    @property
    def days(self) -> Sequence[date]: ...

    def write(self, folder: Path) -> None: ...

    def erase_new_campaigns(self, folder: Path, day: date) -> None: ...

    def lose_clicks(self, folder: Path, days: Sequence[date]) -> None: ...

    def shift_market(self, folder: Path, days: Sequence[date]) -> None: ...

    def halve(self, folder: Path, day: date) -> None: ...


def _write_settings(folder: Path, settings: dict[str, Any], window: int) -> None:
    lean = {"crosses": {"methods": []}, "release": {"mlflow": False}, "training": {"window_days": window}}
    (folder / "installcast.yaml").write_text(yaml.safe_dump(settings | lean))


def _drawn(rows: pd.DataFrame, share: float, seed: int, day: date) -> NDArray[np.bool_]:
    return np.random.default_rng([seed, day.toordinal()]).random(len(rows)) < share


def _rewrite(folder: Path, log: str, day: date, change: Callable[[pd.DataFrame], pd.DataFrame]) -> None:
    file = folder / log / f"{day}.parquet"
    change(pd.read_parquet(file)).to_parquet(file, index=False)


def _read(folder: Path, log: str) -> pd.DataFrame:
    return pd.concat(map(pd.read_parquet, sorted((folder / log).glob("*.parquet"))))


@dataclass(frozen=True)
class Simulated:
    """The drifting marketplace, with one model for all verticals, twelve fields and no synthesized features."""

    scenario: Scenario
    window: int

    @property
    def days(self) -> Sequence[date]:
        return [self.scenario.date(day) for day in range(self.scenario.days)]

    def write(self, folder: Path) -> None:
        write_logs(self.scenario, folder)
        settings = settings_for(self.scenario)
        del settings["synthesized"], settings["tables"]["placements"]["columns"]
        del settings["logs"]["impressions"]["columns"]["bucket"]  # no experiment to analyse
        _write_settings(folder, settings | {"features": _FIELDS}, self.window)

    def erase_new_campaigns(self, folder: Path, day: date) -> None:
        """No install is ever reported for a campaign of the last week."""
        older = pd.read_csv(folder / "ads" / f"{shift(day, -_LAUNCH_DAYS)}.csv", dtype=str)["ad_id"]
        shown, clicks = _read(folder, "impressions"), _read(folder, "clicks")
        new = shown["impression_id"][~shown["ad_id"].astype(str).isin(older)]
        self._drop_installs(folder, clicks["click_id"][clicks["impression_id"].isin(new)], shift(day, -_LAUNCH_DAYS))

    def lose_clicks(self, folder: Path, days: Sequence[date]) -> None:
        """They happened, so their installs are still reported."""
        for day in days:
            self._drop(folder, "clicks", day, LOST_SHARE)

    def shift_market(self, folder: Path, days: Sequence[date]) -> None:
        """As many clicks never happen, nor do their installs."""
        before = _read(folder, "clicks")["click_id"]
        self.lose_clicks(folder, days)
        self._drop_installs(folder, before[~before.isin(_read(folder, "clicks")["click_id"])], days[0])

    def halve(self, folder: Path, day: date) -> None:
        self._drop(folder, "impressions", day, 0.5)

    def _drop(self, folder: Path, log: str, day: date, share: float) -> None:
        _rewrite(folder, log, day, lambda rows: rows[~_drawn(rows, share, self.scenario.seed, day)])

    def _drop_installs(self, folder: Path, clicks: pd.Series, first: date) -> None:
        for day in days_between(first, self.days[-1]):
            _rewrite(folder, "conversions", day, lambda rows: rows[~rows["click_id"].isin(clicks)])


@dataclass(frozen=True)
class Journey:
    """The real log up to a day, as daily files. A purchase stands for a click, and a product type for a campaign."""

    seed: int
    length: int  # in days
    window: int

    @property
    def days(self) -> Sequence[date]:
        return sorted(map(parse_day, DATA_SETS["journey"].rows["time"].str[:10].unique()))[: self.length]

    def write(self, folder: Path) -> None:
        data = DATA_SETS["journey"]
        (folder / "offers").mkdir(parents=True)
        for day, rows in list(data.rows.groupby(data.rows["time"].str[:10]))[: self.length]:
            rows.to_parquet(folder / "offers" / f"{day}.parquet", index=False)
        logs = {"impressions": data.log | {"path": "offers/{day}.parquet"}}
        _write_settings(folder, data.settings | {"logs": logs}, self.window)

    def erase_new_campaigns(self, folder: Path, day: date) -> None:
        shares = _read(folder, "offers")["product_type"].value_counts(normalize=True).sort_index()
        renamed = shares.sample(frac=1, random_state=self.seed).cumsum().loc[lambda sums: sums < _RENAMED_SHARE].index

        def erase(rows: pd.DataFrame) -> pd.DataFrame:
            new = rows["product_type"].isin(renamed)
            rows.loc[new, "product_type"] += " (new)"
            rows.loc[new, "bought"] = "0"
            return rows

        for each in days_between(shift(day, 1 - _RENAMED_DAYS), day):
            _rewrite(folder, "offers", each, erase)

    def lose_clicks(self, folder: Path, days: Sequence[date]) -> None:
        for day in days:

            def lose(rows: pd.DataFrame, day: date = day) -> pd.DataFrame:
                return rows.assign(bought=rows["bought"].mask(_drawn(rows, LOST_SHARE, self.seed, day), "0"))

            _rewrite(folder, "offers", day, lose)

    def shift_market(self, folder: Path, days: Sequence[date]) -> None:
        """With no second log, this is the same as losing them."""
        self.lose_clicks(folder, days)

    def halve(self, folder: Path, day: date) -> None:
        _rewrite(folder, "offers", day, lambda rows: rows[~_drawn(rows, 0.5, self.seed, day)])
