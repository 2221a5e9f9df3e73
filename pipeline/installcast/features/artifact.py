"""What a synthesized feature stores: an aggregate of each day, and a snapshot of each window of those."""

from pydantic import BaseModel

from installcast.lake import Kind, Params
from installcast.model import Lookup


class Definition(Params, frozen=True, extra="allow"):
    """A feature's own settings, as `Feature.definition` gives them."""


class AggregateParams(Definition, frozen=True):
    reads: dict[str, list[str]]
    lookups: list[Lookup]


class Aggregate(BaseModel, frozen=True):
    streams: list[str]  # those that had events


class Snapshot(BaseModel, frozen=True):
    rows: int | None = None
    numeric: list[str] = []  # the fields of an SQL feature that turned out to be numbers


AGGREGATES = Kind("aggregates", AggregateParams, Aggregate, None)
SNAPSHOTS = Kind("snapshots", Definition, Snapshot, None)
