"""An append-only log of releases. Each entry carries the whole state, so that a reader needs only the last."""

from collections.abc import Callable
from datetime import UTC, date, datetime

from pydantic import BaseModel, Field

from installcast.lake import Journal, Lake
from installcast.lake.manifest import FORMAT_VERSION
from installcast.registry.global_fallback import with_global_fallback
from installcast.schema.roles import DEFAULT_RECIPE, Task
from installcast.schema.split import Split

# Every entry of the log repeats the lists of earlier versions, so they are bounded.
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
        )


class ReleaseEntry(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    format: int = FORMAT_VERSION
    number: int
    time: datetime
    action: str
    vertical: str
    version: str | None
    actor: str
    reason: str
    states: dict[str, VerticalState] = Field(alias="slots")  # by vertical


class ReleaseLog:
    def __init__(self, lake: Lake) -> None:
        self._journal = Journal(lake.storage, "releases", ReleaseEntry)

    def history(self) -> list[ReleaseEntry]:
        return self._journal.entries()

    def latest(self) -> ReleaseEntry | None:
        return self._journal.latest()

    def states(self) -> dict[str, VerticalState]:
        latest = self.latest()
        return latest.states if latest else {}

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
    ) -> ReleaseEntry | None:
        """Record what `decide` makes of the vertical's state, unless that is no change. It may be asked again."""

        def next_entry(latest: ReleaseEntry | None) -> ReleaseEntry | None:
            states = latest.states if latest else {}
            before = states.get(vertical, VerticalState())
            after = decide(before)
            if after == before:
                return None
            return ReleaseEntry(
                number=latest.number + 1 if latest else 1,
                time=datetime.now(UTC),
                action=action,
                vertical=vertical,
                version=version,
                actor=actor,
                reason=reason,
                states=states | {vertical: after},
            )

        return self._journal.append(next_entry)
