"""The public data sets: their settings, which hold only roles and sides, and their splits."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml
from numpy.typing import NDArray

from installcast.schema.roles import SIDES

CHECKOUT = Path(__file__).resolve().parents[2]
DATA = CHECKOUT.parent / "shared" / "data"
SPLITS = 3

_VALIDATION_SHARE = 0.2

Mask = NDArray[np.bool_]
Splitter = Callable[[pd.DataFrame, int], tuple[Mask, Mask]]  # gives the training and the test rows


@dataclass(frozen=True)
class DataSet:
    name: str
    settings: dict[str, Any]
    splitter: Splitter
    dated: bool = False  # the test rows are later than the training rows
    one_split: bool = False  # so the runs differ in their seed instead

    @property
    def log(self) -> dict[str, Any]:
        (log,) = self.settings["logs"].values()
        return log

    @property
    def label(self) -> str:
        return self.log["columns"].get("clicked") or self.log["columns"]["converted"]

    @property
    def fields(self) -> list[str]:
        """What a peer is given. That includes the user, whose history installcast reads."""
        listed = [name for side in SIDES for name in self.settings["features"].get(side, [])]
        return list(dict.fromkeys(filter(None, [*listed, self.log["columns"].get("user")])))

    @cached_property
    def rows(self) -> pd.DataFrame:
        path = DATA / Path(self.log["path"]).name
        separator = "\t" if ".tsv" in path.suffixes else ","
        return pd.read_csv(path, sep=separator, names=self.log.get("header"), dtype=str, keep_default_na=False)

    @cached_property
    def parsed(self) -> pd.DataFrame:
        """The rows with numbers and categories in place of text, so that parsing takes none of a peer's time."""
        rows, numeric = self.rows, [*self.settings["features"].get("numeric", []), self.label]
        if self.dated:
            rows = rows.assign(hour_of_day=rows[self.log["columns"]["time"]].str[11:13])
        rows = rows.astype({name: "category" for name in self.fields if name not in numeric})
        return rows.assign(**{name: pd.to_numeric(rows[name]) for name in numeric})

    def split(self, number: int) -> "Split":
        training, test = self.splitter(self.rows, number)
        return Split(self, number, self.rows[training], self.rows[test])


@dataclass(frozen=True)
class Split:
    data: DataSet
    number: int
    training: pd.DataFrame
    test: pd.DataFrame

    def labels(self, rows: pd.DataFrame) -> NDArray[np.float64]:
        return rows[self.data.label].to_numpy(np.float64)

    def for_peers(self) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
        """The rows to fit, to validate on and to test on. Of a dated log, the latest training rows validate."""
        training, test = self.data.parsed.loc[self.training.index], self.data.parsed.loc[self.test.index]
        training = training.sample(frac=1, random_state=self.number)
        if self.data.dated:
            training = training.sort_values(self.data.log["columns"]["time"], kind="stable")
        cut = round(len(training) * (1 - _VALIDATION_SHARE))
        return training[:cut], training[cut:], test


def every(nth: int) -> Splitter:
    def split(rows: pd.DataFrame, number: int) -> tuple[Mask, Mask]:
        test = np.arange(len(rows)) % nth == number
        return ~test, test

    return split


def last_days(time: str, days: int, step: int) -> Splitter:
    """Test on the last `days` days. Each further split ends `step` days earlier."""

    def split(rows: pd.DataFrame, number: int) -> tuple[Mask, Mask]:
        day = pd.to_datetime(rows[time]).dt.normalize()
        age = (day.max() - day).dt.days.to_numpy() - number * step
        return age >= days, (age >= 0) & (age < days)

    return split


def _impressions(path: str, columns: dict[str, str], **features: Any) -> dict[str, Any]:
    return {"logs": {"impressions": {"path": path, "columns": columns}}, "features": features}


def _example(name: str) -> dict[str, Any]:
    return yaml.safe_load((CHECKOUT / "examples" / f"{name}.yaml").read_text())


_JOURNEY = _impressions(
    "journey_offers.csv.gz",
    {"time": "time", "user": "household_id", "clicked": "bought"},
    demand=["product_type", "product_category", "department"],
    supply=["store_id"],
    user=["household_id", "age", "income", "household_comp"],
)
_MOVIELENS = _impressions(
    "movielens_likes.csv.gz",
    {"user": "user_id", "clicked": "liked"},
    demand=["movie_id", "year", "genres"],
    user=["user_id"],
    lists={"genres": "|"},
)
_AMAZON = _impressions(
    "amazon_access.csv.gz",
    {"clicked": "ACTION"},
    demand=["RESOURCE"],
    user=["MGR_ID", "ROLE_ROLLUP_1", "ROLE_ROLLUP_2", "ROLE_DEPTNAME", "ROLE_TITLE", "ROLE_FAMILY_DESC", "ROLE_FAMILY"],
)

AD_SAMPLES = ("talkingdata", "avazu", "criteo")
DATA_SETS = {
    data.name: data
    for data in (
        DataSet("journey", _JOURNEY, last_days("time", days=3, step=3), dated=True),
        DataSet("movielens", _MOVIELENS, every(5)),
        DataSet("amazon", _AMAZON, every(5)),
        # Its three days have too few installs for an earlier split.
        DataSet("talkingdata", _example("talkingdata"), last_days("click_time", 1, step=0), dated=True, one_split=True),
        DataSet("avazu", _example("avazu"), every(4)),
        DataSet("criteo", _example("criteo"), every(5)),
    )
}
