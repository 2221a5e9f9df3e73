"""The step that puts a candidate through the gates and, if it is accepted, refits it into a release."""

import logging
import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
from pydantic import BaseModel

from installcast.datasets import Examples, load_examples
from installcast.lake import Manifest, Output, Project, Step
from installcast.model import Bundle, Model, is_intact, load_bundle, save_bundle
from installcast.registry import Origin, Release, ReleaseLog
from installcast.release.acceptance import ChampionModel, GatedModel, combined_results, explain, gate_model, worst
from installcast.release.records import (
    GATES_KIND,
    GateOutcome,
    GateResult,
    Lineage,
    ModelRecord,
    TargetChange,
    model_record,
    version_of,
)
from installcast.release.refit import examples_of, refit
from installcast.release.retirement import global_tasks
from installcast.release.scoring import rows_for
from installcast.release.sequential import check_sequential
from installcast.release.targets import target_change, target_of
from installcast.schema.errors import DamagedError
from installcast.schema.roles import GLOBAL, Task
from installcast.training import evaluate

logger = logging.getLogger(__name__)

_REPRODUCTION_TOLERANCE = 1e-9


class _Comparison(BaseModel, frozen=True):
    """What a candidate would replace. The fields are those of its record."""

    champion: Release | None = None
    target_changes: dict[Task, TargetChange] = {}
    left_to_global: list[Task] = []


def run_gates(project: Project, candidate: Manifest) -> ModelRecord:
    """The candidate's record, made now unless it is fresh."""
    return ModelRecord.model_validate(project.lake.ensure(gates_step(project, candidate)).facts)


def gates_step(project: Project, candidate: Manifest) -> Step:
    comparison = _comparison(project, candidate)
    return Step(
        kind=GATES_KIND,
        key=version_of(candidate),
        build=partial(_build, project, candidate, comparison),
        inputs=[candidate],
        settings={
            "gates": project.settings.release.gates.model_dump(),
            "serving": project.settings.serving.model_dump(include={"top_k", "folded_crosses"}),
            "champion": comparison.champion and comparison.champion.model_dump(mode="json", exclude_none=True),
            **comparison.model_dump(mode="json", exclude={"champion"}, exclude_defaults=True),
            # So that a failure on a damaged file ends once the file is restored.
            "intact": is_intact(project.lake, candidate.facts["bundle"]),
        },
    )


def _comparison(project: Project, candidate: Manifest) -> _Comparison:
    """With what serves now. If the candidate cannot replace that, the comparison that was made."""
    vertical, version = candidate.settings["vertical"], version_of(candidate)
    log = ReleaseLog(project.lake)
    champion, trained = log.champions().get(vertical), candidate.settings["crosses"].keys()
    if champion and (champion.version == version or champion.day > candidate.day):
        record = model_record(project, version)
        if record is None:
            return _Comparison()
        return _Comparison(
            champion=record.compared_with, target_changes=record.target_changes, left_to_global=record.left_to_global
        )
    changes = {
        task: TargetChange(bundle=release.bundle, differences=differences)
        for task, release in log.serving(vertical).items()
        if task in candidate.facts["tasks"] and (differences := target_change(project, task, release.origins[task]))
    }
    untrained = champion.origins.keys() - trained if champion and vertical != GLOBAL else set()
    left = sorted(untrained & global_tasks(project)) if untrained else []
    return _Comparison(champion=champion, target_changes=changes, left_to_global=left)


def _load(project: Project, folder: str) -> Bundle | None:
    try:
        return load_bundle(project.lake, folder)
    except DamagedError as error:
        logger.warning("%s", error)
        return None


def _build(project: Project, candidate: Manifest, comparison: _Comparison, output: Output) -> None:
    vertical, version, champion = candidate.settings["vertical"], version_of(candidate), comparison.champion
    logger.info("putting %s through the gates", version)
    bundle = _load(project, candidate.facts["bundle"])
    baselines, serving = _champion_models(project, comparison)
    origins = {task: origin for task, origin in champion.origins.items() if task in baselines} if champion else {}

    results = [] if bundle else [_integrity(None, "a file of the stored model is missing or damaged")]
    gated: dict[Task, GatedModel] = {}
    examples: dict[Task, Examples] = {}
    models = bundle.models if bundle else {}
    for task, model in models.items():
        stored = examples_of(project, candidate, task)
        examples[task] = load_examples(project, stored, vertical)
        results.append(_reproduces(task, model, examples[task], candidate.facts["tasks"][task]["test"]["log_loss"]))
        compared = ChampionModel(baselines[task], origins.get(task)) if task in baselines else None
        compared = None if task in comparison.target_changes else compared
        gated[task] = gate_model(project, task, stored, examples[task], model, compared)
    results += combined_results(gated, baselines)
    sequential, n1 = check_sequential(project, models, examples)
    results += sequential

    accepted_tasks = [task for task, each in gated.items() if each.accepted]
    accepted = bool(accepted_tasks) and worst(results) != "failed"
    folders = dict.fromkeys(("bundle", "evaluated"), candidate.facts["bundle"])
    if accepted and bundle:
        logger.info("refitting %s on all users", version)
        refitted = {task: refit(project, candidate, task, models[task], examples[task]) for task in accepted_tasks}
        folders["bundle"] = save_bundle(replace(bundle, models=_merged(serving, refitted)), output)
        if {*baselines, *models} != set(accepted_tasks):
            evaluated = _merged(baselines, {task: models[task] for task in accepted_tasks})
            folders["evaluated"] = save_bundle(replace(bundle, models=evaluated), output, "evaluated")
    # A candidate that was not accepted can only be promoted by force, and then serves whole, as it was trained.
    origins = (origins if accepted else {}) | {
        task: _origin(project, candidate, gated[task]) for task in (accepted_tasks if accepted else gated)
    }
    record = ModelRecord(
        version=version,
        vertical=vertical,
        recipe=project.recipe,
        day=candidate.day,
        outcome=_outcome(results, gated),
        reason=explain(results, gated, baselines) + _explain_targets(project, candidate, comparison, gated, accepted),
        gate_results=results,
        task_results={task: each.summary() for task, each in gated.items()},
        facts=candidate.facts,
        n1=n1,
        lineage=_lineage(candidate),
        compared_with=champion,
        target_changes=comparison.target_changes,
        left_to_global=comparison.left_to_global,
        accepted=accepted,
        release=Release(
            vertical=vertical,
            version=version,
            day=candidate.day,
            recipe=project.recipe,
            provisional=any(origin.provisional for origin in origins.values()),
            n1_share=n1["share"] if n1 else 1.0,
            origins=origins,
            **folders,
        ),
    )
    output.facts = record.model_dump(mode="json")


def _champion_models(project: Project, comparison: _Comparison) -> tuple[Mapping[Task, Model], Mapping[Task, Model]]:
    """From before and after the refit. A damaged champion has none, so that it can be replaced."""
    champion = comparison.champion
    evaluated = _load(project, champion.evaluated) if champion else None
    serving = _load(project, champion.bundle) if champion else None
    if not (evaluated and serving):
        return {}, {}
    tasks = [task for task in serving.models if task not in comparison.left_to_global]
    return {task: evaluated.models[task] for task in tasks}, {task: serving.models[task] for task in tasks}


def _explain_targets(
    project: Project, candidate: Manifest, comparison: _Comparison, gated: Mapping[Task, GatedModel], accepted: bool
) -> str:
    """What a promotion would do to bids, which are in proportion to the scores."""
    text = ""
    for task, change in comparison.target_changes.items():
        text += f". The {task.upper()} target has changed ({change.differences}), so the models were not compared"
        if not (accepted and gated[task].accepted):
            text += ". It has no accepted model of the new target, so those bids would stay as they are"
            continue
        held_out, serving = gated[task].evaluation.held_out, _load(project, change.bundle)
        effect = "will follow the new target"
        if serving:
            model, weights = serving.models[task], held_out.examples.weights
            rows = rows_for(project, model, task, examples_of(project, candidate, task), held_out.examples)
            new, old = (np.average(scores, weights=weights) for scores in (held_out.scores, model.predict(rows)))
            effect = f"will be about {new / old:.2g} times what they are (a mean of {new:.3g} against {old:.3g})"
        text += f". If it is promoted, p{task.upper()} and the bids and eCPMs made from it {effect}"
    if text and accepted:
        text += f". It waits for `installcast promote CONFIG {version_of(candidate)} --reason TEXT`"
    return text


def _reproduces(task: Task, model: Model, examples: Examples, trained: float | None) -> GateResult:
    """The model as read back gives the log loss that it gave in memory."""
    loaded = evaluate(model, examples.gate).log_loss or math.nan
    same = not len(examples.gate) or math.isclose(loaded, trained or math.nan, rel_tol=_REPRODUCTION_TOLERANCE)
    return _integrity(task, None if same else f"read back, its log loss is {loaded} and not {trained}")


def _integrity(task: Task | None, fault: str | None) -> GateResult:
    return GateResult(
        gate="integrity",
        task=task,
        outcome="failed" if fault else "passed",
        limit="loads and scores as trained",
        reason=fault or "the stored model loads and reproduces its scores",
    )


def _merged(kept: Mapping[Task, Model], new: Mapping[Task, Model]) -> dict[Task, Model]:
    models = {**kept, **new}
    return {task: models[task] for task in sorted(models)}


def _origin(project: Project, candidate: Manifest, gated: GatedModel) -> Origin:
    return Origin(
        version=version_of(candidate),
        day=candidate.day,
        split_seed=project.settings.training.split_seed,
        auc_floor=gated.evaluation.auc(gated.evaluation.held_out).low,
        provisional=gated.outcome != "passed",
        target=target_of(project.settings, gated.evaluation.task),
    )


def _outcome(results: list[GateResult], gated: Mapping[Task, GatedModel]) -> GateOutcome:
    if worst(results) == "failed":
        return "failed"
    return "passed" if any(each.outcome == "passed" for each in gated.values()) else "insufficient"


def _lineage(candidate: Manifest) -> Lineage:
    return Lineage(
        days=sorted({day for facts in candidate.facts["tasks"].values() for day in facts["days"]}),
        inputs=candidate.inputs,
        settings=candidate.settings,
        pool_version=candidate.settings["pool_version"],
        fingerprint=candidate.fingerprint,
    )
