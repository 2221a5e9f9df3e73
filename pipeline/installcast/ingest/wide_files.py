"""Which columns of a wide file are stored. Hundreds that nothing uses would cost most of the time and memory."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cached_property

from pydantic import BaseModel

from installcast.ingest.artifact import FILES
from installcast.ingest.layout import Layout, recipes_of, texts_in
from installcast.lake import Journal, Lake, Manifest
from installcast.schema.columns import stored_name

# Some are stored, for exclusions and for the checks' hints.
MAX_UNUSED_COLUMNS = 100


class _Override(BaseModel):
    condition: str | None = None


class WantedColumns:
    """Those that the settings, an SQL feature or an exclusion may name. To take a word for a column does no harm."""

    def __init__(self, lake: Lake, layout: Layout) -> None:
        self._lake, self._layout = lake, layout

    def left_out(self, columns: Collection[str], kept: Collection[str] = ()) -> list[str]:
        if len(columns) <= MAX_UNUSED_COLUMNS:
            return []
        return [name for name in columns if name not in self._names and name not in kept][MAX_UNUSED_COLUMNS:]

    def restored(self, before: Manifest | None) -> list[str]:
        """Those that an earlier reading left out, and that have been named since. A new one has the file read again."""
        if before is None or not (before.facts.get("left_out") or before.settings.get("restored")):
            return []
        return sorted({*FILES.params(before).restored, *self._names.intersection(FILES.result(before).left_out)})

    @cached_property
    def _names(self) -> set[str]:
        names = list(self._layout.source.where)
        queries = [entry.condition or "" for entry in Journal(self._lake.storage, "overrides", _Override).entries()]
        for settings in recipes_of(self._layout.settings).values():
            given = settings.model_dump()
            for source in filter(None, (*given["logs"].values(), *given["tables"].values())):
                del source["header"]  # which names them all
            names += [*texts_in(given), *settings.features.listed]
            for feature in settings.synthesized.sql.values():
                with suppress(OSError):  # the feature itself says what is wrong with its file
                    queries.append(settings.resolve(feature.file).read_text("utf-8", "replace"))
        return set(map(stored_name, (*names, *_identifiers(queries))))


def _identifiers(queries: Iterable[str]) -> list[str]:
    return [name for query in queries for pattern in (r"\w+", r'"([^"]+)"') for name in re.findall(pattern, query)]
