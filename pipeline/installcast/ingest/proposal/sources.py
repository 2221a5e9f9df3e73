"""Deciding which log or table each sample is, and which of its columns play which roles."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

from installcast.config.sources import Tables
from installcast.ingest import values
from installcast.ingest.locations import names_one_file
from installcast.ingest.proposal import names
from installcast.ingest.proposal.join_keys import find_link
from installcast.ingest.proposal.sampling import Column, Sample, profile
from installcast.ingest.proposal.time_formats import Clock, find_clocks
from installcast.lake.engine import DuckDB
from installcast.schema.columns import stored_name
from installcast.schema.errors import InputError
from installcast.schema.ids import ZERO_ADVERTISING_IDS, canonical_id
from installcast.schema.roles import ATTRIBUTE_ROLES, LOG_ROLES, MAX_VERTICALS, NUMERIC_ROLES

logger = logging.getLogger(__name__)


@dataclass
class Proposed:
    sample: Sample
    roles: dict[str, str] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)  # the source's other settings
    notes: dict[str, str] = field(default_factory=dict)  # comments, by option
    times: frozenset[str] = frozenset()  # every column that holds times
    other_users: list[str] = field(default_factory=list)  # the columns that stand in where that of `user` is empty

    @property
    def users(self) -> list[str]:
        return [self.roles["user"], *self.other_users] if "user" in self.roles else []


def propose_sources(engine: DuckDB, samples: Sequence[Sample]) -> dict[str, Proposed]:
    """The logs and tables by name, the main log first."""
    samples = [kind for sample in samples for kind in _split_by_kind(engine, sample)]
    clocks = {sample.table: find_clocks(engine, sample) for sample in samples}
    named = [(_source_name(sample, clocks[sample.table], alone=len(samples) == 1), sample) for sample in samples]
    if not any(name in ("impressions", "clicks") for name, _ in named):
        found = f"these look like {', '.join(dict(named))}" if len(named) > 1 else f"this looks like {named[0][0]}"
        raise InputError(f"{samples[0].path}: a log is missing, as {found}; give the impressions or the clicks too")
    sources: dict[str, Proposed] = {}
    for name, sample in sorted(named, key=lambda each: each[1].optional):
        if name not in sources:
            sources[name] = _propose_log(name, sample, clocks[sample.table]) if name in LOG_ROLES else Proposed(sample)
            continue
        cause = f"this and {sources[name].sample.path} both look like {name}, but differ in their columns or names"
        if not sample.optional or sources[name].sample.optional:
            raise InputError(f"{sample.path}: {cause}; give one of them")
        logger.warning("Left out %s: %s", sample.path, cause)
    _choose_users(sources)
    main = sources.get("impressions") or sources["clicks"]
    for name, source in list(sources.items()):
        try:
            if name not in LOG_ROLES:
                _join_table(engine, source, main)
        except InputError as error:
            if not sources.pop(name).sample.optional:
                raise
            logger.warning("Left out %s", error)
        source.options |= _decimal(source.sample)
    _join_logs(engine, sources)
    _leave_outcomes_to_their_logs(sources)
    return {name: sources[name] for name in (*LOG_ROLES, *Tables.model_fields) if name in sources}


def _split_by_kind(engine: DuckDB, sample: Sample) -> list[Sample]:
    """A file that mixes kinds of event becomes one sample for each."""
    for header in names.named(names.KIND_COLUMN, sample.columns):
        found = sample.columns[header].commonest
        kinds = {log: spelt for log in names.EVENT_LOGS if (spelt := names.named([names.SOURCES[log]], found))}
        if len(kinds) > 1:
            for log, spelt in kinds.items():
                wanted = values.one_of(stored_name(header), spelt)
                engine.define(f"{sample.table}_{log}", f"FROM {sample.table} WHERE {wanted}")
            others = [name for name in sample.columns if name != header]
            parts = (
                replace(
                    sample, table=f"{sample.table}_{log}", kind=log, reading=sample.reading | {"where": {header: spelt}}
                )
                for log, spelt in kinds.items()
            )
            return [profile(engine, part, others) for part in parts]
    return [sample]


def _source_name(sample: Sample, clocks: dict[str, Clock], alone: bool) -> str:
    """Labels in the rows say most; then the file's name; then its ids."""
    labels = _labels(sample)
    if "clicked" in labels:
        return "impressions"
    if "converted" in labels and (alone or sample.kind in (None, "clicks", "conversions")):
        return "clicks"
    if alone and sample.kind != "clicks":
        sparse = [header for header in clocks if sample.columns[header].filled < sample.rows]
        if names.named(names.TIMES["click_time"], sparse):
            return "impressions"
        if names.named(names.TIMES["conversion_time"], sparse):
            return "clicks"
        has_label = names.named(names.ANY_LABEL, sample.columns)
        is_table = sample.kind in Tables.model_fields and not has_label
        return sample.kind if sample.kind and (is_table or sample.kind == "conversions") else "impressions"
    if sample.kind:
        return sample.kind
    for log, role in (("conversions", "conversion_id"), ("clicks", "click_id"), ("impressions", "impression_id")):
        if names.named(names.ROLES[role], sample.columns):
            return log
    return "impressions" if clocks else "ads"


def _labels(sample: Sample) -> dict[str, str]:
    labels = [header for header, column in sample.columns.items() if column.is_label]
    return {role: found[0] for role, patterns in names.LABELS.items() if (found := names.named(patterns, labels))}


def _propose_log(name: str, sample: Sample, clocks: dict[str, Clock]) -> Proposed:
    log = Proposed(sample, options=dict(sample.reading), times=frozenset(clocks))
    _assign_times(log, name, clocks)
    log.roles |= {role: header for role, header in _labels(sample).items() if role in LOG_ROLES[name]}
    _assign_by_name(log, LOG_ROLES[name])
    own_id = f"{name.removesuffix('s')}_id"
    if own_id in LOG_ROLES[name] and own_id not in log.roles:
        for header in names.named(names.ROW_ID, sample.columns)[:1]:
            if sample.columns[header].distinct >= 0.95 * sample.rows and _looks_made_to_be_unique(
                sample.columns[header]
            ):
                log.roles[own_id] = header
    return log


def _choose_users(sources: dict[str, Proposed]) -> None:
    """iOS and Android ids are listed together. They are also the only ids that a provider shares with a network."""
    logs = {name: source for name, source in sources.items() if "user" in source.roles}
    device_ids = {name: names.named(names.ADVERTISING_IDS, log.sample.columns) for name, log in logs.items()}
    by_device = {name for name, log in logs.items() if log.roles["user"] in device_ids[name]}
    for name, log in logs.items():
        if device_ids[name] and not by_device.isdisjoint((name, "conversions")):
            log.roles["user"], *log.other_users = device_ids[name]
        if placeholders := {each for header in log.users if (each := _placeholder(log.sample.columns[header]))}:
            log.options["placeholder_users"] = sorted(placeholders)
            log.notes["placeholder_users"] = "on too many rows to be one user"


def _looks_made_to_be_unique(column: Column) -> bool:
    """A row counter starts again in each file, and would turn the next file's rows into duplicates."""
    return column.numbers < column.filled or all(len(value) > 9 for value in column.commonest)


def _assign_times(log: Proposed, name: str, clocks: dict[str, Clock]) -> None:
    columns, rows = log.sample.columns, log.sample.rows
    special = {header for patterns in names.TIMES.values() for header in names.named(patterns, clocks)}
    always = [header for header in clocks if columns[header].filled >= 0.9 * rows]
    plain = [header for header in always if header not in special]
    plain = [header for header in plain if not _is_date(columns[header])] or plain
    own = names.named(names.OWN_TIME.get(name, ()), always)
    if name == "conversions" and names.named(names.ROLES["event"], columns):
        own = [*names.named(names.ANY_TIME[:1], plain), *own]  # a later event's row repeats the install's time
    candidates = [*own, *names.named(names.ANY_TIME, plain), *plain, *names.named(names.TIMES["serve_time"], always)]
    if not candidates:
        return
    log.roles["time"] = candidates[0]
    clock = clocks[candidates[0]]
    if clock.format:
        log.options["time_format"] = clock.format
    if clock.ambiguous:
        log.options["time_format"] = None
        log.notes["time_format"] = 'the day or the month may come first: set "%d/%m/%Y %H:%M" or "%m/%d/%Y %H:%M"'
    for role, patterns in names.TIMES.items():
        if role == "touch_time" and name == "conversions":
            patterns += names.TIMES["click_time"]
        found = names.named(patterns, (header for header in columns if header not in log.roles.values()))
        usable = [header for header in found if header in clocks or not columns[header].filled]
        if usable and role in LOG_ROLES[name]:
            log.roles[role] = usable[0]


def _is_date(column: Column) -> bool:
    return all(re.fullmatch(r"\d+[-/.]\w+[-/.]\d+", value) for value in column.commonest)


def _assign_by_name(source: Proposed, roles: Sequence[str]) -> None:
    columns = source.sample.columns
    for role, patterns in names.ROLES.items():
        free = [header for header, column in columns.items() if column.filled and header not in source.roles.values()]
        if role in NUMERIC_ROLES:
            free = [header for header in free if is_number(columns[header])]
        if role == "vertical":
            free = [header for header in free if columns[header].distinct <= MAX_VERTICALS]
        if role == "app" and shows_ads_in_apps(source.sample):
            continue
        if role in roles and (found := names.named(patterns, free)):
            source.roles[role] = found[0]


def is_number(column: Column) -> bool:
    return column.numbers + column.comma_fractions >= 0.999 * column.filled


def shows_ads_in_apps(sample: Sample) -> bool:
    """Where a log describes sites and apps in the same terms, its apps are where ads appear, not what they sell."""
    spelt = set(map(names.words, sample.columns))
    return sum(re.sub("^site", "app", name) in spelt for name in spelt if name.startswith("site")) > 1


def _placeholder(users: Column) -> str | None:
    if len(users.commonest) < 2:
        return None
    (first, most), (_, next_most), *_ = users.commonest.items()
    is_common = most > 0.05 * users.filled and most > 10 * next_most
    return first if is_common and canonical_id(first) not in (None, *ZERO_ADVERTISING_IDS) else None


def _decimal(sample: Sample) -> dict[str, str]:
    columns = [column for column in sample.columns.values() if is_number(column)]
    commas = any(column.comma_fractions for column in columns) and not any(column.fractions for column in columns)
    return {"decimal": ","} if commas else {}


def _join_table(engine: DuckDB, table: Proposed, main: Proposed) -> None:
    link = find_link(engine, table.sample, main.sample)
    if link is None and table.sample.kind == "users" and main.users:
        # The first rows of a large table of users need not hold those of the log's sample.
        keys = names.named(names.ROLES["user"], table.sample.columns)
        link = (table.sample.columns[keys[0]], main.sample.columns[main.users[0]]) if keys else None
    if link is None:
        raise InputError(
            f"{table.sample.path}: no column of {main.sample.path} identifies its rows, so it cannot be joined"
        )
    key, joins = link
    table.options = {"key": key.name, **({} if key.stored == joins.stored else {"joins": joins.name})}
    table.options |= table.sample.reading
    known = {key.stored, *(column.stored for column in main.sample.columns.values())}
    own = {name: column for name, column in table.sample.columns.items() if column.stored not in known}
    table.sample = replace(table.sample, columns=own)
    _assign_by_name(table, [role for role in ATTRIBUTE_ROLES if role not in main.roles])


def _join_logs(engine: DuckDB, sources: dict[str, Proposed]) -> None:
    """Where no name says which column holds a parent's id, the values do."""
    for parent, child in pairwise(name for name in names.EVENT_LOGS if name in sources):
        own_id = f"{parent.removesuffix('s')}_id"
        named_as = "impression_id" if child == "clicks" else "click_id"
        if own_id in sources[parent].roles and named_as in sources[child].roles:
            continue
        if link := find_link(engine, _ids_of(sources[parent], own_id), _ids_of(sources[child], named_as), of_logs=True):
            sources[parent].roles[own_id], sources[child].roles[named_as] = (column.name for column in link)


def _ids_of(log: Proposed, role: str) -> Sample:
    """The sample with just those columns that could play the role of an id."""
    busy = {*log.times, *log.users, *(header for other, header in log.roles.items() if other != role)}
    columns = {
        header: column
        for header, column in log.sample.columns.items()
        if header not in busy and (names.mentions(names.ID_WORDS, header) or names.words(header).endswith("id"))
    }
    return replace(log.sample, columns=columns)


def _leave_outcomes_to_their_logs(sources: dict[str, Proposed]) -> None:
    """Each outcome comes from one place: its own log if there is one, or else the rows of the log before it."""
    outcome_roles = {"clicks": ("clicked", "click_time", "completed"), "conversions": ("converted", "conversion_time")}
    for outcome, roles in outcome_roles.items():
        holder = (
            outcome if outcome in sources else "clicks" if outcome == "conversions" and "clicks" in sources else None
        )
        for name, log in sources.items():
            if holder not in (None, name):
                log.roles = {role: header for role, header in log.roles.items() if role not in roles}
    logs = [name for name in names.EVENT_LOGS if name in sources]
    main, roles = sources[logs[0]], outcome_roles["clicks" if logs[0] == "impressions" else "conversions"]
    if len(logs) == 1 and not any(role in main.roles for role in roles):
        main.roles[roles[0]] = _unnamed_label(main.sample)
    if "conversions" in sources and not {"click_id", "impression_id"} & sources[logs[-2]].roles.keys():
        sources["conversions"].roles.pop("click_id", None)
    for log in sources.values():
        if "conversion_time" in log.roles and names_one_file(log.sample.path):
            log.options["labels_final"] = True
            log.notes["labels_final"] = "taken to be a finished export; remove this if installs may still be reported"


def _unnamed_label(sample: Sample) -> str:
    labels = [header for header, column in sample.columns.items() if column.is_label and column.distinct > 1]
    if candidates := names.named(names.ANY_LABEL, labels) or labels:
        return candidates[0]
    raise InputError(
        f"{sample.path}: no column says whether a row led to a click or an install; give that log's file too"
    )
