"""A vertical's models, one for each task, as a folder of JSON and arrays, with a checksum for each file."""

import hashlib
import io
import json
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pydantic
from pydantic import BaseModel, model_serializer

from installcast.lake import Lake, Output
from installcast.lake.journal import read_document
from installcast.lake.manifest import FORMAT_VERSION
from installcast.model.encoding import Bins, Vocabulary
from installcast.model.fields import Field, Lookup
from installcast.model.list_encoding import Encoder, ListEncoder
from installcast.model.scorer import Model, TrainingMargins
from installcast.model.terms import TERM_KINDS, TableTerm, Term
from installcast.schema.errors import DamagedError, InputError
from installcast.schema.roles import Task

_START = "start_"
_NEXT = ".next"  # names the checksum that a file will have, while it is being overwritten
_INNER_MODELS = ("tables_only", "size")


@dataclass(frozen=True)
class Bundle:
    vertical: str
    pool_version: str | None
    models: Mapping[Task, Model]

    def as_served(self) -> "Bundle":
        return replace(self, models={task: model.as_served() for task, model in self.models.items()})


class _StoredTerm(BaseModel):
    fields: tuple[str, ...]
    step: int
    kind: str = TableTerm.kind

    @model_serializer
    def _without_default_kind(self) -> dict[str, Any]:
        return {name: value for name, value in self if (name, value) != ("kind", TableTerm.kind)}


class _StoredModel(BaseModel):
    fields: tuple[Field, ...]
    lookups: tuple[Lookup, ...]
    intercepts: tuple[float, float]
    terms: tuple[_StoredTerm, ...]
    negative_rate: float
    tables_only: "_StoredModel | None" = pydantic.Field(None, exclude_if=lambda value: value is None)
    size: "_StoredModel | None" = pydantic.Field(None, exclude_if=lambda value: value is None)
    scale: float = pydantic.Field(1.0, exclude_if=lambda value: value == 1)
    averages: dict[str, float] | None = pydantic.Field(None, exclude_if=lambda value: value is None)

    def files(self, stem: str) -> Iterator[str]:
        yield from (f"{stem}.values.json", f"{stem}.npz")
        for name in _INNER_MODELS:
            if inner := getattr(self, name):
                yield from inner.files(f"{stem}.{name}")


class _StoredBundle(BaseModel):
    format: int = FORMAT_VERSION
    vertical: str
    pool_version: str | None
    models: dict[Task, _StoredModel]
    sha256: dict[str, str]


def save_bundle(bundle: Bundle, output: Output, name: str = "bundle") -> str:
    """Write the bundle among a step's files, and return the folder from which `load_bundle` reads it."""
    contents: dict[str, bytes] = {}
    for task, model in bundle.models.items():
        contents |= _pack(model, task)
    stored = _StoredBundle(
        vertical=bundle.vertical,
        pool_version=bundle.pool_version,
        models={
            task: _StoredModel.model_validate(model, from_attributes=True) for task, model in bundle.models.items()
        },
        sha256={file: hashlib.sha256(content).hexdigest() for file, content in contents.items()},
    )
    stored.sha256["models"] = _models_checksum(stored.model_dump_json().encode())
    contents["bundle.json"] = stored.model_dump_json(indent=1).encode()
    for file, content in contents.items():
        output.path(name, f"{name}/{file}").write_bytes(content)
    return f"{output.prefix}/{name}"


def overwrite_bundle(lake: Lake, folder: str, bundle: Bundle) -> None:
    """Give a stored bundle other values and weights of the same shapes. At each step it is whole, though mixed."""
    _, before = _read_verified(lake, folder)
    after = {file: content for task, model in bundle.models.items() for file, content in _pack(model, task).items()}
    stored = json.loads(lake.storage.get(f"{folder}/bundle.json"))

    def allow(contents: Mapping[str, bytes]) -> None:
        checksums = {file: hashlib.sha256(content).hexdigest() for file, content in contents.items()}
        stored["sha256"] = checksums | {"models": stored["sha256"]["models"]}
        lake.storage.replace(f"{folder}/bundle.json", json.dumps(stored, indent=1).encode())

    allow(before | {f"{file}{_NEXT}": content for file, content in after.items()})
    # The values last, since they say which weights are still to be changed.
    for file in sorted(after, key=lambda file: file.endswith(".json")):
        lake.storage.replace(f"{folder}/{file}", after[file])
    allow(after)


def load_bundle(lake: Lake, folder: str, only: Task | None = None) -> Bundle:
    """Raises DamagedError unless every file is as it was written."""
    stored, contents = _read_verified(lake, folder)
    models = {task: _unpack(model, contents, task) for task, model in stored.models.items() if only in (None, task)}
    return Bundle(stored.vertical, stored.pool_version, models)


def verify_bundle(lake: Lake, folder: str) -> None:
    """Raise as `load_bundle` would for damage, without the cost of unpacking."""
    _read_verified(lake, folder)


def is_intact(lake: Lake, folder: str) -> bool:
    try:
        verify_bundle(lake, folder)
    except DamagedError:
        return False
    return True


def _read_verified(lake: Lake, folder: str) -> tuple[_StoredBundle, dict[str, bytes]]:
    stored = read_document(lake.storage, f"{folder}/bundle.json", _StoredBundle)
    if _models_checksum(lake.storage.get(f"{folder}/bundle.json")) != stored.sha256.get("models"):
        raise DamagedError(f"{folder}/bundle.json is damaged: its models differ from their checksum")
    contents = {}
    for file in (file for task, model in stored.models.items() for file in model.files(task)):
        try:
            contents[file] = lake.storage.get(f"{folder}/{file}")
        except FileNotFoundError:
            raise DamagedError(f"{folder}/{file} is missing") from None
        if hashlib.sha256(contents[file]).hexdigest() not in map(stored.sha256.get, (file, f"{file}{_NEXT}")):
            raise DamagedError(f"{folder}/{file} is damaged: its checksum differs from the one in bundle.json")
    return stored, contents


def _models_checksum(bundle_json: bytes) -> str:
    """Intercepts and terms stand in bundle.json itself. Taken from the text, so that a later default cannot move it."""
    return hashlib.sha256(json.dumps(json.loads(bundle_json)["models"], sort_keys=True).encode()).hexdigest()


def _pack(model: Model, stem: str) -> dict[str, bytes]:
    values: dict[str, tuple[str, ...] | tuple[float, ...]] = {}
    arrays: dict[str, Any] = {}
    for position, field in enumerate(model.fields):
        encoder = model.encoders[field.name]
        if isinstance(encoder, Bins):
            values[field.name] = encoder.edges
        else:
            vocabulary = encoder.vocabulary if isinstance(encoder, ListEncoder) else encoder
            values[field.name], arrays[f"codes_{position}"] = vocabulary.values, vocabulary.codes
    for position, term in enumerate(model.terms):
        arrays |= {f"{name}_{position}": array for name, array in term.arrays().items()}
    if model.training_margins:
        arrays |= {"row_keys": model.training_margins.keys, "row_margins": model.training_margins.margins}
    arrays |= {f"{_START}{name}": array for name, array in (model.start or {}).items()}
    contents = {f"{stem}.values.json": json.dumps(values).encode(), f"{stem}.npz": _as_npz(arrays)}
    for name in _INNER_MODELS:
        if inner := getattr(model, name):
            contents |= _pack(inner, f"{stem}.{name}")
    return contents


def _as_npz(arrays: Mapping[str, Any]) -> bytes:
    """Codes shrink to a third. Weights and hashes hardly shrink, and are left as they are."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, array in arrays.items():
            np.save(member := io.BytesIO(), array, allow_pickle=False)
            shrinks = (array.dtype.kind == "i" and name != "row_keys") or name.startswith(_START)
            method = zipfile.ZIP_DEFLATED if shrinks else zipfile.ZIP_STORED
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), member.getbuffer(), method, compresslevel=1)
    return content.getvalue()


class _StartArrays(Mapping[str, Any]):
    """Each is unpacked when it is asked for, which only a later fit does."""

    def __init__(self, archive: Mapping[str, Any]) -> None:
        self._archive = archive
        self._names = {name.removeprefix(_START): name for name in archive if name.startswith(_START)}

    def __getitem__(self, name: str) -> Any:
        return self._archive[self._names[name]]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __reduce__(self) -> tuple[Any, ...]:  # an open archive cannot be copied
        return dict, (dict(self),)


def _unpack(stored: _StoredModel, contents: Mapping[str, bytes], stem: str) -> Model:
    values = json.loads(contents[f"{stem}.values.json"])
    arrays = np.load(io.BytesIO(contents[f"{stem}.npz"]), allow_pickle=False)

    def unpack_encoder(position: int, field: Field) -> Encoder:
        if field.numeric:
            return Bins(tuple(values[field.name]))
        vocabulary = Vocabulary(tuple(values[field.name]), arrays[f"codes_{position}"])
        return ListEncoder(vocabulary, field.separator, field.max_values) if field.max_values else vocabulary

    def unpack_term(position: int, term: _StoredTerm) -> Term:
        if term.kind not in TERM_KINDS:
            raise InputError(f"a model has a {term.kind!r} term, which needs a newer installcast")
        return TERM_KINDS[term.kind].from_arrays(term.fields, term.step, lambda name: arrays[f"{name}_{position}"])

    encoders = {field.name: unpack_encoder(position, field) for position, field in enumerate(stored.fields)}
    terms = tuple(unpack_term(position, term) for position, term in enumerate(stored.terms))
    tables_only, size = (
        _unpack(inner, contents, f"{stem}.{name}") if (inner := getattr(stored, name)) else None
        for name in _INNER_MODELS
    )
    margins = TrainingMargins(arrays["row_keys"], arrays["row_margins"]) if "row_keys" in arrays else None
    start = _StartArrays(arrays)
    model = Model(stored.fields, stored.lookups, encoders, stored.intercepts, terms, stored.negative_rate)
    model = replace(model, averages=stored.averages)
    return replace(
        model, tables_only=tables_only, training_margins=margins, start=start or None, size=size, scale=stored.scale
    )
