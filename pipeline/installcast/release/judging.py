"""Putting one task's model through the gates, and what the verdicts of all tasks come to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from installcast.datasets import GATE, TRAIN, Examples
from installcast.lake import Manifest, Project
from installcast.model import Model
from installcast.registry import Origin
from installcast.release.checks import Checks
from installcast.release.evidence import Scored, newest_days, production_scored, rows_for, unseen_by
from installcast.release.records import Judged
from installcast.schema.days import day_key
from installcast.schema.roles import Task
from installcast.schema.verdicts import Outcome, Verdict

_TRAINING_ROWS_SCORED = 200_000


@dataclass(frozen=True)
class Incumbent:
    """The champion's model for a task, from before its refit."""

    model: Model
    origin: Origin | None


@dataclass(frozen=True)
class Judgement:
    verdicts: list[Verdict]
    judged: Judged
    auc_floor: float
    cleared: bool  # it passed, or beats a constant where there is no model to replace


def judge(
    project: Project, task: Task, stored: Manifest, examples: Examples, model: Model, incumbent: Incumbent | None
) -> Judgement:
    limits, training = project.settings.release.gates, project.settings.training
    recent = newest_days(examples, limits.days)
    held_out = examples.take(recent & (examples.part == GATE))
    seen = examples.take(np.flatnonzero(recent & (examples.part == TRAIN))[:_TRAINING_ROWS_SCORED])
    checks = Checks(task, Scored(held_out, model.predict(held_out.rows)), limits)
    verdicts = [
        checks.constant(),
        checks.overfit(Scored(seen, model.predict(seen.rows)), training.max_overfit),
        checks.bias(),
        checks.slices(model),
    ]
    rivals = {}
    if incumbent:
        scores = incumbent.model.predict(rows_for(project, incumbent.model, task, stored, held_out))
        fair = unseen_by(incumbent.origin, held_out, training.split_seed)
        rivals["champion"] = Scored(held_out, np.where(fair, scores, np.nan))
        verdicts.append(checks.against("champion", rivals["champion"].scores))
    if production := production_scored(project, task, held_out):
        rivals["production"] = production
        verdict = checks.against("production", production.scores)
        verdicts.append(verdict.model_copy(update={"binding": limits.production == "block"}))

    outcome = worst(verdicts)
    judged = Judged(
        outcome=outcome,
        days=[day_key(day) for day in np.unique(held_out.days).tolist()],
        corrected=not held_out.mature.all(),
        figures={"candidate": checks.scored.figures()}
        | {name: rival.known().figures() for name, rival in rivals.items()},
    )
    provisional = outcome == "insufficient" and incumbent is None and verdicts[0].outcome == "passed"
    return Judgement(verdicts, judged, checks.auc().low, outcome == "passed" or provisional)


def worst(verdicts: Sequence[Verdict]) -> Outcome:
    outcomes = {verdict.outcome for verdict in verdicts if verdict.binding}
    return "failed" if "failed" in outcomes else "insufficient" if "insufficient" in outcomes else "passed"


def excuse_unlearnt(judgements: Mapping[Task, Judgement], served: Sequence[Task]) -> list[Verdict]:
    """All verdicts. A task that has never had a model, and still has nothing to learn, does not hold up the other."""
    excusable = any(judgement.cleared for judgement in judgements.values())
    return [
        verdict.model_copy(update={"binding": False})
        if excusable and task not in served and judgement.verdicts[0].outcome != "passed"
        else verdict
        for task, judgement in judgements.items()
        for verdict in judgement.verdicts
    ]


def explain(verdicts: Sequence[Verdict], judgements: Mapping[Task, Judgement], served: Sequence[Task]) -> str:
    """One line on the gates that failed, or else on what becomes of each task's model."""
    if failed := [verdict for verdict in verdicts if verdict.binding and verdict.outcome == "failed"]:
        return "; ".join(describe(verdict) for verdict in failed)
    parts = []
    for task, judgement in judgements.items():
        doubt = next((each for each in judgement.verdicts if each.binding and each.outcome != "passed"), None)
        if doubt is None:
            parts.append(f"{task.upper()} passed")
        elif judgement.cleared:
            parts.append(f"{task.upper()} beats a constant, and is provisional ({doubt.reason})")
        else:
            fate = "keeps the champion's model" if task in served else "gets no model"
            parts.append(f"{task.upper()} {fate} ({doubt.gate} gate, {doubt.reason})")
    parts += [
        f"warning: {describe(each)}" for each in verdicts if each.gate == "production" and each.outcome == "failed"
    ]
    return "; ".join(parts) or "no task has examples with known outcomes"


def describe(verdict: Verdict) -> str:
    subject = f"{verdict.task.upper()} {verdict.gate}" if verdict.task else verdict.gate
    return f"{subject}: {verdict.reason} (limit: {verdict.limit})"
