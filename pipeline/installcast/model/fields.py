"""What a model's fields are and where their values come from."""

from collections.abc import Iterable
from datetime import date
from typing import Any

import pydantic
from pydantic import BaseModel

from installcast.config import Settings
from installcast.lake import ADMITTED, Kind, Lake, Manifest
from installcast.schema.columns import stored_name
from installcast.schema.days import shift
from installcast.schema.roles import Side


class Field(BaseModel, frozen=True):
    name: str  # as the settings spell it
    column: str  # stored name; several fields may read one column
    side: Side
    numeric: bool = False
    clusters: int | None = None  # the field is its column's cluster, out of this many
    # Only a list field stores these, so the bundles and fingerprints of other models do not hold them.
    max_values: int | None = pydantic.Field(default=None, exclude_if=lambda value: value is None)
    separator: str | None = pydantic.Field(default=None, exclude_if=lambda value: value is None)
    # Of a correction, hourly or for counts, which has weights only for the values that it changes.
    corrects: bool = pydantic.Field(default=False, exclude_if=lambda value: not value)
    # Of a field for training alone: the value at which serving and `predict` hold it.
    served_at: str | None = pydantic.Field(default=None, exclude_if=lambda value: value is None)

    @property
    def is_list(self) -> bool:
        """Whether a row has several values, of which `max_values` count."""
        return self.max_values is not None

    @property
    def is_learnt(self) -> bool:
        """Whether its values come from past outcomes or other rows: it is synthesized, or a cluster."""
        return self.column.startswith("s_") or self.clusters is not None


class Lookup(BaseModel, frozen=True):
    """Columns that a row gets by key from a joined table or from a feature's snapshot.

    Lookups apply in order, so one may be keyed by a column that an earlier one brings. A row served on day D reads
    the newest manifest of `kind` that is dated no later than D - `lag_days`.
    """

    kind: str
    table: str  # among the manifest's files
    key: str  # the table's key column: text, and unique
    on: str  # the row's column; `user_id` for the user
    columns: tuple[str, ...]
    lag_days: int = 0  # 0 for a joined table, whose oldest copy also stands in for the days before it

    def manifest(self, lake: Lake, day: date = date.max) -> Manifest | None:
        """What a row served on `day` reads; by default the newest. Copies that hold no file are passed over."""
        found = lake.newest_holding(self.kind, self.table, shift(day, -self.lag_days))
        if found or self.lag_days:
            return found
        oldest_first = (lake.manifest(self.kind, stored) for stored in lake.days(self.kind))
        return next((manifest for manifest in oldest_first if manifest and manifest.files.get(self.table)), None)


def table_lookup(settings: Settings, name: str, columns: Iterable[str] = (), kind: Kind[Any, Any] = ADMITTED) -> Lookup:
    """How the main log's rows get those columns of a table. The checks read it before it is admitted."""
    table = settings.tables.named[name]
    on = stored_name(table.joins or table.key)
    on = "user_id" if on in settings.main_log.stored_columns("user") else on
    key, chosen = stored_name(table.key), tuple(sorted(columns))
    return Lookup(kind=kind.path(name), table="events", key=key, on=on, columns=chosen)
