"""An append-only log of releases. An entry holds its own vertical's state, and points to those of the others."""

from collections.abc import Callable
from datetime import UTC, date, datetime
from functools import lru_cache
from typing import ClassVar

from pydantic import BaseModel, Field

from installcast.lake import Journal, Lake
from installcast.lake.manifest import FORMAT_VERSION
from installcast.registry.global_fallback import with_global_fallback
from installcast.schema.roles import DEFAULT_RECIPE, MAX_VERTICALS, Task
from installcast.schema.split import Split

# A vertical's every entry repeats its lists of earlier versions, so they are bounded.
MAX_EARLIER_VERSIONS = 10
PIPELINE = "installcast"  # the actor of automatic changes

Target = dict[str, str]  # each setting that defines a task's label, in words


class Origin(BaseModel, frozen=True):
    """The candidate that a task's model comes from, and what a later comparison with it must know."""

    version: str
    day: date
    split_seed: int
    auc_floor: float  # the lower bound of its AUC at the gates
    provisional: bool = False
    target: Target | None = None  # the first release did not store it
    split: Split | None = None  # nor this
    # Under a split by row, some rows' labels by their keys. They show whether a later file numbers its rows alike.
    label_sample: dict[int, bool] | None = None

    @property
    def trained_split(self) -> Split:
        return self.split or Split(by="user", seed=self.split_seed)


class Release(BaseModel, frozen=True):
    """A model that may be served."""

    vertical: str
    version: str
    day: date
    recipe: str = DEFAULT_RECIPE
    bundle: str  # the folder of the models refitted on all rows
    evaluated: str  # the folder of the models from before the refit, which never saw the gate rows
    provisional: bool = False
    n1_share: float = 1.0  # the share of the ads that step 2 must score
    origins: dict[Task, Origin] = {}


class Challenger(BaseModel, frozen=True):
    release: Release
    share: float  # of users; 0 is in shadow


class VerticalState(BaseModel, frozen=True):
    """What serves one vertical."""

    champion: Release | None = None
    previous: tuple[Release, ...] = ()  # what a rollback returns to, newest first
    challengers: dict[str, Challenger] = {}  # by bucket
    held: bool = False  # after a rollback, nothing is promoted automatically
    withdrawn: tuple[str, ...] = ()  # versions that a person took out of service, which only a person brings back
    # The scope of the champion's hourly updates, if it takes them. A new champion starts with none.
    updates: str | None = Field(None, exclude_if=lambda value: value is None)
    rejected: tuple[str, ...] = Field((), exclude_if=lambda versions: not versions)  # by a person, or by no answer
    since: datetime | None = Field(None, exclude_if=lambda time: time is None)  # the first release did not store it

    def has_released(self, version: str) -> bool:
        releases = (self.champion, *self.previous, *(each.release for each in self.challengers.values()))
        return any(each and each.version == version for each in releases)

    def is_champion(self, version: str) -> bool:
        return self.champion is not None and self.champion.version == version

    def with_champion(self, release: Release | None) -> "VerticalState":
        version = release.version if release else None
        earlier = (each for each in (self.champion, *self.previous) if each and each.version != version)
        return VerticalState(
            champion=release,
            previous=tuple(earlier)[:MAX_EARLIER_VERSIONS],
            challengers={name: each for name, each in self.challengers.items() if each.release.version != version},
            held=self.held,
            withdrawn=tuple(each for each in self.withdrawn if each != version),
            rejected=tuple(each for each in self.rejected if each != version),
            since=datetime.now(UTC) if release else None,
        )


class ReleaseEntry(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    # An entry with `others` has format 2, so that a reader of format 1 refuses it rather than serve one vertical alone.
    NEWEST_FORMAT: ClassVar[int] = 2

    format: int = FORMAT_VERSION
    number: int
    time: datetime
    action: str
    vertical: str
    version: str | None
    actor: str
    reason: str
    states: dict[str, VerticalState] = Field(alias="slots")  # by vertical
    others: tuple[int, ...] = Field((), exclude_if=lambda numbers: not numbers)  # the entries with the other states
    request: str | None = Field(None, exclude_if=lambda request: request is None)  # the id of the task that asked


class ReleaseLog:
    def __init__(self, lake: Lake) -> None:
        self._journal = Journal(lake.storage, "releases", ReleaseEntry)
        self._entry = lru_cache(maxsize=4 * MAX_VERTICALS)(self._journal.entry)

    def history(self) -> list[ReleaseEntry]:
        """Oldest first, each with the states of all verticals."""
        whole: list[ReleaseEntry] = []
        for entry in self._journal.entries():
            whole.append(entry.model_copy(update={"states": (whole[-1].states if whole else {}) | entry.states}))
        return whole

    def latest(self) -> ReleaseEntry | None:
        """With the states of all verticals."""
        latest = self._journal.latest()
        if latest is None:
            return None
        states = {vertical: entry.states[vertical] for vertical, entry in self._holders(latest).items()}
        return latest.model_copy(update={"states": states})

    def states(self) -> dict[str, VerticalState]:
        latest = self.latest()
        return latest.states if latest else {}

    def has_answered(self, request: str | None) -> bool:
        return request is not None and any(entry.request == request for entry in self._journal.entries())

    def serving_since(self) -> dict[str, datetime]:
        """When each vertical's champion took over."""
        states = {vertical: state for vertical, state in self.states().items() if state.champion}
        times = {vertical: state.since for vertical, state in states.items() if state.since}
        for entry in self._journal.entries() if len(times) < len(states) else ():
            now = states.get(entry.vertical)
            if now is None or now.since:
                continue
            if entry.states[entry.vertical].champion == now.champion:
                times.setdefault(entry.vertical, entry.time)
            else:
                times.pop(entry.vertical, None)
        return times

    def state(self, vertical: str) -> VerticalState:
        return self.states().get(vertical, VerticalState())

    def champions(self) -> dict[str, Release]:
        return {vertical: state.champion for vertical, state in sorted(self.states().items()) if state.champion}

    def serving(self, vertical: str) -> dict[Task, Release]:
        """The champion that answers each of the vertical's tasks."""
        champions = self.champions().items()
        return with_global_fallback(vertical, {name: dict.fromkeys(each.origins, each) for name, each in champions})

    def change(
        self,
        vertical: str,
        decide: Callable[[VerticalState], VerticalState],
        *,
        action: str,
        version: str | None,
        actor: str,
        reason: str,
        request: str | None = None,
    ) -> ReleaseEntry | None:
        """Record what `decide` makes of the vertical's state, unless that is no change. It may be asked again.

        A `request` is recorded exactly once, even if it changes nothing, so that a repeat cannot act on a later state.
        """

        def next_entry(latest: ReleaseEntry | None) -> ReleaseEntry | None:
            if self.has_answered(request):
                return None
            holders = self._holders(latest) if latest else {}
            before = holders.pop(vertical).states[vertical] if vertical in holders else VerticalState()
            after = decide(before)
            if after == before and request is None:
                return None
            return ReleaseEntry(
                format=ReleaseEntry.NEWEST_FORMAT if holders else FORMAT_VERSION,
                number=latest.number + 1 if latest else 1,
                time=datetime.now(UTC),
                action=action,
                vertical=vertical,
                version=version,
                actor=actor,
                reason=reason,
                states={vertical: after},
                others=tuple(sorted({entry.number for entry in holders.values()})),
                request=request,
            )

        return self._journal.append(next_entry)

    def _holders(self, latest: ReleaseEntry) -> dict[str, ReleaseEntry]:
        """The entry that holds each vertical's state. One of format 1 holds them all."""
        return {vertical: entry for entry in (*map(self._entry, latest.others), latest) for vertical in entry.states}
