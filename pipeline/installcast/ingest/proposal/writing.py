"""Proposed settings as YAML with comments, which no YAML writer that we depend on can add."""

import json
import re
from collections.abc import Iterator
from typing import Any

from installcast.ingest.proposal.features import ProposedFeatures
from installcast.ingest.proposal.sources import Proposed
from installcast.schema.roles import LOG_ROLES, SIDES

_WIDTH = 110
_SIDE_NOTES = {
    "demand": "the ad",
    "supply": "where it is shown",
    "user": "who sees it",
    "context": "the moment",
    "pair": "the user and the ad together",
    "other": "side not known: move each to its own before serving",
}


def write_settings(sources: dict[str, Proposed], features: ProposedFeatures, media_sources: dict[str, bool]) -> str:
    lines = [
        "# Proposed from the names and the first rows of the files. Read it through, then try `installcast check`.",
        "version: 1",
        "workspace: workspace  # relative to this file",
    ]
    for section, is_log in (("logs", True), ("tables", False)):
        members = {name: source for name, source in sources.items() if (name in LOG_ROLES) == is_log}
        lines += [f"{section}:"] * bool(members)
        for name, source in members.items():
            lines += [f"  {name}:", *_source_lines(source)]
    return "\n".join([*lines, *_attribution_lines(media_sources), "features:", *_feature_lines(features)]) + "\n"


def _source_lines(source: Proposed) -> Iterator[str]:
    yield f"    path: {_value(source.sample.path)}"
    if source.roles:
        yield "    columns:  # role: your column"
        for role, header in source.roles.items():
            several = role == "user" and source.other_users
            yield from _entry(
                f"      {role}: ", *((source.users, "the first that is filled") if several else (header, None))
            )
    for option, value in source.options.items():
        yield from _entry(f"    {option}: ", value, source.notes.get(option))
    if "time" in source.roles:
        yield "    # time_zone: Europe/Berlin  # of times that have no offset; UTC unless set"


def _attribution_lines(media_sources: dict[str, bool]) -> Iterator[str]:
    ours = [name for name, is_ours in media_sources.items() if is_ours]
    others = [_value(name) for name in media_sources if name not in ours]
    if ours:
        yield "attribution:"
        yield from _entry("  media_sources: ", ours, "your network, since these rows name your clicks")
    if others:
        yield (
            "  # Taken for other networks:"
            if ours
            else "# Set attribution.media_sources to your network's names among:"
        )
        start = "  #   " if ours else "#   "
        yield from _wrapped(start, start, others)


def _feature_lines(features: ProposedFeatures) -> Iterator[str]:
    for side in SIDES:
        if features.sides.get(side):
            yield from _entry(f"  {side}: ", features.sides[side], _SIDE_NOTES[side])
    if features.numeric:
        yield from _entry("  numeric: ", features.numeric, "binned; all the others are categories")
    if features.lists:
        yield "  lists:  # several values a row, and what separates them"
        yield from (f"    {_value(header)}: {_value(separator)}" for header, separator in features.lists.items())
    for reason, headers in features.left_out.items():
        yield f"  # Left out, as {reason}:"
        yield from _wrapped("  #   ", "  #   ", [_value(header) for header in headers])


def _entry(start: str, value: Any, note: str | None) -> list[str]:
    if isinstance(value, list):
        lines = _wrapped(f"{start}[", " " * (len(start) + 1), [_value(item) for item in value])
        lines[-1] += "]"
    else:
        lines = [(start + _value(value)).rstrip()]
    lines[0] += f"  # {note}" if note else ""
    return lines


def _wrapped(first: str, following: str, items: list[str]) -> list[str]:
    lines = [first + items[0]]
    for item in items[1:]:
        if len(lines[-1]) + len(item) > _WIDTH:
            lines[-1:] = [lines[-1] + ",", following + item]
        else:
            lines[-1] += f", {item}"
    return lines


def _value(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, str) and re.fullmatch(r"[\w/][\w/.-]*", value) and value.lower() != "null":
        return value
    # JSON is YAML, once the characters that YAML takes for line breaks or refuses are escaped too.
    return re.sub(
        "[\x7f-\x9f\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", json.dumps(value, ensure_ascii=False)
    )
