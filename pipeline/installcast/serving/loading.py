"""Loading the bundles and tables to be served. A part that cannot be read leaves the last good one."""

from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime
from functools import partial
from operator import attrgetter

from pydantic import BaseModel

from installcast.config import Settings
from installcast.lake import Lake, Manifest, Project
from installcast.model import Bundle, Lookup, load_bundle, table_lookup
from installcast.registry import Release, ReleaseLog, VerticalState
from installcast.registry.ad_changes import AdChanges, ad_changes
from installcast.registry.updates import served_update
from installcast.schema.days import shift
from installcast.schema.errors import DamagedError, InstallcastError, NotReadyError
from installcast.schema.hashing import fingerprint
from installcast.serving.buckets import CONTROL
from installcast.serving.catalogue import catalogue_lookup
from installcast.serving.feature_tables import FeatureTable, is_of_ads
from installcast.serving.id_index import with_indexed_vocabularies
from installcast.serving.mapped_files import OwnCopies

_OLDER_COPIES_TRIED = 3


@dataclass
class ServingData:
    states: dict[str, VerticalState] = field(default_factory=dict)
    releases: dict[tuple[str, str], Release] = field(default_factory=dict)  # by vertical and bucket
    bundles: dict[str, Bundle] = field(default_factory=dict)  # by folder
    tables: dict[Lookup, FeatureTable] = field(default_factory=dict)
    catalogue: FeatureTable | None = None
    vertical_table: FeatureTable | None = None  # the table that says a row's vertical, where one does
    problems: list[str] = field(default_factory=list)
    erasures: int = 0

    def same_as(self, other: "ServingData") -> bool:
        served = attrgetter("states", "releases", "tables", "erasures")
        return bool(served(self) == served(other))

    def tables_key(self) -> str:
        """The same in each worker that has the same tables."""
        changes = {ad: _key_of(change) for ad, change in self.catalogue.changes.items()} if self.catalogue else {}
        return fingerprint([changes, [_key_of(lookup, table.manifest) for lookup, table in self.tables.items()]])


@dataclass(frozen=True)
class _Reader:
    lake: Lake
    erasures: int  # forgetting users changes stored files under their old names
    keep_tables_only: bool
    copies: OwnCopies | None

    def bundle(self, folder: str) -> Bundle:
        def read() -> Bundle:
            bundle = load_bundle(self.lake, folder).as_served()
            models = {
                task: model if self.keep_tables_only else replace(model, tables_only=None).for_release()
                for task, model in bundle.models.items()
            }
            if self.copies:
                models = {task: with_indexed_vocabularies(model) for task, model in models.items()}
            return replace(bundle, models=models)

        return self.copies.get(["bundle", self.erasures, folder], read) if self.copies else read()

    def table(self, lookup: Lookup, manifest: Manifest | None, changes: AdChanges) -> FeatureTable:
        read = partial(FeatureTable.read, self.lake, lookup, manifest, changes)
        if self.copies is None or is_of_ads(lookup):
            return read()
        return self.copies.get(["table", self.erasures, _key_of(lookup, manifest)], read)


def _key_of(*parts: BaseModel | None) -> list[object]:
    return [part and part.model_dump() for part in parts]


def load_serving_data(
    project: Project,
    day: date | None,
    before: ServingData,
    keep_tables_only: bool = False,
    copies: OwnCopies | None = None,
) -> ServingData:
    """As the workspace stands for requests served on `day`, by default today. What `before` has is not read again.

    With `copies`, it is for a ranker: large vocabularies can then only encode.
    """
    settings, data = project.settings, ServingData(ReleaseLog(project.lake).states(), erasures=project.lake.erasures())
    if data.erasures != before.erasures:  # the tables and models in memory hold users who have been forgotten
        before = ServingData(releases=before.releases)
    reader = _Reader(project.lake, data.erasures, keep_tables_only, copies)
    for vertical, state in data.states.items():
        if state.champion:
            fallbacks = [before.releases.get((vertical, CONTROL)), *state.previous]
            _load_first_intact(reader, data, before, (vertical, CONTROL), [state.champion, *fallbacks])
            if data.releases.get((vertical, CONTROL)) == state.champion:
                _load_update(project, data, before, state)
        for bucket, challenger in state.challengers.items():
            choices = [challenger.release, before.releases.get((vertical, bucket))]
            _load_first_intact(reader, data, before, (vertical, bucket), choices)
    if not any(bucket == CONTROL for _, bucket in data.releases):
        if data.problems:
            raise DamagedError(data.problems[0])
        raise NotReadyError(f"there is no champion yet; `installcast run {settings.file}` trains one")

    # Logs may be dated ahead of this machine's clock.
    day = day or max(datetime.now(UTC).date(), *(shift(release.day, 1) for release in data.releases.values()))
    catalogue, vertical_table = catalogue_lookup(settings), _vertical_lookup(settings)
    needed = [
        lookup for bundle in data.bundles.values() for model in bundle.models.values() for lookup in model.lookups
    ]
    changes = _intact_changes(project, before, data.problems) if catalogue else {}
    for lookup in dict.fromkeys(filter(None, (*needed, catalogue, vertical_table))):
        own = changes if is_of_ads(lookup) else {}
        data.tables[lookup] = _intact_table(reader, lookup, day, own, before.tables.get(lookup), data.problems)
    data.catalogue = data.tables[catalogue] if catalogue else None
    data.vertical_table = data.tables[vertical_table] if vertical_table else None
    return data


def _load_first_intact(
    reader: _Reader, data: ServingData, before: ServingData, place: tuple[str, str], choices: list[Release | None]
) -> None:
    for release in filter(None, choices):
        try:
            known = data.bundles.get(release.bundle) or before.bundles.get(release.bundle)
            data.bundles[release.bundle] = known or reader.bundle(release.bundle)
        except InstallcastError as error:
            data.problems.append(f"cannot serve {release.version}: {error}")
        else:
            data.releases[place] = release
            return


def _load_update(project: Project, data: ServingData, before: ServingData, state: VerticalState) -> None:
    """Serve the corrected champion as a release of its own. Without its update, the champion serves alone."""
    try:
        if update := served_update(project.lake, state):
            champion = update.champion
            corrected = f"{champion.bundle}+{update.corrections}"  # verticals may share their corrections
            known = before.bundles.get(corrected)
            data.bundles[corrected] = known or update.applied_to(project.lake, data.bundles[champion.bundle])
            release = champion.model_copy(update={"version": update.version, "bundle": corrected})
            data.releases[champion.vertical, CONTROL] = release
    except InstallcastError as error:
        data.problems.append(f"cannot serve an hourly update: {error}")


def _intact_changes(project: Project, before: ServingData, problems: list[str]) -> AdChanges:
    """A ranker does not start without them, since it would serve ads that are paused."""
    try:
        return ad_changes(project.lake)
    except DamagedError as error:
        if before.catalogue is None:
            raise
        problems.append(str(error))
        return before.catalogue.changes


def _intact_table(
    reader: _Reader, lookup: Lookup, day: date, changes: AdChanges, before: FeatureTable | None, problems: list[str]
) -> FeatureTable:
    for _ in range(1 + _OLDER_COPIES_TRIED):
        manifest = lookup.manifest(reader.lake, day)
        if before and manifest in (before.manifest, None):
            return before.with_changes(changes)
        try:
            return reader.table(lookup, manifest, changes)
        except DamagedError as error:
            problems.append(str(error))
            if before:
                return before.with_changes(changes)
            day = shift(manifest.day, lookup.lag_days - 1) if manifest else day
    raise DamagedError(problems[-1])


def _vertical_lookup(settings: Settings) -> Lookup | None:
    tables = {} if "vertical" in settings.main_log.columns else settings.tables.named
    name = next((name for name, table in tables.items() if "vertical" in table.columns), None)
    return table_lookup(settings, name, [str(settings.role_column("vertical"))]) if name else None
