"""A kind of artifact, declared once beside the step that builds it."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from datetime import date
from typing import TYPE_CHECKING, Any, Generic, Literal, Protocol, TypeVar

from pydantic import BaseModel

from installcast.lake.lake import Lake
from installcast.lake.manifest import Manifest, Output, Step
from installcast.schema.days import day_key, parse_day
from installcast.schema.errors import InputError

if TYPE_CHECKING:
    from installcast.lake.engine import DuckDB, Engine


class Runtime(Protocol):
    """What a build may use of a `Project`. It has no settings, so a build knows only those in its parameters."""

    @property
    def lake(self) -> Lake: ...

    @property
    def shards(self) -> int: ...

    def spark(self) -> Any: ...

    def engine(self) -> AbstractContextManager["Engine"]: ...

    def duckdb(self) -> AbstractContextManager["DuckDB"]: ...

    def error(self, key: str, cause: str) -> InputError: ...


# That of the step which this thread is building, for a fit that may run elsewhere.
BUILDING: ContextVar[Runtime | None] = ContextVar("building", default=None)


class Params(BaseModel, frozen=True):
    """All that a step knows of the settings. With the digests of its inputs, these are its fingerprint."""


class NoResult(BaseModel, frozen=True):
    """For a step that only writes files."""


P = TypeVar("P", bound=BaseModel)
R = TypeVar("R", bound=BaseModel)


@dataclass(frozen=True)
class Kind(Generic[P, R]):
    name: str  # the first part of its manifests' path
    params_type: type[P]
    result_type: type[R]  # stored results must stay readable, so a new field needs a default
    tables: tuple[str, ...] | None  # the names of its files; None where they depend on the data or the settings
    # After `retention_days` a manifest is closed and never built again, and its files are removed or kept.
    retention: Literal["remove", "keep_files", "forever"] = "remove"
    key: Literal["day", "hour", "version", "name"] = "day"  # an hour and a model's version start with their day
    version: int = 1  # raise it when the same inputs and parameters would now give another result
    added: tuple[str, ...] = ()  # parameters that earlier releases did not store, and whose absence is not staleness

    def path(self, *scope: str) -> str:
        """Where the manifests of one log, recipe or the like are: the `kind` that `Lake` takes."""
        return "/".join((self.name, *scope))

    def holds(self, stored: Manifest | Step) -> bool:
        return stored.kind.partition("/")[0] == self.name

    def scope(self, stored: Manifest | Step) -> str:
        return stored.kind.partition("/")[2]

    def day(self, key: str) -> date | None:
        if self.key == "name":
            return None
        return parse_day(key.rsplit("-", 2)[0] if self.key == "version" else key.partition("T")[0])

    def result(self, manifest: Manifest) -> R:
        assert self.holds(manifest), f"{manifest.name} is not of {self.name}"
        return manifest.result(self.result_type)

    def params(self, stored: Manifest | Step) -> P:
        assert self.holds(stored), f"{stored.kind} is not of {self.name}"
        return self.params_type.model_validate(stored.settings)

    def step(
        self,
        runtime: Runtime,
        scope: Iterable[str],
        key: str | date,
        params: P,
        inputs: Iterable[Manifest | None],
        build: Callable[[Runtime, P, Output], R],
        *,
        shared: bool = False,
    ) -> Step:
        """Making a step builds nothing: `Lake.ensure` does."""

        def build_and_record(output: Output) -> None:
            BUILDING.set(runtime)
            output.facts = build(runtime, params, output).model_dump(mode="json")
            assert self.tables is None or output.files.keys() <= set(self.tables), f"{self.name} has other tables"

        return Step(
            self.path(*scope),
            day_key(key) if isinstance(key, date) else key,
            lambda output: copy_context().run(build_and_record, output),
            [manifest for manifest in inputs if manifest],
            params.model_dump(),
            self.version,
            self.added,
            shared,
        )
