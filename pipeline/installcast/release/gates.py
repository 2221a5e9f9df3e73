"""The step that judges a candidate and, if it is accepted, refits it into a release."""

import logging
import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from installcast.datasets import Examples, load_examples
from installcast.lake import Manifest, Output, Project, Step
from installcast.model import Bundle, Model, is_intact, load_bundle, save_bundle
from installcast.registry import Origin, Release, ReleaseLog
from installcast.release.judging import Incumbent, Judgement, excuse_unlearnt, explain, judge, worst
from installcast.release.records import GATES_KIND, Lineage, ModelRecord, model_record, version_of
from installcast.release.refit import examples_of, refit
from installcast.release.sequential import check_sequential
from installcast.schema.errors import DamagedError
from installcast.schema.roles import Task
from installcast.schema.verdicts import Outcome, Verdict
from installcast.training import evaluate

logger = logging.getLogger(__name__)

_REPRODUCTION_TOLERANCE = 1e-9


def pass_gates(project: Project, candidate: Manifest) -> ModelRecord:
    """The candidate's record, made now unless it is fresh."""
    return ModelRecord.model_validate(project.lake.ensure(gates_step(project, candidate)).facts)


def gates_step(project: Project, candidate: Manifest) -> Step:
    champion = _rival(project, candidate)
    return Step(
        kind=GATES_KIND,
        key=version_of(candidate),
        build=partial(_build, project, candidate, champion),
        inputs=[candidate],
        settings={
            "gates": project.settings.release.gates.model_dump(),
            "serving": project.settings.serving.model_dump(include={"top_k", "folded_crosses"}),
            "champion": champion.model_dump(mode="json") if champion else None,
            # So that a verdict on a damaged file ends once the file is restored.
            "intact": is_intact(project.lake, candidate.facts["bundle"]),
        },
    )


def _rival(project: Project, candidate: Manifest) -> Release | None:
    """The champion that the candidate would replace. One that cannot replace it keeps the rival that it had."""
    version = version_of(candidate)
    champion = ReleaseLog(project.lake).champions().get(candidate.settings["vertical"])
    if champion and (champion.version == version or champion.day > candidate.day):
        record = model_record(project, version)
        return record.compared_with if record else None
    return champion


def _load(project: Project, folder: str) -> Bundle | None:
    try:
        return load_bundle(project.lake, folder)
    except DamagedError as error:
        logger.warning("%s", error)
        return None


def _build(project: Project, candidate: Manifest, champion: Release | None, output: Output) -> None:
    vertical, version = candidate.settings["vertical"], version_of(candidate)
    logger.info("putting %s through the gates", version)
    bundle = _load(project, candidate.facts["bundle"])
    rival, serving = _champion_bundles(project, champion)
    origins = dict(champion.origins) if champion and rival else {}

    verdicts = [] if bundle else [_integrity(None, "a file of the stored model is missing or damaged")]
    judgements: dict[Task, Judgement] = {}
    examples: dict[Task, Examples] = {}
    models = bundle.models if bundle else {}
    for task, model in models.items():
        stored = examples_of(project, candidate, task)
        examples[task] = load_examples(project, stored, vertical)
        verdicts.append(_reproduces(task, model, examples[task], candidate.facts["tasks"][task]["test"]["log_loss"]))
        incumbent = Incumbent(rival[task], origins.get(task)) if task in rival else None
        judgements[task] = judge(project, task, stored, examples[task], model, incumbent)
    verdicts += excuse_unlearnt(judgements, list(rival))
    sequential, n1 = check_sequential(project, models, examples)
    verdicts += sequential

    cleared = [task for task, judgement in judgements.items() if judgement.cleared]
    accepted = bool(cleared) and worst(verdicts) != "failed"
    folders = dict.fromkeys(("bundle", "evaluated"), candidate.facts["bundle"])
    if accepted and bundle:
        logger.info("refitting %s on all users", version)
        refitted = {task: refit(project, candidate, task, models[task], examples[task]) for task in cleared}
        folders["bundle"] = save_bundle(replace(bundle, models=_merged(serving, refitted)), output)
        if {*rival, *models} != set(cleared):
            evaluated = _merged(rival, {task: models[task] for task in cleared})
            folders["evaluated"] = save_bundle(replace(bundle, models=evaluated), output, "evaluated")
    # A candidate that was not accepted can only be promoted by force, and then serves whole, as it was trained.
    origins = (origins if accepted else {}) | {
        task: _origin(project, candidate, judgements[task]) for task in (cleared if accepted else judgements)
    }
    record = ModelRecord(
        version=version,
        vertical=vertical,
        recipe=project.recipe,
        day=candidate.day,
        outcome=_outcome(verdicts, judgements),
        reason=explain(verdicts, judgements, list(rival)),
        verdicts=verdicts,
        judged={task: judgement.judged for task, judgement in judgements.items()},
        facts=candidate.facts,
        n1=n1,
        lineage=_lineage(candidate),
        compared_with=champion,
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


def _champion_bundles(project: Project, champion: Release | None) -> tuple[Mapping[Task, Model], Mapping[Task, Model]]:
    """Its models from before and after the refit. A damaged champion has none, so that it can be replaced."""
    evaluated = _load(project, champion.evaluated) if champion else None
    serving = _load(project, champion.bundle) if champion else None
    return (evaluated.models, serving.models) if evaluated and serving else ({}, {})


def _reproduces(task: Task, model: Model, examples: Examples, trained: float | None) -> Verdict:
    """The model as read back gives the log loss that it gave in memory."""
    loaded = evaluate(model, examples.gate)["log_loss"]
    same = not len(examples.gate) or math.isclose(loaded, trained or math.nan, rel_tol=_REPRODUCTION_TOLERANCE)
    return _integrity(task, None if same else f"read back, its log loss is {loaded} and not {trained}")


def _integrity(task: Task | None, fault: str | None) -> Verdict:
    return Verdict(
        gate="integrity",
        task=task,
        outcome="failed" if fault else "passed",
        limit="loads and scores as trained",
        reason=fault or "the stored model loads and reproduces its scores",
    )


def _merged(kept: Mapping[Task, Model], new: Mapping[Task, Model]) -> dict[Task, Model]:
    models = {**kept, **new}
    return {task: models[task] for task in sorted(models)}


def _origin(project: Project, candidate: Manifest, judgement: Judgement) -> Origin:
    return Origin(
        version=version_of(candidate),
        day=candidate.day,
        split_seed=project.settings.training.split_seed,
        auc_floor=judgement.auc_floor,
        provisional=judgement.judged.outcome != "passed",
    )


def _outcome(verdicts: list[Verdict], judgements: Mapping[Task, Judgement]) -> Outcome:
    if worst(verdicts) == "failed":
        return "failed"
    return "passed" if any(each.judged.outcome == "passed" for each in judgements.values()) else "insufficient"


def _lineage(candidate: Manifest) -> Lineage:
    return Lineage(
        days=sorted({day for facts in candidate.facts["tasks"].values() for day in facts["days"]}),
        inputs=candidate.inputs,
        settings=candidate.settings,
        pool_version=candidate.settings["pool_version"],
        fingerprint=candidate.fingerprint,
    )
