"""The champions as one ONNX model, from a log's text columns to scores. docs/export.md has its inputs and outputs."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, reduce
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from onnx import TensorProto, helper
from scipy.sparse import csr_array

from installcast.config import Settings
from installcast.model import Bins, CrossEncoder, Encoder, Field, ListEncoder, Lookup, Model, TableTerm, Vocabulary
from installcast.model.id_spellings import canonical_ids
from installcast.model.terms import Vectors
from installcast.registry import with_global_fallback
from installcast.schema.errors import InputError
from installcast.schema.ids import placeholder_ids
from installcast.schema.roles import GLOBAL, Task
from installcast.serving.buckets import CONTROL
from installcast.serving.loading import ServingData
from installcast.serving.onnx_graph import Graph, Tensor

_MOST_BYTES = 2**31 - 1  # of a protocol buffer

Lookups = tuple[Lookup, ...]


@dataclass(frozen=True)
class _Codes:
    """Of shape (rows, 1), or for a list (rows, items) with a multiplier for each."""

    codes: Tensor
    multipliers: Tensor | None = None


def write_onnx(settings: Settings, data: ServingData, headers: Mapping[str, str], file: Path) -> dict[str, Any]:
    """`headers` has the user's name for each stored column. Returns the model's inputs, outputs and versions."""
    releases = {vertical: release for (vertical, bucket), release in sorted(data.releases.items()) if bucket == CONTROL}
    builder = _Builder(settings, data, headers)
    outputs = builder.scores({vertical: data.bundles[release.bundle].models for vertical, release in releases.items()})
    for name in outputs.keys() & builder.graph.inputs.keys():
        raise InputError(f"the column {name!r} has the name of one of the ONNX model's outputs; rename it")
    model, versions = builder.graph.model(outputs), {vertical: each.version for vertical, each in releases.items()}
    helper.set_model_props(model, versions)
    if model.ByteSize() > _MOST_BYTES:
        raise InputError("the models and their tables exceed the 2 GB of an ONNX file; use --format 2")
    file.write_bytes(model.SerializeToString())
    return {"inputs": builder.graph.inputs, "outputs": list(outputs), "versions": versions}


class _Builder:
    """Text and tables are read once for all rows, and each model then takes the rows that it serves."""

    def __init__(self, settings: Settings, data: ServingData, headers: Mapping[str, str]) -> None:
        self._settings, self._data, self._headers = settings, data, headers
        self.graph = Graph()
        self._op = self.graph.op
        self._text, self._id = cache(self._read_text), cache(self._read_id)
        self._list, self._positions = cache(self._read_list), cache(self._find_positions)

    def scores(self, champions: Mapping[str, Mapping[Task, Model]]) -> dict[str, Tensor]:
        op, verticals = self._op, [GLOBAL, *sorted(champions.keys() - {GLOBAL})]
        numbers = self._vertical_numbers(verticals) if len(verticals) > 1 else None
        owners = {name: dict.fromkeys(models, name) for name, models in champions.items()}
        served = [with_global_fallback(vertical, owners) for vertical in verticals]
        scores: dict[Task, Tensor] = {}
        for owner, models in champions.items():
            for task, model in models.items():
                if numbers is None:
                    scores[task] = self._score(model, None)
                    continue
                serves = np.array([each.get(task) == owner for each in served])
                rows = op("Reshape", op("NonZero", op("Gather", serves, numbers)), [-1])
                before = scores.get(task) or op("Expand", [np.nan], op("Shape", numbers))
                scores[task] = op("ScatterElements", before, rows, self._score(model, rows))
        outputs = {f"p{task}": scores[task] for task in sorted(scores) if task != "value"}
        if {"cvr", "value"} <= scores.keys():
            outputs["value"] = op("Mul", scores["cvr"], scores["value"])
        return outputs

    def _vertical_numbers(self, verticals: list[str]) -> Tensor:
        column, table = str(self._settings.role_column("vertical")), self._data.vertical_table
        texts = self._looked_up(column, (table.lookup,), canonical=False) if table else self._text(column)
        return self.graph.look_up(texts, verticals, np.arange(len(verticals)), 0)

    def _score(self, model: Model, rows: Tensor | None) -> Tensor:
        op = self._op
        codes = {
            field.name: self._encode(field, model.encoders[field.name], model.lookups, rows) for field in model.fields
        }
        margins = [self.graph.constant([float(sum(model.intercepts))])]
        for term in model.terms:
            if isinstance(term, TableTerm):
                own = [codes[name] for name in term.fields]
                margins.append(self._summed(term.weights, self._crossed(term.cross, own) if term.cross else own[0]))
            else:
                request, ad = (self._vector(side, codes) for side in (term.request, term.ad))
                margins.append(op("ReduceSum", op("Mul", request, ad), [1], keepdims=0))
        probabilities = op("Sigmoid", op("Sum", *margins))
        if model.size is None:
            return probabilities
        return op("Mul", op("Mul", probabilities, float(model.size.scale)), self._score(model.size, rows))

    def _vector(self, by_field: Mapping[str, Vectors], codes: Mapping[str, _Codes]) -> Tensor:
        return self._op("Sum", *(self._summed(vectors, codes[name]) for name, vectors in by_field.items()))

    def _summed(self, by_code: Vectors, own: _Codes) -> Tensor:
        op = self._op
        found = op("Cast", op("Gather", by_code, own.codes), to=TensorProto.DOUBLE)
        if own.multipliers:
            found = op("Mul", found, op("Unsqueeze", own.multipliers, [2]) if by_code.ndim > 1 else own.multipliers)
        return op("ReduceSum", found, [1], keepdims=0)

    def _crossed(self, cross: CrossEncoder, fields: list[_Codes]) -> _Codes:
        first, last = self._crossed(cross.prefix, fields[:-1]) if cross.prefix else fields[0], fields[-1]
        keys = self._op("Add", self._op("Mul", first.codes, 1 << 32), last.codes)
        codes = self.graph.look_up(keys, cross.keys, np.arange(1, cross.size), 0)
        return _Codes(codes, first.multipliers or last.multipliers)

    def _encode(self, field: Field, encoder: Encoder, lookups: Lookups, rows: Tensor | None) -> _Codes:
        op = self._op

        def served(tensor: Tensor) -> Tensor:
            return op("Gather", tensor, rows) if rows else tensor

        if bringing := _up_to(field.column, lookups):
            positions = served(self._positions(bringing))
            by_row = _padded(encoder.encode(self._cells(field.column, bringing)))
            return _Codes(*(op("Gather", table, positions) for table in by_row))
        if isinstance(encoder, ListEncoder):
            ids, multipliers = map(served, self._list(field.column, encoder.separator))
            return _Codes(op("Max", self._known(ids, encoder.vocabulary), 0), multipliers)
        texts = op("Unsqueeze", served(self._text(field.column)), [1])
        if isinstance(encoder, Bins):
            # NaN is at or above no edge.
            numbers = self.graph.numbers(texts, self._settings.main_log.decimal)
            above = op("Cast", op("GreaterOrEqual", numbers, [-np.inf, *encoder.edges]), to=TensorProto.INT64)
            return _Codes(op("ReduceSum", above, [1]))
        spellings = op("Concat", texts, op("Unsqueeze", served(self._id(field.column)), [1]), axis=1)
        found = self._known(spellings, encoder)
        exact, by_id = (op("Gather", found, [position], axis=1) for position in (0, 1))
        return _Codes(op("Where", op("Less", exact, 0), op("Max", by_id, 0), exact))

    def _known(self, texts: Tensor, vocabulary: Vocabulary) -> Tensor:
        """-1 for a text that has no code."""
        codes = dict(vocabulary.spellings())
        return self.graph.look_up(texts, list(codes), list(codes.values()), -1)

    def _read_text(self, column: str) -> Tensor:
        graph, log = self.graph, self._settings.main_log
        if column != "user_id":
            return graph.trimmed(graph.input(self._headers.get(column, column), 1))
        nobody = ["", *sorted(placeholder_ids(log.placeholder_users))]
        return reduce(
            lambda later, ids: graph.op("Where", graph.is_in(ids, nobody), later, ids),
            map(self._id, reversed(log.stored_columns("user"))),
            graph.text(""),
        )

    def _read_id(self, column: str) -> Tensor:
        return self._text(column) if column == "user_id" else self.graph.canonical(self._text(column))

    def _read_list(self, column: str, separator: str | None) -> tuple[Tensor, Tensor]:
        given = self.graph.input(self._headers.get(column, column), 1 if separator else 2)
        return self.graph.list_values(self._op("StringSplit", given, delimiter=separator) if separator else given)

    def _find_positions(self, lookups: Lookups) -> Tensor:
        """Each row's in the last of these tables. A key that is not there gets the one after its end."""
        on, keys = lookups[-1].on, canonical_ids(self._data.tables[lookups[-1]].keys).to_pylist()
        earlier = _up_to(on, lookups[:-1])
        ids = self._looked_up(on, earlier, canonical=True) if earlier else self._id(on)
        return self.graph.look_up(ids, keys, np.arange(len(keys)), len(keys))

    def _looked_up(self, column: str, lookups: Lookups, canonical: bool) -> Tensor:
        texts = self._cells(column, lookups).cast(pa.string()).fill_null("")
        return self._op("Gather", (canonical_ids(texts) if canonical else texts).to_pylist(), self._positions(lookups))

    def _cells(self, column: str, lookups: Lookups) -> pa.Array:
        cells = self._data.tables[lookups[-1]].columns[column].combine_chunks()
        return pa.concat_arrays([cells, pa.nulls(1, cells.type)])


def _up_to(column: str, lookups: Lookups) -> Lookups:
    """Those up to the one that brings the column, or none."""
    return next((lookups[: end + 1] for end, lookup in enumerate(lookups) if column in lookup.columns), ())


def _padded(codes: Any) -> list[Any]:
    """Each row's codes, and for a list their multipliers, as rectangles."""
    if not isinstance(codes, csr_array):
        return [codes.astype(np.int64)[:, None]]
    lengths = np.diff(codes.indptr)
    filled = np.arange(lengths.max()) < lengths[:, None]
    padded, multipliers = np.zeros(filled.shape, np.int64), np.zeros(filled.shape)
    padded[filled], multipliers[filled] = codes.indices, codes.data
    return [padded, multipliers]
