"""Choosing the columns to learn from, the side of each, and which of them are quantities."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from installcast.ingest import values
from installcast.ingest.proposal import names
from installcast.ingest.proposal.sampling import SAMPLED_ROWS, Column, profile
from installcast.ingest.proposal.sources import Proposed, is_number, shows_ads_in_apps
from installcast.lake.engine import DuckDB
from installcast.schema.columns import BUILT_IN_FIELDS, stored_name
from installcast.schema.roles import OUTCOME_ROLES, Side

_TABLE_SIDES: dict[str, Side] = {"ads": "demand", "placements": "supply", "users": "user"}
_FEATURE_ROLES = ("vertical", "ad", "campaign", "advertiser", "app", "ad_format")
_FEW_VALUES = 16  # up to this many, a value of its own beats a bin
_ENOUGH_POSITIVES = 10


@dataclass
class ProposedFeatures:
    sides: dict[Side, list[str]] = field(default_factory=lambda: defaultdict(list))
    numeric: list[str] = field(default_factory=list)
    lists: dict[str, str] = field(default_factory=dict)  # the separator of each that is text
    left_out: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # by reason


def propose_features(engine: DuckDB, sources: dict[str, Proposed]) -> ProposedFeatures:
    main_name, main = next(iter(sources.items()))
    features = ProposedFeatures()
    seen = set(BUILT_IN_FIELDS) if "time" in main.roles else set()
    for name, source in sources.items():
        if name != main_name and name not in _TABLE_SIDES:
            continue
        busy = {header for role, header in source.roles.items() if role not in _FEATURE_ROLES} | {*source.users}
        sample = source.sample
        if sample.nested_lists:
            features.left_out["lists of structs or of lists"] += sample.nested_lists
        for header, column in (sample.columns | profile(engine, sample, list(sample.lists)).columns).items():
            if header in busy or column.stored in map(stored_name, seen):
                continue
            seen.add(header)
            if reason := _reason_to_leave_out(engine, source, column, is_log=source is main):
                features.left_out[reason].append(header)
                continue
            # Letter case makes no difference to a column, but keeps it from being taken for a built-in field.
            spelling = header.capitalize() if header in BUILT_IN_FIELDS else header
            features.sides[_TABLE_SIDES.get(name) or _side(source, header)].append(spelling)
            if separator := sample.lists.get(header):
                features.lists[spelling] = separator
            elif _is_quantity(column):
                features.numeric.append(spelling)
    if "time" in main.roles:
        features.sides["context"].append("hour_of_day")
    return features


def _reason_to_leave_out(engine: DuckDB, source: Proposed, column: Column, is_log: bool) -> str | None:
    rows = source.sample.rows
    outcome_names = [pattern for patterns in names.LABELS.values() for pattern in patterns]
    if column.name in source.sample.time_partitions:
        return "partitions by time, which no request has"
    if column.name in source.times or re.fullmatch(r"\d\d?:\d\d:\d\d", next(iter(column.commonest), "")):
        return "times, which never come again"
    if not column.filled or (
        column.distinct == 1 and column.filled == rows and _ENOUGH_POSITIVES < rows < SAMPLED_ROWS
    ):
        return "the same on every row"
    if is_log and (names.mentions(names.KNOWN_LATER, column.name) or names.named(outcome_names, [column.name])):
        return "not known until the ad has been ranked or shown"
    if is_log and any(_gives_away(engine, source, column, role) for role in OUTCOME_ROLES if role in source.roles):
        return "would give the label away"
    if column.name in source.sample.lists:
        return None  # its values recur even where its cells do not
    nearly_unique = column.distinct > 0.9 * column.filled and column.filled >= 100 and not _is_quantity(column)
    if nearly_unique or (is_log and names.named([*names.ROW_ID, ".*(request|auction|transaction)_id"], [column.name])):
        return "different on nearly every row"
    return None


def _gives_away(engine: DuckDB, source: Proposed, column: Column, role: str) -> bool:
    """Whether the column alone tells the label: by its value, or by being other than its usual value or empty."""
    outcome = stored_name(source.roles[role])
    positive = (
        f"NOT {values.is_empty(outcome)}" if role.endswith("_time") else f"coalesce({values.label(outcome)}, FALSE)"
    )
    table = source.sample.table
    usual = f"(SELECT {column.stored} FROM {table} GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT 1)"
    group = column.stored if column.distinct <= _FEW_VALUES else f"{column.stored} IS DISTINCT FROM {usual}"
    found = engine.rows(
        "SELECT least(sum(positives), sum(total - positives)) AS rarer,"
        " sum(least(positives, total - positives)) AS wrong"
        f" FROM (SELECT {group}, count(*) AS total, count_if({positive}) AS positives FROM {table} GROUP BY 1)"
    )[0]
    return bool(found["rarer"] >= _ENOUGH_POSITIVES and found["wrong"] * 4 <= found["rarer"])


def _side(source: Proposed, header: str) -> Side:
    if shows_ads_in_apps(source.sample) and names.mentions("app", header):
        return "supply"
    return next((side for side, pattern in names.SIDES if names.mentions(pattern, header)), "other")


def _is_quantity(column: Column) -> bool:
    """Numbers with fractions, or whole numbers that are named as amounts or grow rarer as they grow, as counts do."""
    if not is_number(column) or column.distinct <= _FEW_VALUES or names.mentions("id|version|code", column.name):
        return False
    if column.fractions or column.comma_fractions or names.mentions(names.QUANTITY, column.name):
        return True
    if any(names.mentions(pattern, column.name) for _, pattern in names.SIDES):
        return False  # codes for apps or channels are often handed out by popularity
    commonest = [value for value in column.commonest if value.removeprefix("-").isdecimal()][:10]
    skewed = column.share_of(*commonest) >= min(0.9, 2 * len(commonest) / column.distinct)
    return skewed and sum(abs(int(value)) < 50 for value in commonest) >= 7
