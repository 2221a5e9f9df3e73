"""The stages of `installcast run`, each under a stopwatch."""

from pathlib import Path
from typing import Any

from installcast.tasks.gate import gate
from installcast.tasks.promote import promote

from benchmarks.pipeline.stopwatch import Stopwatch
from installcast.lake import Project
from installcast.schema.days import parse_day
from installcast.tasks.attribute import attribute
from installcast.tasks.check import review
from installcast.tasks.ingest import ingest
from installcast.tasks.planner import active_features
from installcast.tasks.synthesize import synthesize
from installcast.tasks.train import plan_training, train


def run_stages(config: Path, release: bool) -> dict[str, Any]:
    """Without `release`, stop at the candidates."""
    project, watch, models = Project.open(config), Stopwatch(), {}
    with watch.stage("ingest"):
        for source in project.settings.sources:
            ingest(project, source)
    with watch.stage("checks"):
        review(project)
    with watch.stage("attribution"):
        attribute(project)
    with watch.stage("features"):
        for feature in active_features(project):
            synthesize(project, feature)
    with watch.stage("examples"):
        jobs = plan_training(project)
    for job in jobs:
        arguments = (project, job["vertical"], parse_day(job["day"]))
        with watch.stage("tuning_and_training"):
            figures = train(*arguments)
        models[job["vertical"]] = {f"{task}_auc": figures[task]["auc"] for task in figures}
        if release:
            with watch.stage("gates_refit_and_promotion"):
                gate(*arguments)
                models[job["vertical"]]["release"] = promote(*arguments)["action"]
    return {"stages": watch.stages, "models": models}
