"""The stages of `installcast run`, each under a stopwatch."""

from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.pipeline.stopwatch import Stopwatch
from installcast.lake import Project
from installcast.planner import all_synthesis_steps, build, in_parallel
from installcast.planner.models import ready_day
from installcast.release.mlflow_mirror import mirror
from installcast.tasks.analyse import analyse
from installcast.tasks.attribute import attribute
from installcast.tasks.check import review
from installcast.tasks.gate import gate
from installcast.tasks.ingest import ingest_sources
from installcast.tasks.promote import promote
from installcast.tasks.train import plan_training, train


def run_stages(config: Path, release: bool) -> dict[str, Any]:
    """Without `release`, stop at the candidates."""
    project, watch = Project.open(config), Stopwatch()
    with watch.stage("ingest"):
        ingest_sources(project, project.settings.sources)
    with watch.stage("checks"):
        review(project)
    with watch.stage("attribution"):
        attribute(project)
    with watch.stage("features"):
        build(project, all_synthesis_steps(project))
    with watch.stage("examples"):
        jobs = plan_training(project)
    day, verticals = ready_day(project), [job["vertical"] for job in jobs]
    with watch.stage("tuning_and_training"):
        trained = list(in_parallel(project, partial(train, project, day=day), verticals))
    models = {
        vertical: {f"{task}_auc": metrics[task]["auc"] for task in metrics}
        for vertical, metrics in zip(verticals, trained, strict=True)
    }
    if release:
        with watch.stage("gates_refit_and_promotion"):
            list(in_parallel(project, partial(gate, project, day=day), verticals))
            for vertical in verticals:
                models[vertical]["release"] = promote(project, vertical, day)["action"]
            mirror(project)
        with watch.stage("business_metrics"):
            analyse(project)
    return {"stages": watch.stages, "models": models}
