"""SQL that reads labels and numbers from text."""

from collections.abc import Iterable

from installcast.schema.columns import sql_text
from installcast.schema.values import NO_PATTERN, YES_PATTERN, grouped_number_pattern, grouping_mark

# These mean "nothing" in a time, a label or a number. Anywhere else they are values: NA is Namibia.
_NOTHING = ("null", "none", "na", "n/a", "#n/a", "nan", "nat", "\\n", "-")


def one_of(text: str, values: Iterable[str]) -> str:
    return f"list_contains([{', '.join(map(sql_text, values))}]::VARCHAR[], {text})"


def is_empty(text: str) -> str:
    return f"({text} IS NULL OR {one_of(f'lower({text})', _NOTHING)})"


def is_no_time(text: str) -> str:
    """Besides an empty cell, the zeros that databases write for a time that never came."""
    return rf"({is_empty(text)} OR regexp_full_match({text}, '0(\.0+)?|(1970-01-01|0000-00-00)[T 0:.Z+]*'))"


def is_rounded(text: str) -> str:
    """Whether a long id was taken for a number and written as 1.23457E+19, which many ids then share."""
    return rf"CASE WHEN contains({text}, '+') THEN regexp_full_match({text}, '\d([.,]\d+)?[eE]\+\d\d') END"


def label(text: str) -> str:
    """As `schema.values.read_label`."""
    return (
        f"CASE WHEN {text} = '0' THEN FALSE WHEN regexp_matches(lower({text}), '{YES_PATTERN}') THEN TRUE"
        f" WHEN regexp_matches(lower({text}), '{NO_PATTERN}') THEN FALSE END"
    )


def number(text: str, decimal: str) -> str:
    """The text of a finite number, written with a decimal point, or NULL."""
    group, grouped = grouping_mark(decimal), f"regexp_full_match({text}, '{grouped_number_pattern(decimal)}')"
    pointed = text if decimal == "." else f"replace({text}, ',', '.')"
    return (
        f"CASE WHEN contains({text}, '{group}') THEN CASE WHEN {grouped} THEN replace(replace({text}, '{group}', ''),"
        f" ',', '.') END WHEN isfinite(TRY_CAST({pointed} AS DOUBLE)) AND NOT contains({text}, '_') THEN {pointed} END"
    )


def stable_hash(text: str) -> str:
    """As `schema.hashing.stable_hash`."""
    return f"CAST(md5_number_upper({text}) >> 1 AS BIGINT)"


def scatter(position: str) -> str:
    """Spread consecutive numbers evenly, by a multiplicative hash modulo the prime 2^31 - 1."""
    return f"({position} * 1327217885 % 2147483647)"
