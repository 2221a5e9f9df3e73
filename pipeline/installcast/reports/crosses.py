"""The crosses that serve, and the pool for the next training: what each gained, and the values behind it."""

from itertools import groupby

from markupsafe import Markup

from installcast.crosses import Entry, pool_as_of, pool_entries
from installcast.lake import Project
from installcast.registry import ReleaseLog
from installcast.release import model_record
from installcast.release.standing import task_records
from installcast.reports import charts
from installcast.reports.formats import percent
from installcast.reports.view import View
from installcast.schema.days import day_key

# Each chart costs a tenth of a second, and there may be hundreds of verticals.
_MODELS_CHARTED, _CROSSES_CHARTED = 12, 20


def crosses(project: Project) -> View:
    pool = pool_as_of(project)
    entries = pool_entries(project, pool)
    groups = [list(group) for _, group in groupby(entries, lambda entry: (entry.task, entry.vertical))]
    groups.sort(key=lambda group: -len(group))
    content = {
        "pool": pool,
        "distinct": len({entry.fields for entry in entries}),
        "groups": [(group, _gains(group) if place < _MODELS_CHARTED else None) for place, group in enumerate(groups)],
        "methods": project.settings.crosses.methods,
        "serving": [
            (champion, task, origin.candidate.tasks[task].crosses)
            for champion in ReleaseLog(project.lake).champions().values()
            if (record := model_record(project, champion.version))
            for task, origin in task_records(project, record).items()
            if origin
        ],
    }
    return View("crosses", content, day_key(pool.day) if pool else "")


def _gains(entries: list[Entry]) -> Markup | None:
    rows = [
        (" \N{MULTIPLICATION SIGN} ".join(entry.fields), entry.gain, entry.gain_low, entry.gain_high, charts.BLUE)
        for entry in entries
        if entry.gain is not None
    ]
    return charts.intervals(rows[:_CROSSES_CHARTED], percent) if rows else None
