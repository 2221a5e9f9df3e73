"""The stored pool of crosses, and what the user's pins and bans make of it."""

from collections.abc import Iterable, Mapping
from datetime import date

from pydantic import BaseModel, RootModel

from installcast.config import Settings
from installcast.config.crosses import Method
from installcast.datasets import model_inputs
from installcast.lake import Kind, Params, Project
from installcast.model import Cross, Field
from installcast.schema.errors import suggest
from installcast.schema.roles import DEFAULT_RECIPE, GLOBAL, Task
from installcast.schema.split import SplitBy

PINNED, GROWN = "pinned", "grown"


class ValuePair(BaseModel, frozen=True):
    values: tuple[str, ...]
    weight: float  # added to the log odds
    rows: int


class Entry(BaseModel, frozen=True):
    vertical: str
    task: Task
    fields: Cross
    source: str  # the first of `proposed_by`, or `grown` for a triple, or `pinned`
    proposed_by: tuple[str, ...] = ()
    # The share by which held-out log loss fell when the cross entered, with its 95% interval. A pin has none.
    gain: float | None = None
    gain_low: float | None = None
    gain_high: float | None = None
    borrowed: bool = False  # the gain is on this vertical's rows, with weights learnt from all verticals
    strongest: tuple[ValuePair, ...] = ()


class Pool(BaseModel, frozen=True):
    version: str
    day: date
    searched: dict[Task, tuple[str, ...]]  # the verticals that had enough examples
    entries: tuple[Entry, ...]


class SearchParams(Params, frozen=True):
    fields: tuple[Field, ...]
    own_crosses: tuple[Cross, ...]
    top_k: int
    max_rows: int
    pinned: list[Cross]
    banned: list[Cross]
    min_count: int
    min_examples: int
    min_positives: int
    bins: int
    split: SplitBy = "user"  # as in the first release, which did not store it
    split_seed: int


class PoolParams(SearchParams, frozen=True):
    methods: list[Method]


class StoredProposals(RootModel[dict[Task, dict[str, list[Cross]]]], frozen=True):
    """By task and vertical, best first."""


PROPOSALS = Kind("proposals", SearchParams, StoredProposals, (), retention="forever", version=3)
POOLS = Kind("pool", PoolParams, Pool, (), retention="forever", version=3)


def pool_as_of(project: Project, day: date = date.max) -> Pool | None:
    manifest = project.lake.as_of(POOLS.path(), day)
    return POOLS.result(manifest) if manifest else None


def pool_crosses(project: Project, pool: Pool | None, vertical: str, task: Task) -> list[Cross]:
    """The crosses to train with. A vertical that was too small to search takes the global model's."""
    if pool is None or vertical not in pool.searched.get(task, ()):
        vertical = GLOBAL
    return [entry.fields for entry in pool_entries(project, pool) if (entry.vertical, entry.task) == (vertical, task)]


def pool_entries(project: Project, pool: Pool | None) -> list[Entry]:
    """The pool as training sees it: with the pins, and without the bans or fields that the settings no longer have."""
    settings, fields = project.settings, crossable_fields(project)
    pinned, banned = sorted_crosses(settings.crosses.pinned), sorted_crosses(settings.crosses.banned)
    pins = [
        Entry(vertical=vertical, task=task, fields=cross, source=PINNED)
        for task in settings.tasks
        for vertical in (pool and pool.searched.get(task)) or (GLOBAL,)
        for cross in pinned
    ]
    stored = pool.entries if pool and settings.crosses.methods else ()
    found = [entry for entry in stored if entry.task in settings.tasks and entry.fields not in pinned]
    found = [entry for entry in found if not is_banned(entry.fields, banned)]
    usable = (entry for entry in pins + found if _can_cross(entry.fields, fields))
    return sorted(usable, key=lambda entry: (entry.task, entry.vertical != GLOBAL, entry.vertical, -(entry.gain or 1)))


def crossable_fields(project: Project) -> dict[str, Field]:
    """The model's fields, among which pins and bans must be, although a recipe may drop some."""
    settings, fields = project.settings, {field.name: field for field in model_inputs(project).crossable}
    if project.recipe == DEFAULT_RECIPE:
        check_pins_and_bans(settings, fields)
    return fields


def check_pins_and_bans(settings: Settings, fields: Mapping[str, Field]) -> None:
    for key in ("pinned", "banned"):
        for name in (name for cross in getattr(settings.crosses, key) for name in cross if name not in fields):
            raise settings.error(f"crosses.{key}", f"{name!r} is not a field; {suggest(name, list(fields))}")
    for cross in (cross for cross in settings.crosses.pinned if not _can_cross(cross, fields)):
        raise settings.error("crosses.pinned", f"{' x '.join(map(repr, cross))} has more than one list field")


def _can_cross(cross: Cross, fields: Mapping[str, Field]) -> bool:
    return fields.keys() >= set(cross) and sum(fields[name].is_list for name in cross) < 2


def is_banned(cross: Cross, banned: Iterable[Cross]) -> bool:
    """A ban of a pair also covers the triples that hold it."""
    return any(set(each) <= set(cross) for each in banned)


def sorted_crosses(crosses: Iterable[Iterable[str]]) -> tuple[Cross, ...]:
    """Each cross once, with its fields in the order that the pool keeps."""
    return tuple(dict.fromkeys(tuple(sorted(names)) for names in crosses))
