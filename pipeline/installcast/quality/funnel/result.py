"""The funnel as it is stored and shown."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Self

from pydantic import BaseModel

from installcast.schema.columns import sql_text

# What became of a conversion, in the order shown. Each row that was read has exactly one status.
STATUSES = {
    "credited": "credited to a click",
    "organic": "organic",
    "other_network": "credited to another network",
    "view_through": "view-through",
    "other_event": "another event",
    "duplicate": "duplicate",
    "late": "after the conversion window",
    "quarantined": "quarantined",
}
UNMATCHED = {
    "no_id": "has no id to match by",
    "unknown_click_id": "names a click that has not arrived",
    "no_click_of_user": "the user has no click on that app",
    "no_click_at_touch_time": "the user has no click at the touch time",
    "before_click": "happened before its click",
    "click_not_logged": "its click is from a time that the log lacks",
}
IS_UNMATCHED = f"status IN ({', '.join(map(sql_text, UNMATCHED))})"


class Segment(BaseModel, frozen=True):
    """One value of one field, on the clicks of the day and of the day before."""

    field: str  # as the user spells it
    value: str
    clicks: int  # that have an id
    without_id: int
    credited: int  # on this day
    expected: float  # what these clicks would be credited at the rate of the field's other values
    conversions: dict[str, int] | None = None  # by status, where the conversions log has the field too
    missing: float = 0  # conversions that the segment lacks and that the unmatched ones can account for

    @property
    def name(self) -> str:
        return f"{self.field} = {self.value}"

    @property
    def unmatched(self) -> int | None:
        return None if self.conversions is None else count_unmatched(self.conversions)


class Funnel(BaseModel, frozen=True):
    conversions: dict[str, int]  # by a key of STATUSES or UNMATCHED
    clicks: int = 0
    clicks_without_id: int = 0
    credited_late: int = 0  # conversions of earlier days, unmatched then, whose click arrived on this one
    segments: list[Segment] = []
    near_misses: dict[str, int] = {}  # how many more would be credited, by what would have to change

    @property
    def unmatched(self) -> int:
        return count_unmatched(self.conversions)

    @property
    def total(self) -> int:
        return sum(self.conversions.values())

    @property
    def lines(self) -> list[tuple[str, int]]:
        """Each status that occurs, in words, with its count."""
        labels = STATUSES | {reason: f"unmatched: {label}" for reason, label in UNMATCHED.items()}
        counts = {"credited": 0} | self.conversions
        return [(label, counts[status]) for status, label in labels.items() if status in counts]

    @property
    def hints(self) -> list[str]:
        ranked = sorted(self.near_misses.items(), key=lambda item: -item[1])
        return [f"{count:,} would match {change}" for change, count in ranked]

    @classmethod
    def over_days(cls, days: Sequence[Self]) -> Self:
        """The sum of several days, oldest first, with the segments of the newest day that has any."""
        conversions = Counter(_add(day.conversions for day in days))
        waited = sum(day.credited_late for day in days[1:])
        for reason in ("unknown_click_id", "click_not_logged", "no_click_of_user", "no_click_at_touch_time"):
            moved = min(waited, conversions[reason])
            conversions.update({reason: -moved, "credited": moved})
            waited -= moved
        return cls(
            conversions=dict(+conversions),
            clicks=sum(day.clicks for day in days),
            clicks_without_id=sum(day.clicks_without_id for day in days),
            segments=next((day.segments for day in reversed(days) if day.segments), []),
            near_misses=_add(day.near_misses for day in days),
        )


def count_unmatched(conversions: Mapping[str, int]) -> int:
    return sum(conversions.get(reason, 0) for reason in UNMATCHED)


def _add(counts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    return dict(sum(map(Counter, counts), Counter()))
