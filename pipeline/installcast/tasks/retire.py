"""Taking out of service the models that are no longer trained."""

from datetime import date

from installcast.datasets import ensure_examples, trainable_verticals
from installcast.lake import Project
from installcast.registry import ReleaseLog
from installcast.release.mlflow_mirror import mirror
from installcast.release.retirement import follow_shares, retire_untrained
from installcast.tasks.planner import recipes
from installcast.tasks.train import ready_day


def retire(project: Project, day: date | None = None) -> None:
    """Visits every vertical in the release log, since one that has shrunk or vanished gets no candidate."""
    day = ready_day(project, day)
    trained = {
        recipe.recipe: {
            vertical
            for examples in ensure_examples(recipe, day).values()
            for vertical in trainable_verticals(recipe, examples)
        }
        for recipe in recipes(project)
    }
    for vertical in ReleaseLog(project.lake).states():
        follow_shares(project, vertical)
        retire_untrained(project, vertical, day, trained)
    mirror(project)
