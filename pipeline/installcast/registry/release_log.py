"""An append-only log of releases. Each entry carries the whole state, so that a reader needs only the last."""

from collections.abc import Callable
from datetime import UTC, date, datetime

from pydantic import BaseModel

from installcast.lake import Journal, Lake
from installcast.lake.manifest import FORMAT_VERSION
from installcast.schema.roles import DEFAULT_RECIPE, Task


class Origin(BaseModel, frozen=True):
    """The candidate that a task's model comes from, and what a later comparison with it must know."""

    version: str
    day: date
    split_seed: int
    auc_floor: float  # the lower bound of its AUC at the gates
    provisional: bool = False


class Release(BaseModel, frozen=True):
    """A model that may be served."""

    vertical: str
    version: str
    day: date
    recipe: str = DEFAULT_RECIPE
    bundle: str  # the folder of the models refitted on all rows
    evaluated: str  # the folder of the models from before the refit, which never saw the test users
    provisional: bool = False
    n1_share: float = 1.0  # the share of the ads that step 2 must score
    origins: dict[Task, Origin] = {}


class Challenger(BaseModel, frozen=True):
    release: Release
    share: float  # of users; 0 is in shadow


class Slot(BaseModel, frozen=True):
    """What serves one vertical."""

    champion: Release | None = None
    previous: tuple[Release, ...] = ()  # what a rollback returns to, newest first
    challengers: dict[str, Challenger] = {}  # by bucket
    held: bool = False  # after a rollback, nothing is promoted automatically
    withdrawn: tuple[str, ...] = ()  # versions that a person took out of service, which only a person brings back


class ReleaseEntry(BaseModel, frozen=True):
    format: int = FORMAT_VERSION
    number: int
    time: datetime
    action: str
    vertical: str
    version: str | None
    actor: str
    reason: str
    slots: dict[str, Slot]


class ReleaseLog:
    def __init__(self, lake: Lake) -> None:
        self._journal = Journal(lake.storage, "releases", ReleaseEntry)

    def history(self) -> list[ReleaseEntry]:
        return self._journal.entries()

    def latest(self) -> ReleaseEntry | None:
        return self._journal.latest()

    def slots(self) -> dict[str, Slot]:
        latest = self.latest()
        return latest.slots if latest else {}

    def champions(self) -> dict[str, Release]:
        return {vertical: slot.champion for vertical, slot in sorted(self.slots().items()) if slot.champion}

    def change(
        self,
        vertical: str,
        decide: Callable[[Slot], Slot],
        *,
        action: str,
        version: str | None,
        actor: str,
        reason: str,
    ) -> ReleaseEntry | None:
        """Record what `decide` makes of the vertical's slot, unless that is no change. It may be asked again."""

        def next_entry(latest: ReleaseEntry | None) -> ReleaseEntry | None:
            slots = latest.slots if latest else {}
            before = slots.get(vertical, Slot())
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
                slots=slots | {vertical: after},
            )

        return self._journal.append(next_entry)
