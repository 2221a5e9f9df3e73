"""The ads that the ranker chooses from, and changing them while it runs."""

from collections.abc import Mapping
from datetime import UTC, date, datetime
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from installcast.config import Settings
from installcast.lake import ADMITTED, Output, Project, Runtime
from installcast.lake.kind import NoResult
from installcast.model import Lookup, table_lookup
from installcast.registry.ad_changes import (
    ADDED_ADS,
    AdChange,
    AdChanges,
    AdChangesEntry,
    AddedAdsParams,
    ad_changes,
    ad_changes_journal,
)
from installcast.schema.columns import stored_name
from installcast.schema.errors import InputError, NotReadyError, suggest
from installcast.schema.hashing import fingerprint
from installcast.schema.ids import canonical_id
from installcast.schema.roles import BID_ROLES
from installcast.schema.values import SPACES
from installcast.serving.auction import PAUSED, BidReader
from installcast.serving.feature_tables import FeatureTable, Row
from installcast.serving.messages import LONGEST_ID, AdUpdate, AdUpdates, built_in_value

_ENTRIES_KEPT = 100
_LONGEST_VALUE = 10_000


def ad_column(settings: Settings) -> str:
    """The stored name of the column that identifies an ad in a request."""
    ads = settings.tables.ads
    return stored_name(ads.joins or ads.key) if ads else settings.role_column("ad") or stored_name("id")


def catalogue_lookup(settings: Settings) -> Lookup | None:
    """The ads table with the bids, and with the ad's fields that training took from the log instead."""
    if settings.tables.ads is None:
        return None
    recipes = (recipe.features.get("demand") or () for recipe in settings.recipes.values())
    demand = {stored_name(name) for names in (settings.features.demand, *recipes) for name in names}
    return table_lookup(settings, "ads", {PAUSED, *BidReader.of(settings).columns, *demand} - {ad_column(settings)})


class _AdsTable:
    """The ads table as the ranker has it on a day, before any change."""

    def __init__(self, project: Project, day: date | None) -> None:
        if project.settings.tables.ads is None:
            raise project.error("tables.ads", "missing; only the ads of a table can be changed")
        manifest = table_lookup(project.settings, "ads").manifest(project.lake, day or date.max)
        if manifest is None:
            raise NotReadyError(f"the ads table has not been read; run `installcast run {project.settings.file}`")
        self.bids, self.key = BidReader.of(project.settings), stored_name(project.settings.tables.ads.key)
        self.headers = dict(zip(self.bids.columns, BID_ROLES, strict=True)) | ADMITTED.result(manifest).columns
        del self.headers[self.key]
        self._table = FeatureTable.read(project.lake, table_lookup(project.settings, "ads", self.headers), manifest, {})

    def row(self, ad: str) -> Row | None:
        row: Row = {self._table.lookup.on: ad}
        self._table.fill(row)
        return row if self._table.position_of[ad] >= 0 else None


def update_ads(project: Project, updates: AdUpdates, day: date | None = None) -> None:
    """Record all of the updates, or none. A ranker that replays a `day` makes them on that day."""
    table, now = _AdsTable(project, day), datetime.now(UTC)

    def next_entry(latest: AdChangesEntry | None) -> AdChangesEntry | None:
        before = latest.ads if latest else {}
        after = dict(before)
        for given, update in updates.ads.items():
            if not (ad := canonical_id(given.strip(SPACES))) or len(ad) > LONGEST_ID:
                raise InputError(f"{given[:100]!r} is not an ad's id")
            after[ad] = _changed(table, ad, after.get(ad), update)
        after = {ad: change for ad, change in after.items() if change.columns or change.paused}
        return None if after == before else AdChangesEntry(time=now, ads=after)

    journal = ad_changes_journal(project.lake)
    journal.append(next_entry)
    journal.trim(_ENTRIES_KEPT)
    _store_added_ads(project, table, day or now.date())


def changed_ads(project: Project) -> list[dict[str, Any]]:
    """Each ad that differs from the table, with its columns under their headers."""
    table, listed = _AdsTable(project, None), []
    for ad, change in sorted(ad_changes(project.lake).items()):
        row = table.row(ad)
        columns = {
            table.headers.get(name, name): {"value": value, "in_table": (row or {}).get(name)}
            for name, value in change.columns.items()
        }
        listed.append({"id": ad, "added": row is None, "paused": change.paused, "columns": columns})
    return listed


def _changed(table: _AdsTable, ad: str, before: AdChange | None, update: AdUpdate) -> AdChange:
    row, shown = table.row(ad), repr(ad[:100])
    if row is None and not update.columns and not before:
        raise InputError(f"the catalogue has no ad {shown}; to add it, give its columns")
    before = AdChange() if update.reset or not before else before
    columns = dict(_cell(table.headers, shown, name, value) for name, value in update.columns.items())
    if columns and (row is None or columns.keys() & set(table.bids.columns)):
        (bid,) = table.bids.read([{**(row or {}), **before.columns, **columns}], ("cvr", "value"))
        if bid.fault:
            raise InputError(f"the ad {shown} could not bid: {bid.fault}")
    paused = before.paused if update.paused is None else update.paused
    return AdChange(columns=before.columns | columns, paused=paused)


def _cell(headers: Mapping[str, str], ad: str, name: str, given: object) -> tuple[str, str | None]:
    if stored_name(name) not in headers:
        raise InputError(f"the ad {ad} cannot set {name[:100]!r}; {suggest(name[:100], list(headers.values()))}")
    value = built_in_value(given)
    if not isinstance(value, str | int | float | None) or len(str(value)) > _LONGEST_VALUE:
        raise InputError(
            f"{name[:100]!r} of the ad {ad} must be a number, null or text of {_LONGEST_VALUE:,} characters at most"
        )
    text = "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
    return stored_name(name), text.strip(SPACES) or None


def _store_added_ads(project: Project, table: _AdsTable, day: date) -> None:
    """Under the day of the change, so that no earlier day turns stale."""
    changes: AdChanges = ad_changes(project.lake)
    rows = [{table.key: ad, **change.columns} for ad, change in sorted(changes.items()) if table.row(ad) is None]

    def build(_runtime: Runtime, _params: AddedAdsParams, output: Output) -> NoResult:
        schema = pa.schema([(name, pa.string()) for name in (table.key, *table.headers)])
        pq.write_table(pa.Table.from_pylist(rows, schema), output.path("events"))
        return NoResult()

    if rows:
        project.lake.ensure(ADDED_ADS.step(project, [], day, AddedAdsParams(rows=fingerprint(rows)), [], build))
