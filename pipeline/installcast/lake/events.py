"""The kinds that hold a stream's events for a day of arrival. They stand here because every layer above reads them."""

from datetime import datetime

from pydantic import BaseModel, Field

from installcast.lake.kind import Kind, Params


class Arrivals(BaseModel, frozen=True):
    rows: int = 0
    first_time: datetime | None = None  # when the earliest of them happened


class EventsParams(Params, frozen=True):
    files: list[str]
    faults: list[str]
    memory_days: int  # how long an id is remembered


class Events(Arrivals, frozen=True):
    read: int = 0  # rows, duplicates and quarantined together
    duplicates: int = 0
    quarantined: int = 0
    other_kinds: int = 0  # rows that `where` left out
    before_parent: int = 0
    columns: dict[str, str] = {}  # headers, by stored name
    lists: list[str] = Field(default=[], exclude_if=lambda lists: not lists)  # stored names of Parquet or JSON lists
    faults: list[str] = []
    capped: dict[str, int] = {}  # the rows of each file that has just as many as a provider's report can
    first_bad_row: str | None = None


class ScoreLogJoin(Params, frozen=True):
    files: str  # the fingerprint of their names
    request_id: str  # the main log's columns, by stored name
    ad: str | None
    filled: dict[str, str]  # its own columns, each with the served one that fills its gaps


class AdmissionParams(Params, frozen=True):
    reasons: list[str]
    exclusions: list[str]
    files: list[str] | None  # a corrected file may give the same rows under new keys
    headers: dict[str, str] = {}  # of the columns that an exclusion may name
    scores: ScoreLogJoin | None = Field(None, exclude_if=lambda value: value is None)


class Admitted(Arrivals, frozen=True):
    blocked: bool = False
    reasons: list[str] = []
    excluded: int = 0
    columns: dict[str, str] = {}


EVENTS = Kind("events", EventsParams, Events, ("events", "quarantine"))
ADMITTED = Kind("admitted", AdmissionParams, Admitted, ("events",), added=("headers",))
