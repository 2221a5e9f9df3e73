"""The step that trains a vertical's models for a day, and stores them with their metrics."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from functools import partial

from installcast.datasets import ModelInputs, load_examples, model_inputs, trainable_verticals
from installcast.lake import Manifest, Output, Project, Step
from installcast.model import Bundle, Cross, load_bundle, save_bundle
from installcast.schema.days import day_key
from installcast.schema.hashing import safe_name
from installcast.schema.roles import Task
from installcast.training.evaluation import evaluate_parts
from installcast.training.two_step import train_model

logger = logging.getLogger(__name__)


def candidate_kind(recipe: str, vertical: str) -> str:
    return f"candidate/{recipe}/{safe_name(vertical)}"


def candidate_step(
    project: Project,
    vertical: str,
    day: date,
    stored: Mapping[Task, Manifest],
    crosses: Mapping[Task, Sequence[Cross]],
    pool_version: str | None,
    global_candidate: Manifest | None = None,
) -> Step:
    """A bundle with a model for each task for which the vertical has enough of the `stored` examples.

    Given `global_candidate`, each model is a correction of that one's.
    """
    inputs = model_inputs(project)
    examples = {task: found for task, found in stored.items() if vertical in trainable_verticals(project, found)}
    chosen = {task: list(crosses.get(task, ())) for task in examples}
    sampled = any(found.facts["verticals"][vertical]["negative_rate"] < 1 for found in examples.values())
    return Step(
        kind=candidate_kind(project.recipe, vertical),
        key=day_key(day),
        build=partial(_build, project, vertical, inputs, examples, chosen, pool_version, global_candidate),
        inputs=[*examples.values(), *filter(None, [global_candidate])],
        settings={
            "vertical": vertical,
            "training": project.settings.training.model_dump(),
            "fields": [field.model_dump() for field in inputs.fields],
            "noisy": sorted(inputs.noisy),
            "own_crosses": inputs.crosses,
            "crosses": chosen,
            "pool_version": pool_version,
        },
        version=2 if sampled else 1,  # version 1 weighted sampled negatives up
    )


def _build(
    project: Project,
    vertical: str,
    inputs: ModelInputs,
    stored: Mapping[Task, Manifest],
    crosses: Mapping[Task, Sequence[Cross]],
    pool_version: str | None,
    global_candidate: Manifest | None,
    output: Output,
) -> None:
    models, tasks = {}, {}
    priors = load_bundle(project.lake, global_candidate.facts["bundle"]).models if global_candidate else {}
    for task, manifest in stored.items():
        examples, counts = load_examples(project, manifest, vertical), manifest.facts["verticals"][vertical]
        if not len(examples.tune):
            continue  # every row fell on days whose outcomes are missing
        logger.info("training %s of %s on %s examples", task.upper(), vertical, f"{len(examples):,}")
        trained = train_model(examples, inputs, crosses[task], project.settings.training, priors.get(task))
        models[task] = replace(trained.model, negative_rate=counts["negative_rate"])
        tasks[task] = {
            **counts,
            "days": manifest.facts["days"],
            "from_global": task in priors,
            "weights": sum(term.size for term in trained.model.terms),
            "crosses": [term.fields for term in trained.model.terms if term.cross],
            "penalties": [penalty.model_dump() for penalty in trained.penalties],
            "trials": [trial.model_dump() for trial in trained.trials],
            **evaluate_parts(trained.model, examples).model_dump(),
        }
    output.facts = {"bundle": save_bundle(Bundle(vertical, pool_version, models), output), "tasks": tasks}
