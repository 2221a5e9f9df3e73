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
    supply: list[str] = []
    user: list[str] = []
    context: list[str] = []
    pair: list[str] = []
    other: list[str] = []
    numeric: list[str] = []
    noisy: list[str] = []
    crosses: list[CrossedFields] = []
    clustered: dict[str, Annotated[int, Field(ge=2, le=1000)]] = {}
    lists: dict[str, Annotated[str, Field(min_length=1)]] = {}  # the separator of each
    max_list_values: Annotated[int, Field(ge=1, le=1000)] = MAX_VALUES
    training_only: dict[str, Annotated[str, Field(min_length=1)]] = {}  # the value at which serving holds each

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
    min_examples: PositiveInt = 1000
    min_positives: PositiveInt = 50
    bins: Annotated[int, Field(ge=2, le=255)] = 16
    split: SplitBy = "time"
    split_seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    negative_rate: Annotated[float, Field(gt=0, le=1)] = 1
    max_negatives: PositiveInt = 1_000_000
    late_labels: Literal["corrected", "matured", "naive"] = "corrected"
    verticals: Literal["from_global", "alone"] = "from_global"
    tune_by: Literal["log_loss", "auc"] = "log_loss"
    max_overfit: PositiveFloat = 0.15
    l2: Annotated[list[PositiveFloat], Field(min_length=1)] | None = None
    l1: Annotated[list[NonNegativeFloat], Field(min_length=1)] = [0]
    method: Method = Field(default_factory=lambda given: "two_step" if _tuning_settings(given) else "joint")
    min_count: PositiveInt = Field(default_factory=lambda given: 1 if given["method"] == "joint" else 2)
    max_rank: Annotated[int, Field(ge=0, le=64)] = 12
    history: bool = True
    all_pairs_up_to: Annotated[int, Field(ge=0, le=30)] = 10
    half_life_days: HalfLife = "tuned"
    # Terms that were chosen on rows which have since left the window cost accuracy.
    warm_start_days: Annotated[int, Field(ge=0, le=366)] = Field(
        default_factory=lambda given: min(given["window_days"] // 2, 14)
    )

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
