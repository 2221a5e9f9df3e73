"""Removing what is past the retention period, what nothing refers to, and what killed runs left behind.

Manifests stay, with their digests, so nothing that was built on a cleaned day becomes stale. They are amended before
their files go, so a clean that is killed leaves only files that the next one removes.
"""

import math
import re
import shutil
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any

from installcast.features.topics import TOPICS
from installcast.ingest import FILES
from installcast.lake import ADMITTED, EVENTS, Lake, Manifest, Project
from installcast.lake.storage import DAMAGED, EXECUTORS_FILE, SCRATCH_FOLDERS
from installcast.model import load_bundle
from installcast.planner import recipes
from installcast.planner.kinds import KINDS, kind_of
from installcast.registry import Release, ReleaseLog
from installcast.registry.updates import served_update
from installcast.release.records import GATES
from installcast.schema.days import SECONDS_PER_DAY, UNDATED, parse_day, shift
from installcast.schema.score_log import SCORE_LOG, is_before

# Later kinds first, so that no step is left open above an input that has been closed.
_EXPIRING = [kind for kind in reversed(KINDS.values()) if kind.retention != "forever"]
# A workspace may share its folder with the user's own `data`, so only our own names are touched.
_OUR_FILE = re.compile(
    rf"data/({'|'.join(kind.name for kind in _EXPIRING)})/.+/[0-9a-f]{{20}}(-\d+)?/.+|{EXECUTORS_FILE.pattern}"
)
# Anything younger may belong to a run that has not committed yet.
_GRACE_SECONDS = SECONDS_PER_DAY


@dataclass(frozen=True)
class _Retention:
    lake: Lake
    first_day: date  # the oldest that is kept
    first_copies: Mapping[str, date]  # by table: the day of the copy that was in force on the first day
    bundles: frozenset[str]  # folders that serving or a rollback needs
    snapshots: frozenset[str]  # names of the manifests that those models read

    def apply(self, manifest: Manifest) -> Manifest:
        kind = kind_of(manifest.kind)
        source = kind.scope(manifest)
        first = self.first_copies.get("ads" if kind is TOPICS else source, self.first_day)
        if kind is FILES:
            # Never closed, since the same name may come again with new days.
            kept = {part: keys for part, keys in manifest.files.items() if not self._gathered(source, part, first)}
            return manifest.model_copy(update={"files": kept})
        if not UNDATED < (kind.day(manifest.key) or UNDATED) < first:
            return manifest
        serves = manifest.name in self.snapshots or any(_folder(key) in self.bundles for key in _keys([manifest]))
        files = manifest.files if serves or kind.retention == "keep_files" else {}
        return manifest.model_copy(update={"cleaned": True, "files": files})

    def _gathered(self, source: str, part: str, first: date) -> bool:
        """Whether a file's part is of an expired day whose partition has been made."""
        stream, _, key = part.partition("/")
        kind = EVENTS.path(source if stream == "quarantine" else stream)
        return UNDATED < parse_day(key) < first and self.lake.manifest(kind, key) is not None


def clean(project: Project, dry_run: bool = False) -> dict[str, Any]:
    lake, days = project.lake, retention_days(project)
    stored = lake.storage.listing("data")  # before the manifests are read, so that no new file looks like an orphan
    retention = _retention(project, days)
    before = [manifest for kind, key in lake.names() if (manifest := lake.manifest(kind, key))]
    expiring = [manifest for kind in _EXPIRING for manifest in before if kind.holds(manifest)]
    changed = {manifest.name: after for manifest in expiring if (after := retention.apply(manifest)) != manifest}

    after_all = [changed.get(manifest.name, manifest) for manifest in before]
    needed, bundles = _keys(after_all), _bundles(_releases(project)) | _promotable(after_all)
    unused = [key for key in stored if _OUR_FILE.fullmatch(key) and key not in needed and _folder(key) not in bundles]
    oldest, held = time.time() - _GRACE_SECONDS, _keys(before)
    expired = [key for key in unused if key in held]
    # A day's events may have been served some days before they arrived.
    first_served = shift(retention.first_day, -1 - project.settings.attribution.max_delay_days)
    scores = {key: found for key, found in lake.storage.listing(SCORE_LOG).items() if is_before(key, first_served)}
    stored, expired = stored | scores, [*expired, *scores]
    orphaned = [key for key in unused if key not in held and stored[key][1] < oldest]
    set_aside = lake.storage.listing(f"{DAMAGED}/data")
    stored |= set_aside
    orphaned += [key for key, (_, moved) in set_aside.items() if moved < time.time() - days * SECONDS_PER_DAY]
    scratch = _leftover_scratch(project.folder, oldest)
    if not dry_run:
        _remove(lake, orphaned, scratch)  # first, since on a full disk this makes room for the amended manifests
        for manifest in changed.values():
            lake.amend(manifest.kind, manifest.key, retention.apply)
        _remove(lake, expired, ())
    return {
        "dry_run": dry_run,
        "retention_days": days,
        "first_day": retention.first_day.isoformat() if retention.first_day > UNDATED else None,
        "expired": _total([stored[key][0] for key in expired]),
        "orphaned": _total([stored[key][0] for key in orphaned]),
        "scratch": _total([size for sizes in scratch.values() for size in sizes]),
    }


def retention_days(project: Project) -> int:
    """The setting, or as many days as a daily run reads if that is more."""
    needs = [project.settings.retention_days]
    for settings in (recipe.settings for recipe in recipes(project)):
        rules, synthesized = settings.attribution, settings.synthesized
        windows = (settings.training, synthesized, settings.experiments)
        joined = math.ceil(max(rules.click_window_days, rules.conversion_window_days))
        longest = max(*(each.window_days for each in windows), settings.quality.history_days, joined)
        needs.append(longest + rules.max_delay_days + synthesized.lag_days + 1)
    return max(needs)


def _retention(project: Project, days: int) -> _Retention:
    lake, settings = project.lake, project.settings
    # Counted from the newest good day, so that neither a pause in the logs nor a row from the future empties the lake.
    newest = lake.newest_holding(ADMITTED.path(settings.main_name), "events", datetime.now(UTC).date())
    first = shift(newest.day, 1 - days) if newest and (newest.day - UNDATED).days > days else UNDATED
    copies = {name: lake.newest_holding(ADMITTED.path(name), "events", first) for name in settings.tables.named}
    releases = _releases(project)
    models = (model for release in releases for model in load_bundle(lake, release.bundle).models.values())
    read = (lookup.manifest(lake, first) for lookup in {lookup for model in models for lookup in model.lookups})
    updates = (served_update(lake, state) for state in ReleaseLog(lake).states().values())
    return _Retention(
        lake,
        first,
        first_copies={name: copy.day for name, copy in copies.items() if copy},
        bundles=_bundles(releases) | {update.corrections for update in updates if update},
        snapshots=frozenset(manifest.name for manifest in read if manifest),
    )


def _releases(project: Project) -> list[Release]:
    return [
        release
        for state in ReleaseLog(project.lake).states().values()
        for release in (state.champion, *state.previous, *(each.release for each in state.challengers.values()))
        if release
    ]


def _promotable(manifests: Iterable[Manifest]) -> frozenset[str]:
    """The bundles of the retained versions, any of which a person may still promote."""
    return _bundles(GATES.result(each).release for each in manifests if GATES.holds(each) and not each.cleaned)


def _bundles(releases: Iterable[Release]) -> frozenset[str]:
    return frozenset(folder for release in releases for folder in (release.bundle, release.evaluated))


def _leftover_scratch(workspace: Path, oldest: float) -> dict[Path, list[int]]:
    """The scratch folders in which nothing has been written since `oldest`, with the sizes of their files."""
    leftovers = {}
    for folder in workspace.glob(SCRATCH_FOLDERS):
        with suppress(FileNotFoundError):  # its run is alive, and has just finished with it
            found = {path: path.lstat() for path in (folder, *folder.rglob("*"))}
            if max(status.st_mtime for status in found.values()) < oldest:
                leftovers[folder] = [status.st_size for path, status in found.items() if path.is_file()]
    return leftovers


def _remove(lake: Lake, keys: Iterable[str], scratch: Iterable[Path]) -> None:
    for folder in scratch:
        shutil.rmtree(folder, ignore_errors=True)
    for key in keys:
        lake.storage.delete(key)
        with suppress(OSError):  # the folder goes with its last file
            (lake.storage.folder / key).parent.rmdir()


def _keys(manifests: Iterable[Manifest]) -> set[str]:
    return {key for manifest in manifests for keys in manifest.files.values() for key in keys}


def _folder(key: str) -> str:
    return key.rpartition("/")[0]


def _total(sizes: list[int]) -> dict[str, int]:
    return {"files": len(sizes), "bytes": sum(sizes)}
