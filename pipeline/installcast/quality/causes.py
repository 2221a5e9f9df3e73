"""The likely cause of a day's failed checks, and the next step. One fault fails several checks, in several logs."""

from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

from installcast.lake import EVENTS, Project
from installcast.quality.results import Report, Result


class Cause(NamedTuple):
    text: str
    action: str


_DELIVER_AGAIN = "Have the day's {source} delivered again"
_LOOK_AT_COLUMN = "Look at what writes {column!r} in {source}"
_INCOMPLETE = Cause("Part of the day's {source} is missing, as when a file is cut short or late", _DELIVER_AGAIN)
_NO_OUTCOMES = Cause("Outcomes are missing from {source}", "Check their tracking, and that the day's file is whole")
_UNMATCHED = Cause(
    "Many {source} cannot be matched: ids are spelt differently, or the rows that they name are missing",
    "Compare the ids in the sample rows with those of the log that they name",
)
_CHANGED = Cause("The values of {column!r} in {source} have changed", "If that is meant, nothing; models follow it")
# By check, and with `/low` where the figure is too low. Faults that explain others come first.
_CAUSES = {
    "file_faults": Cause("A file of {source} could not be read to its end", _DELIVER_AGAIN),
    "missing_column": Cause("{source} has lost its column {column!r}", "Restore it, or take it out of the settings"),
    **dict.fromkeys(
        ("quarantine", "bad_rows"),
        Cause("Some rows of {source} cannot be read", "Mend what the sample rows show, in the file or the settings"),
    ),
    **dict.fromkeys(
        ("emptied_column", "never_filled", "empty_values"),
        Cause("The column {column!r} of {source} is left empty", _LOOK_AT_COLUMN),
    ),
    "row_cap": Cause("The provider cut its report of {source} short", "Pull shorter periods"),
    **dict.fromkeys(("lost_rows", "volume/low"), _INCOMPLETE),
    "duplicates": Cause("Rows of {source} were delivered twice", "Nothing: the repeats were dropped"),
    "time_order": Cause(
        "The times of {source} are in another zone, or a clock is wrong", "Check the log's `time_zone`"
    ),
    **dict.fromkeys(("ctr_break/low", "ctr_swing/low", "cvr_break/low", "cvr_swing/low"), _NO_OUTCOMES),
    **dict.fromkeys(("unjoinable", "unmatched_conversions", "segment_unjoinable", "orphans"), _UNMATCHED),
    "segment_orphans": _UNMATCHED,
    **dict.fromkeys(
        ("ctr_break", "ctr_swing", "cvr_break", "cvr_swing", "volume"),
        Cause("There is far more activity than usual, as from a launch or from fraud", "If it is fraud, exclude it"),
    ),
    "segment_volume": Cause("The traffic of {column} has changed", "If a campaign began or ended, nothing"),
    "near_misses": Cause("Values of {column!r} in {source} are spelt in two ways", _LOOK_AT_COLUMN),
    **dict.fromkeys(("drift", "new_values"), _CHANGED),
    "schema": Cause("The columns of {source} have changed", "If that is meant, nothing"),
}


def likely_cause(project: Project, day: date, reports: Sequence[Report]) -> Cause | None:
    """None where every check passed. If something blocks, a failure that only warns comes second."""
    failed = [(result.source or each.name, result) for each in reports for result in each.results if not result.passed]
    if not failed:
        return None
    source, result = min(failed, key=lambda each: (each[1].severity != "block", _place(each[1])))
    if _CAUSES.get(_key(result) or "") in (_NO_OUTCOMES, _UNMATCHED) and (absent := absent_logs(project, day)):
        return Cause(f"The {' and '.join(absent)} of this day have not arrived", "Have them delivered")
    if (key := _key(result)) is None:
        return Cause(f"{source}: {result.message}", "Look at the failed checks")
    return Cause(*(text.format(source=source, column=result.column) for text in _CAUSES[key]))


def absent_logs(project: Project, day: date) -> list[str]:
    """Those of the main log and its outcomes that come in daily files, and have no rows of the day."""
    settings = project.settings
    names = dict.fromkeys((settings.main_name, "clicks", "conversions"))
    daily = (name for name in names if name in settings.logs.named and settings.logs.named[name].by_day)
    return [name for name in daily if not project.lake.manifest(EVENTS.path(name), day)]


def _key(result: Result) -> str | None:
    keys = (f"{result.check}/low", result.check) if result.too_low else (result.check,)
    return next((key for key in keys if key in _CAUSES), None)


def _place(result: Result) -> int:
    return [*_CAUSES, None].index(_key(result))
