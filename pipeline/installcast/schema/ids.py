"""When two spellings are one id. The rule exists in Python and in SQL, and a property test holds the two equal."""

import re
from collections.abc import Iterable

from installcast.schema.columns import sql_text

# What databases write for an empty cell. `NA` and `None` can be real values.
NULL_MARKS = ("\\N", "NULL", "null")
# What devices send when the user has opted out.
ZERO_ADVERTISING_IDS = ("00000000-0000-0000-0000-000000000000", "0" * 32)

UUID_PATTERN = "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
WHOLE_NUMBER_PATTERN = "-?(0|[1-9][0-9]*)[.]0+"
_UUID, _WHOLE_NUMBER = re.compile(UUID_PATTERN), re.compile(WHOLE_NUMBER_PATTERN)


def canonical_id(text: str | None) -> str | None:
    """A null mark is no id, a UUID is in lower case, and `7.0` is `7`. All else stays, so `007` is not `7`."""
    if not text or text in NULL_MARKS:
        return None
    if len(text) == 36 and _UUID.fullmatch(text):
        return text.lower()
    return text.partition(".")[0] if "." in text and _WHOLE_NUMBER.fullmatch(text) else text


def canonical_id_sql(text: str) -> str:
    """As `canonical_id`. The outer tests spare most ids a regular expression."""
    marks = ", ".join(map(sql_text, ("", *NULL_MARKS)))
    return (
        f"CASE WHEN {text} IN ({marks}) THEN NULL"
        f" WHEN LENGTH({text}) = 36 AND {text} <> LOWER({text})"
        f" THEN CASE WHEN REGEXP_MATCHES({text}, '^{UUID_PATTERN}\\z') THEN LOWER({text}) ELSE {text} END"
        f" WHEN {text} LIKE '%.0%' THEN CASE WHEN REGEXP_MATCHES({text}, '^{WHOLE_NUMBER_PATTERN}\\z')"
        f" THEN SPLIT_PART({text}, '.', 1) ELSE {text} END ELSE {text} END"
    )


def placeholder_ids(listed: Iterable[str]) -> frozenset[str]:
    """The ids that stand for no user, in canonical form."""
    return frozenset(filter(None, map(canonical_id, (*ZERO_ADVERTISING_IDS, *listed))))


def first_user(cells: Iterable[str | None], placeholders: frozenset[str]) -> str | None:
    """The user that a row's user columns name: the first that is filled, and not with a placeholder."""
    return next((user for user in map(canonical_id, cells) if user and user not in placeholders), None)


def first_user_sql(columns: Iterable[str], placeholders: frozenset[str]) -> str:
    """As `first_user`."""
    listed = ", ".join(map(sql_text, sorted(placeholders)))
    users = (f"CASE WHEN {user} NOT IN ({listed}) THEN {user} END" for user in map(canonical_id_sql, columns))
    return f"COALESCE({', '.join(users)})"
