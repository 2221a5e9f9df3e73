"""Settings that choose a model's fields and how it is fitted."""

from collections.abc import Collection
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from installcast.config.crosses import CrossedFields
from installcast.config.section import Section, SettingError
from installcast.schema.columns import stored_name
from installcast.schema.errors import suggest
from installcast.schema.lists import MAX_VALUES
from installcast.schema.roles import SIDES, Side
from installcast.schema.split import Split, SplitBy

Method = Literal["joint", "two_step", "vanilla"]


def _half_life(given: object) -> object:
    """One error in place of one for each member of the union. YAML reads `off` as false, and `null` as nothing."""
    if given is None or given is False:
        return "none"
    if given in ("tuned", "none") or (isinstance(given, int | float) and given is not True and 0 < given < 1e6):
        return given
    raise ValueError("give a number of days above 0, `tuned` or `none`")


HalfLife = Annotated[float | Literal["tuned", "none"], BeforeValidator(_half_life)]


class Features(Section, coerce_numbers_to_str=True):
    demand: list[str] = []
    """Fields of the ad, such as its campaign or category."""
    supply: list[str] = []
    """Fields of the place where the ad is shown, such as the site."""
    user: list[str] = []
    """Fields of the user, such as the country or device."""
    context: list[str] = []
    """Fields of the moment, such as the built-in `hour_of_day` and `day_of_week`."""
    pair: list[str] = []
    """Fields of a user and an ad together, such as how often it was seen."""
    other: list[str] = []
    """Fields of no known side."""
    numeric: list[str] = []
    """The listed fields that are quantities, and so are binned. All other values are ids."""
    noisy: list[str] = []
    """The listed fields that are kept out of factors and automatic crosses."""
    crosses: list[CrossedFields] = []
    """Crosses of two or three fields that every model has."""
    clustered: dict[str, Annotated[int, Field(ge=2, le=1000)]] = {}
    """For a listed field, into how many clusters its values are put, as one more field."""
    lists: dict[str, Annotated[str, Field(min_length=1)]] = {}
    """For a listed field whose text holds several values, the separator."""
    max_list_values: Annotated[int, Field(ge=1, le=1000)] = MAX_VALUES
    """Of a longer list, a fixed sample of this many values counts."""
    training_only: dict[str, Annotated[str, Field(min_length=1)]] = {}
    """Fields that only training knows, such as the slot, each with the value at which serving holds it."""

    @property
    def sides(self) -> dict[str, Side]:
        return {name: side for side in SIDES for name in getattr(self, side)}

    @property
    def listed(self) -> dict[str, str]:
        """Every column that is a field, with the key under which it is listed."""
        return {**self.sides, **dict.fromkeys(self.training_only, "training_only")}

    def check_lists(self, lists: Collection[str]) -> None:
        """Raise a SettingError where these list fields are put to a use that needs one value a row."""
        for key in ("numeric", "clustered"):
            if name := next((name for name in getattr(self, key) if name in lists), None):
                raise SettingError(key, f"{name!r} is a list, and only a field with one value a row can be {key}")
        for cross in self.crosses:
            if len(listed := [name for name in dict.fromkeys(cross) if name in lists]) > 1:
                first, second = listed[:2]
                raise SettingError("crosses", f"{first!r} and {second!r} are both lists, and a cross can have only one")

    @model_validator(mode="after")
    def _each_field_has_one_side(self) -> Self:
        seen: dict[str, Side] = {}
        for side in SIDES:
            for name in getattr(self, side):
                if stored_name(name) in seen:
                    raise SettingError(side, f"{name!r} is already listed under {seen[stored_name(name)]}")
                seen[stored_name(name)] = side
        if not seen:
            raise SettingError("demand", f"list at least one column under one of {', '.join(SIDES)}")
        for name in self.training_only:
            crossed = (each for cross in self.crosses for each in cross)
            if stored_name(name) in (*seen, *map(stored_name, crossed)):
                raise SettingError("training_only", f"{name!r} is for training alone, so name it nowhere else")
        for key in ("numeric", "clustered", "lists"):
            for name in getattr(self, key):
                if name not in self.sides:
                    raise SettingError(key, f"{name!r} is not listed under a side; {suggest(name, self.sides)}")
        self.check_lists(self.lists)
        return self


class Training(Section):
    window_days: PositiveInt = 28
    """How many days of examples a model learns from."""
    min_examples: PositiveInt = 1000
    """With fewer, no model is trained."""
    min_positives: PositiveInt = 50
    """With fewer positives, or fewer negatives, no model is trained."""
    bins: Annotated[int, Field(ge=2, le=255)] = 16
    """How many quantile bins a numeric field has."""
    split: SplitBy = "time"
    """Which quarter is held out: the newest rows, random rows or random users."""
    split_seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """Changes the split's hash."""
    negative_rate: Annotated[float, Field(gt=0, le=1)] = 1
    """The share of the negatives that is kept. Scores need no correction for it."""
    max_negatives: PositiveInt = 1_000_000
    """Lowers that share, to keep about this many for each vertical."""
    late_labels: Literal["corrected", "matured", "naive"] = "corrected"
    """Young clicks, whose installs may be still to come, are corrected for that, left out, or taken as they are."""
    verticals: Literal["from_global", "alone"] = "from_global"
    """Whether a vertical's model corrects the global one, or learns from its own rows alone."""
    tune_by: Literal["log_loss", "auc"] = "log_loss"
    """What chooses the penalties of `two_step` and `vanilla`."""
    max_overfit: PositiveFloat = 0.15
    """The limit on the training rows' AUC less the held-out rows'."""
    l2: Annotated[list[PositiveFloat], Field(min_length=1)] | None = None
    """The L2 penalties that `two_step` and `vanilla` try. By default they search."""
    l1: Annotated[list[NonNegativeFloat], Field(min_length=1)] = [0]
    """The L1 penalties that `two_step` and `vanilla` try."""
    method: Method = Field(default_factory=lambda given: "two_step" if _tuning_settings(given) else "joint")
    """By default `joint`, or the paper's `two_step` where `l1`, `l2`, `tune_by` or `max_overfit` is changed."""
    min_count: PositiveInt = Field(default_factory=lambda given: 1 if given["method"] == "joint" else 2)
    """Rarer values share one weight. By default it is 1 with `joint`, and else 2."""
    max_rank: Annotated[int, Field(ge=0, le=64)] = 12
    """The most factors, or 0 for none."""
    history: bool = True
    """Whether a model may learn from how each value has fared, and from the user's id."""
    all_pairs_up_to: Annotated[int, Field(ge=0, le=30)] = 10
    """With at most this many fields, every pair is tried as a cross."""
    half_life_days: HalfLife = "tuned"
    """After how long a row's recency weight has halved."""
    # Terms that were chosen on rows which have since left the window cost accuracy.
    warm_start_days: Annotated[int, Field(ge=0, le=366)] = Field(
        default_factory=lambda given: min(given["window_days"] // 2, 14)
    )
    """Models start from the day before's until their terms are this old. By default half the window, up to 14."""

    @property
    def wanted_split(self) -> Split:
        return Split(by=self.split, seed=self.split_seed)

    @model_validator(mode="after")
    def _joint_tunes_no_penalties(self) -> Self:
        if self.method == "joint" and (names := _tuning_settings(dict(self))):
            raise SettingError(names[0], "`method: joint` learns its penalties; remove this, or set `method: two_step`")
        return self


def _tuning_settings(given: dict[str, Any]) -> list[str]:
    """Those that ask for a search of penalties."""
    names = ("l2", "l1", "tune_by", "max_overfit")
    return [name for name in names if given[name] != Training.model_fields[name].default]
