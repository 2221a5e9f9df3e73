"""The step that puts a candidate through the gates and, if it is accepted, refits it into a release."""

import logging
import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TypedDict

import numpy as np

from installcast.datasets import Examples, load_examples
from installcast.lake import Manifest, Output, Project, Runtime, Step
from installcast.model import Bundle, Model, is_intact, load_bundle, save_bundle
from installcast.model.candidate import CANDIDATES
from installcast.model.parts import AVERAGED_ROWS, with_averages
from installcast.registry import Origin, Release, ReleaseLog
from installcast.release.acceptance import (
    ChampionModel,
    GatedModel,
    combined_results,
    explain,
    gate_model,
    moved_days,
    worst,
)
from installcast.release.alerts import accepted_days, alerts_through, shift_start
from installcast.release.counts import with_counts
from installcast.release.n1_gate import check_sequential
from installcast.release.records import (
    GATES,
    MONITORING,
    GateOutcome,
    GateResult,
    GatesParams,
    Lineage,
    ModelRecord,
    TargetChange,
    model_record,
    version_of,
)
from installcast.release.refits import at_new_level, check_refit
from installcast.release.retirement import global_tasks
from installcast.release.scoring import label_sample, production_columns, rows_for
from installcast.release.targets import target_change, target_of
from installcast.schema.errors import DamagedError
from installcast.schema.roles import GLOBAL, Task
from installcast.schema.split import Split
from installcast.serving import n1_params
from installcast.training import evaluate
from installcast.training.refit import examples_of, recipe_of, refitted_model
from installcast.training.resplit import resplit_model

logger = logging.getLogger(__name__)

_REPRODUCTION_TOLERANCE = 1e-9


def gates_step(project: Project, candidate: Manifest) -> Step:
    """Its build reads the candidate's refits and resplits. They follow from the candidate, and so are no input."""
    settings, trained = project.settings, CANDIDATES.result(candidate)
    vertical, alerts = CANDIDATES.params(candidate).vertical, alerts_through(project, candidate.day)
    monitored = project.lake.manifest(MONITORING.path(), candidate.day)
    launched = MONITORING.result(monitored).new_campaigns if monitored else []
    params = GatesParams(
        gates=settings.release.gates,
        serving=n1_params(settings),
        intact=is_intact(project.lake, trained.bundle),
        production=production_columns(settings),
        targets={task: target_of(settings, task) for task in settings.tasks},
        shifts={task: since for task in trained.tasks if (since := shift_start(alerts, vertical, task))},
        accepted_days={task: days for task in trained.tasks if (days := accepted_days(alerts, vertical, task))},
        new_campaigns=[result for result in launched if result.task in trained.tasks],
        **_comparison(project, candidate),
    )
    version = version_of(candidate)
    # What has been released is described by its record, which later settings must not rewrite.
    stored = project.lake.manifest(GATES.path(), version)
    if not (stored and ReleaseLog(project.lake).state(vertical).has_released(version)):
        return GATES.step(project, [], version, params, [candidate], partial(_build, candidate))
    first_unstored = params.model_dump(include={"production", "targets"})
    serving = {"serving": params.serving.model_dump() | stored.settings["serving"]}
    params = GatesParams.model_validate(first_unstored | stored.settings | serving)
    step = GATES.step(project, [], version, params, [candidate], partial(_build, candidate))
    return replace(step, settings=stored.settings)


class _Comparison(TypedDict, total=False):
    champion: Release | None
    target_changes: dict[Task, TargetChange]
    left_to_global: list[Task]


def _comparison(project: Project, candidate: Manifest) -> _Comparison:
    """With what serves now. If the candidate cannot replace that, the comparison that was made."""
    params, version, log = CANDIDATES.params(candidate), version_of(candidate), ReleaseLog(project.lake)
    champion, trained = log.champions().get(params.vertical), CANDIDATES.result(candidate).tasks
    if champion and (champion.version == version or champion.day > candidate.day):
        record = model_record(project, version)
        if record is None:
            return _Comparison()
        return _Comparison(
            champion=record.compared_with, target_changes=record.target_changes, left_to_global=record.left_to_global
        )
    changes = {
        task: TargetChange(bundle=release.bundle, differences=differences)
        for task, release in log.serving(params.vertical).items()
        if task in trained and (differences := target_change(project, task, release.origins[task]))
    }
    untrained = champion.origins.keys() - params.crosses.keys() if champion and params.vertical != GLOBAL else set()
    left = sorted(untrained & global_tasks(project)) if untrained else []
    return _Comparison(champion=champion, target_changes=changes, left_to_global=left)


def champion_splits(candidate: Manifest, params: GatesParams) -> dict[Task, Split]:
    """For each task whose gate rows would favour one model or the other, the split on which the two are compared."""
    origins, splits = params.champion.origins if params.champion else {}, {}
    for task in CANDIDATES.result(candidate).tasks:
        if task in origins and task not in (*params.target_changes, *params.left_to_global):
            ours, theirs = _split_of(candidate, task), origins[task].trained_split
            later = theirs.held_out_from and ours.held_out_from and theirs.held_out_from > ours.held_out_from
            if later or (ours.by, ours.seed) != (theirs.by, theirs.seed):
                splits[task] = theirs
    return splits


def _split_of(candidate: Manifest, task: Task) -> Split:
    seed = CANDIDATES.params(candidate).training.split_seed
    return CANDIDATES.result(candidate).tasks[task].split or Split(by="user", seed=seed)


def _load(runtime: Runtime, folder: str) -> Bundle | None:
    try:
        return load_bundle(runtime.lake, folder)
    except DamagedError as error:
        logger.warning("%s", error)
        return None


def _build(candidate: Manifest, runtime: Runtime, params: GatesParams, output: Output) -> ModelRecord:
    trained, training = CANDIDATES.result(candidate), CANDIDATES.params(candidate).training
    vertical, version, champion = CANDIDATES.params(candidate).vertical, version_of(candidate), params.champion
    logger.debug("putting %s through the gates", version)
    bundle = _load(runtime, trained.bundle)
    baselines, serving = _champion_models(runtime, params)
    origins = {task: origin for task, origin in champion.origins.items() if task in baselines} if champion else {}

    results = [] if bundle else [_integrity(None, "a file of the stored model is missing or damaged")]
    gated: dict[Task, GatedModel] = {}
    examples: dict[Task, Examples] = {}
    models = bundle.models if bundle else {}
    for task, model in models.items():
        stored = examples_of(runtime.lake, candidate, task)
        examples[task] = load_examples(runtime.lake, stored, vertical, _split_of(candidate, task))
        results.append(_reproduces(task, model, examples[task], trained.tasks[task].test.log_loss))
        compared = None
        if task in baselines and task not in params.target_changes:
            compared = _champion_model(runtime, candidate, params, task, baselines[task])
        gated[task] = gate_model(runtime, params, training, task, stored, examples[task], model, compared)
    results += [*params.new_campaigns, *combined_results(gated, baselines)]
    sequential, n1 = check_sequential(models, examples, params.serving, params.gates.max_n1_share)
    results += sequential

    accepted_tasks = [task for task, each in gated.items() if each.accepted]
    refitted: dict[Task, Model] = {}
    for task in accepted_tasks if worst(results) != "failed" else ():
        refitted[task] = refitted_model(runtime.lake, candidate, task)
        if since := params.shifts.get(task):
            refitted[task] = at_new_level(refitted[task], examples[task], since, params.gates)
        moved = moved_days(params, task, examples[task])
        results.append(check_refit(gated[task].evaluation, refitted[task], moved, task in params.shifts))
    if "cvr" in refitted:
        refitted["cvr"], counts = with_counts(runtime.lake, candidate, refitted["cvr"])
        results += counts
    refitted = {task: _with_averages(model, examples[task]) for task, model in refitted.items()}
    accepted = bool(accepted_tasks) and worst(results) != "failed"
    folders = dict.fromkeys(("bundle", "evaluated"), trained.bundle)
    if accepted and bundle:
        folders["bundle"] = save_bundle(replace(bundle, models=_merged(serving, refitted)), output)
        if {*baselines, *models} != set(accepted_tasks):
            evaluated = _merged(baselines, {task: models[task] for task in accepted_tasks})
            folders["evaluated"] = save_bundle(replace(bundle, models=evaluated), output, "evaluated")
    # A candidate that was not accepted can only be promoted by force, and then serves whole, as it was trained.
    origins = (origins if accepted else {}) | {
        task: _origin(candidate, params, gated[task]) for task in (accepted_tasks if accepted else gated)
    }
    return ModelRecord(
        version=version,
        vertical=vertical,
        recipe=recipe_of(candidate),
        day=candidate.day,
        outcome=_outcome(results, gated),
        reason=explain(results, gated, baselines) + _explain_targets(runtime, candidate, params, gated, accepted),
        gate_results=results,
        task_results={task: each.summary() for task, each in gated.items()},
        candidate=trained,
        n1=n1,
        lineage=_lineage(candidate),
        compared_with=champion,
        target_changes=params.target_changes,
        left_to_global=params.left_to_global,
        accepted=accepted,
        release=Release(
            vertical=vertical,
            version=version,
            day=candidate.day,
            recipe=recipe_of(candidate),
            provisional=any(origin.provisional for origin in origins.values()),
            n1_share=n1.share if n1 else 1.0,
            origins=origins,
            **folders,
        ),
    )


def _with_averages(model: Model, examples: Examples) -> Model:
    sample = examples.take(slice(AVERAGED_ROWS))
    return with_averages(model, sample.rows, sample.weights)


def _champion_models(runtime: Runtime, params: GatesParams) -> tuple[Mapping[Task, Model], Mapping[Task, Model]]:
    """From before and after the refit. A damaged champion has none, so that it can be replaced."""
    champion = params.champion
    evaluated = _load(runtime, champion.evaluated) if champion else None
    serving = _load(runtime, champion.bundle) if champion else None
    if not (evaluated and serving):
        return {}, {}
    tasks = [task for task in serving.models if task not in params.left_to_global]
    return {task: evaluated.models[task] for task in tasks}, {task: serving.models[task] for task in tasks}


def _champion_model(
    runtime: Runtime, candidate: Manifest, params: GatesParams, task: Task, model: Model
) -> ChampionModel:
    lake, trained = runtime.lake, CANDIDATES.params(candidate)
    origin = params.champion.origins.get(task) if params.champion else None
    expired = origin is not None and (candidate.day - origin.day).days >= trained.training.window_days
    known = ChampionModel(model, expired, origin.label_sample if origin else None)
    split = champion_splits(candidate, params).get(task)
    if split is None:
        return known
    examples = load_examples(lake, examples_of(lake, candidate, task), trained.vertical, split)
    return replace(known, examples=examples, candidate=resplit_model(lake, candidate, task, split))


def _explain_targets(
    runtime: Runtime, candidate: Manifest, params: GatesParams, gated: Mapping[Task, GatedModel], accepted: bool
) -> str:
    """What a promotion would do to bids, which are in proportion to the scores."""
    text = ""
    for task, change in params.target_changes.items():
        text += f". The {task.upper()} target has changed ({change.differences}), so the models were not compared"
        if not (accepted and gated[task].accepted):
            text += ". It has no accepted model of the new target, so those bids would stay as they are"
            continue
        held_out, serving = gated[task].evaluation.held_out, _load(runtime, change.bundle)
        effect = "will follow the new target"
        if serving:
            model, weights = serving.models[task], held_out.examples.weights
            rows = rows_for(runtime, model, task, examples_of(runtime.lake, candidate, task), held_out.examples)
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


def _origin(candidate: Manifest, params: GatesParams, gated: GatedModel) -> Origin:
    return Origin(
        version=version_of(candidate),
        day=candidate.day,
        split_seed=CANDIDATES.params(candidate).training.split_seed,
        split=gated.evaluation.held_out.examples.split,
        label_sample=label_sample(gated.evaluation.held_out.examples),
        auc_floor=gated.evaluation.auc(gated.evaluation.held_out).low,
        provisional=gated.outcome != "passed",
        target=params.targets[gated.evaluation.task],
    )


def _outcome(results: list[GateResult], gated: Mapping[Task, GatedModel]) -> GateOutcome:
    if worst(results) == "failed":
        return "failed"
    return "passed" if any(each.outcome == "passed" for each in gated.values()) else "insufficient"


def _lineage(candidate: Manifest) -> Lineage:
    return Lineage(
        days=sorted({day for each in CANDIDATES.result(candidate).tasks.values() for day in each.days}),
        inputs=candidate.inputs,
        settings=candidate.settings,
        pool_version=CANDIDATES.params(candidate).pool_version,
        fingerprint=candidate.fingerprint,
    )
