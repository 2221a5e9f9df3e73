"""Taking out of service the models that are no longer trained."""

from datetime import date

from installcast.lake import Project
from installcast.planner import recipes
from installcast.planner.models import ready_day, trained_verticals
from installcast.registry import ReleaseLog
from installcast.release.retirement import follow_shares, retire_untrained
from installcast.tasks.train import ensure_examples


def retire(project: Project, day: date | None = None) -> None:
    """Visits every vertical in the release log, since one that has shrunk or vanished gets no candidate."""
    day = ready_day(project, day)
    trained = {each.recipe: trained_verticals(each, ensure_examples(each, day)) for each in recipes(project)}
    for vertical in ReleaseLog(project.lake).states():
        follow_shares(project, vertical)
        retire_untrained(project, vertical, day, trained)
