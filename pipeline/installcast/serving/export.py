"""The champions as plain tables, for an ad server that does its own scoring. docs/export.md has the format."""

import json
import math
import random
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from installcast.config import Settings
from installcast.lake import Project
from installcast.model import Bins, Encoder, FactorTerm, Field, ListEncoder, Lookup, Model, TableTerm
from installcast.schema.columns import BUILT_IN_FIELDS, stored_name
from installcast.schema.days import day_key
from installcast.schema.errors import DamagedError, InputError
from installcast.schema.hashing import safe_name
from installcast.schema.ids import canonical_id
from installcast.serving.buckets import CONTROL
from installcast.serving.feature_tables import FeatureTable, Value
from installcast.serving.loading import ServingData, load_serving_data
from installcast.serving.routing import Router

_SAMPLES_PER_VERTICAL = 50
_SAMPLES_START = datetime(2026, 1, 1, tzinfo=UTC)
_as_json = json.JSONEncoder(allow_nan=False).encode


def export(project: Project, folder: Path, export_format: int = 1) -> dict[str, Any]:
    """`folder` appears whole or not at all. Returns what was written to its export.json."""
    with _draft(folder) as draft:
        data = _intact_data(project, keep_tables_only=export_format == 1)
        return _Exporter(project.settings, data, draft, export_format).write()


def export_onnx(project: Project, folder: Path) -> dict[str, Any]:
    """As `export`, with the one file model.onnx."""
    from installcast.serving.onnx_export import write_onnx  # onnx is an extra

    with _draft(folder) as draft:
        data = _intact_data(project, keep_tables_only=False)
        headers = _headers(
            project.settings, [model for each in data.bundles.values() for model in each.models.values()]
        )
        return write_onnx(project.settings, data, headers, draft / "model.onnx")


@contextmanager
def _draft(folder: Path) -> Iterator[Path]:
    if not folder.parent.is_dir() or (folder.exists() and (not folder.is_dir() or any(folder.iterdir()))):
        raise InputError(f"{folder}: --output must name a new or empty folder, in a folder that exists")
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        written = Path(scratch) / "export"
        written.mkdir()
        yield written
        written.replace(folder.absolute())


def _intact_data(project: Project, keep_tables_only: bool) -> ServingData:
    data = load_serving_data(project, None, ServingData(), keep_tables_only)
    if data.problems:
        raise DamagedError(data.problems[0])
    return data


class _Exporter:
    def __init__(self, settings: Settings, data: ServingData, folder: Path, export_format: int) -> None:
        self._served, data = data.bundles, _champions(data, export_format)
        self._settings, self._data, self._folder, self._format = settings, data, folder, export_format
        self._router = Router(settings, data)
        self._models = {
            vertical: (release, self._data.bundles[release.bundle].models)
            for (vertical, _), release in sorted(self._data.releases.items())
        }
        self._headers = _headers(settings, [model for _, own in self._models.values() for model in own.values()])
        self._tables: dict[Lookup, dict[str, Any]] = {}

    def write(self) -> dict[str, Any]:
        vertical, vertical_table = self._settings.role_column("vertical"), self._data.vertical_table
        index = {
            "format": self._format,
            "vertical": {
                "column": self._header(vertical) if vertical else None,
                "lookups": [self._table(vertical_table)] if vertical_table else [],
            },
            "user": {
                "columns": self._settings.main_log.headers("user"),
                "placeholders": sorted(self._router.parser.placeholders),
            },
            "models": [
                {"vertical": name, "task": task, "version": release.version, "day": day_key(release.day)}
                | {"tables_only": model is not self._served[release.bundle].models[task]}
                | self._model(model, f"models/{safe_name(name)}/{task}")
                for name, (release, models) in self._models.items()
                for task, model in models.items()
            ],
        }
        self._lines("samples.jsonl", (sample for name in self._models for sample in self._samples(name)))
        (self._folder / "export.json").write_text(json.dumps(index, indent=1))
        return index

    def _model(self, model: Model, folder: str) -> dict[str, Any]:
        bins = (
            {"field": name, "edges": encoder.edges}
            for name, encoder in ((field.name, model.encoders[field.name]) for field in model.fields)
            if isinstance(encoder, Bins)
        )
        tables = model.tables
        factors = [term for term in model.terms if isinstance(term, FactorTerm)]
        described = {
            "intercept": float(sum(model.intercepts)),
            "fields": list(map(self._field, model.fields)),
            "terms": [
                {"fields": term.fields, "step": term.step, "otherwise": float(term.weights[0])} for term in tables
            ],
            "lookups": [self._table(self._data.tables[lookup]) for lookup in model.lookups],
            "values": self._lines(f"{folder}/values.jsonl", self._values(model)),
            "bins": self._lines(f"{folder}/bins.jsonl", bins),
            "weights": self._lines(f"{folder}/weights.jsonl", _weights(tables)),
        }
        if self._format == 1:
            return described
        return described | {
            "factors": [{"request": list(term.request), "ad": list(term.ad), "rank": term.rank} for term in factors],
            "vectors": self._lines(f"{folder}/vectors.jsonl", _vectors(factors)),
        }

    def _field(self, field: Field) -> dict[str, Any]:
        described: dict[str, Any] = {"name": field.name, "side": field.side}
        described |= (
            {"time": field.column} if field.column in BUILT_IN_FIELDS else {"column": self._header(field.column)}
        )
        if field.column == "user_id":
            described["by_user"] = True
        if field.is_list:
            described["list"] = {"separator": field.separator, "max_values": field.max_values}
        return described

    def _values(self, model: Model) -> Iterator[dict[str, Any]]:
        for field in model.fields:
            if isinstance(encoder := model.encoders[field.name], Bins):
                continue
            codes = dict((encoder.vocabulary if isinstance(encoder, ListEncoder) else encoder).spellings())
            if field.column == "user_id":  # so that a scorer need not know that a placeholder is no user
                codes |= dict.fromkeys(sorted(self._router.parser.placeholders), codes.get("", 0))
            yield from ({"field": field.name, "value": value, "code": code} for value, code in codes.items() if code)

    def _table(self, table: FeatureTable) -> dict[str, Any]:
        lookup = table.lookup
        if lookup not in self._tables:
            name = f"tables/{len(self._tables)}_{safe_name(lookup.kind.split('/')[1])}.jsonl"
            self._tables[lookup] = {
                "file": self._lines(name, self._rows(table)),
                "on": self._header(lookup.on),
                "by_user": lookup.on == "user_id",
                "day": table.manifest and table.manifest.key,
            }
        return self._tables[lookup]

    def _rows(self, table: FeatureTable) -> Iterator[dict[str, Any]]:
        """Each row under its key as the table spells it, and again under the canonical id if that differs."""
        keys = iter(table.keys.to_pylist())
        left_out = self._router.parser.placeholders if table.lookup.on == "user_id" else frozenset()
        for batch in table.columns.rename_columns(list(map(self._header, table.lookup.columns))).to_batches(10_000):
            for row, key in zip(batch.to_pylist(), keys, strict=False):
                if (canonical := canonical_id(key)) not in left_out:
                    cells = {name: _plain(cell) for name, cell in row.items() if cell is not None}
                    yield from ({"key": spelling, "row": cells} for spelling in dict.fromkeys((key, canonical)))

    def _samples(self, vertical: str) -> Iterator[dict[str, Any]]:
        """Made-up rows of common values, with now and then an unknown one, and their scores."""
        chance, choices = random.Random(0), self._sample_values(self._models[vertical][1].values())
        if column := self._settings.role_column("vertical"):
            choices[column] = [vertical]
        for _ in range(_SAMPLES_PER_VERTICAL):
            row = {
                self._header(name): "(unknown)" if name != column and chance.random() < 0.05 else chance.choice(values)
                for name, values in choices.items()
            }
            time = _SAMPLES_START + timedelta(hours=chance.randrange(7 * 24))
            read = self._router.parser.request(row, time)
            ((pctr, pcvr, _),) = self._router.scorer(vertical, CONTROL).score([read], set())
            yield {"row": row, "time": time.isoformat(), "pctr": pctr, "pcvr": pcvr}

    def _sample_values(self, models: Iterable[Model]) -> dict[str, list[str]]:
        choices: dict[str, list[str]] = {}
        for model in models:
            looked_up = {column for lookup in model.lookups for column in lookup.columns} | set(BUILT_IN_FIELDS)
            for lookup in model.lookups:
                if lookup.on not in looked_up:
                    on = self._settings.main_log.column("user") if lookup.on == "user_id" else lookup.on
                    choices.setdefault(str(on), []).extend(self._data.tables[lookup].keys[:50].to_pylist())
            for field in model.fields:
                if field.column not in looked_up:
                    choices.setdefault(field.column, []).extend(_common_cells(model.encoders[field.name]))
        # In canonical spelling, so that a scorer which compares ids as plain text reproduces the samples too.
        return {column: [canonical_id(each) or "" for each in values] for column, values in choices.items() if values}

    def _header(self, column: str) -> str:
        return self._headers.get(column, column)

    def _lines(self, name: str, records: Iterable[Mapping[str, Any]]) -> str:
        (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (self._folder / name).open("w") as file:
            file.writelines(_as_json(record) + "\n" for record in records)
        return name


def _champions(data: ServingData, export_format: int) -> ServingData:
    """Without the challengers and the value task, and with models that the format holds."""
    releases = {place: release for place, release in data.releases.items() if place[1] == CONTROL}
    bundles = {}
    for release in releases.values():
        bundle = data.bundles[release.bundle]
        models = {task: model.tables_only or model for task, model in bundle.models.items()}
        models.pop("value", None)
        if export_format == 1 and not all(map(_fits_format_1, models.values())):
            raise InputError(f"{release.version} has terms that export's format 1 cannot hold; add --format 2")
        bundles[release.bundle] = replace(bundle, models=models)
    return replace(data, releases=releases, bundles=bundles)


def _fits_format_1(model: Model) -> bool:
    has_list = any(field.is_list for field in model.fields)
    return not has_list and all(isinstance(term, TableTerm) and len(term.fields) <= 2 for term in model.terms)


def _common_cells(encoder: Encoder) -> Iterable[str]:
    if not isinstance(encoder, ListEncoder):
        return map(str, encoder.edges) if isinstance(encoder, Bins) else encoder.values[:50]
    values = encoder.vocabulary.values[:50]
    lists = [values[first : first + first % 6] for first in range(len(values))]
    return [*map(json.dumps, lists), *(map(encoder.separator.join, lists) if encoder.separator else ())]


def _headers(settings: Settings, models: Iterable[Model]) -> dict[str, str]:
    """The user's own name for each stored column."""
    names = [
        *settings.features.listed,
        *(field.name for model in models for field in model.fields if field.column == stored_name(field.name)),
        *(
            name
            for table in settings.tables.named.values()
            for name in (*table.headers(*table.columns), table.joins or table.key)
        ),
        *settings.main_log.headers(*settings.main_log.columns),
    ]
    headers = {stored_name(name): name for name in names}
    return headers | ({"user_id": headers[user]} if (user := settings.main_log.column("user")) else {})


def _weights(terms: Iterable[TableTerm]) -> Iterator[dict[str, Any]]:
    for number, term in enumerate(terms):
        weights = term.weights.tolist()
        columns = [side.tolist() for side in term.cross.field_codes()] if term.cross else [range(1, len(weights))]
        for *codes, weight in zip(*columns, weights[1:], strict=True):
            if weight != weights[0]:
                yield {"term": number, "codes": codes, "weight": weight}


def _vectors(terms: Iterable[FactorTerm]) -> Iterator[dict[str, Any]]:
    for number, term in enumerate(terms):
        for side, by_field in (("request", term.request), ("ad", term.ad)):
            for name, vectors in by_field.items():
                for code, vector in enumerate(vectors.tolist()):
                    if any(vector):
                        yield {"factors": number, "side": side, "field": name, "code": code, "vector": vector}


def _plain(cell: Value) -> Value:
    """JSON has no spelling for an infinite number."""
    return str(cell) if isinstance(cell, float) and not math.isfinite(cell) else cell
