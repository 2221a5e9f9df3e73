"""Putting one task's model through the gates, and deciding from all tasks' results which models are accepted."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np
from numpy.typing import NDArray

from installcast.config.modelling import Training
from installcast.datasets import GATE, TRAIN, Examples
from installcast.lake import Manifest, Runtime
from installcast.model import Model
from installcast.release.gates import CANDIDATE_GATES, Evaluation, apply_gates
from installcast.release.records import GateOutcome, GateResult, GatesParams, TaskResult
from installcast.release.scoring import (
    MOST_ROWS_SCORED,
    Scored,
    judged_days,
    on_days,
    production_scored,
    renumbered,
    rows_for,
)
from installcast.schema.days import day_key
from installcast.schema.roles import Task


@dataclass(frozen=True)
class ChampionModel:
    """The champion's model for a task, from before its refit."""

    model: Model
    expired: bool  # every day that it learnt from has left the training window
    label_sample: Mapping[int, bool] | None
    # Where it was split otherwise than the candidate: the examples on its split, and the candidate trained on those.
    examples: Examples | None = None
    candidate: Model | None = None


@dataclass(frozen=True)
class GatedModel:
    """One task's model after the gates."""

    evaluation: Evaluation
    results: dict[str, GateResult]  # by gate
    champion_expired: bool = False

    @property
    def outcome(self) -> GateOutcome:
        return worst(self.results.values())

    @property
    def beats_constant(self) -> bool:
        return self.results["constant"].outcome == "passed"

    @property
    def accepted(self) -> bool:
        """It passed, or beats a constant where the champion has no model or an expired one that looks no better."""
        free = self.evaluation.champion is None
        if self.champion_expired:
            free = (self.results["champion"].value or 0) <= self.evaluation.limits.max_loss_increase
        return self.outcome == "passed" or (self.outcome == "insufficient" and free and self.beats_constant)

    def summary(self) -> TaskResult:
        evaluation, examples = self.evaluation, self.evaluation.held_out.examples
        baselines = {"champion": evaluation.champion, "production": evaluation.production}
        baselines["candidate_on_champion_split"] = evaluation.resplit
        return TaskResult(
            outcome=self.outcome,
            days=[day_key(day) for day in np.unique(examples.days).tolist()],
            corrected=not examples.mature.all(),
            metrics={"candidate": evaluation.held_out.metrics()}
            | {name: scored.known().metrics() for name, scored in baselines.items() if scored},
        )


def gate_model(
    runtime: Runtime,
    params: GatesParams,
    training: Training,
    task: Task,
    stored: Manifest,
    examples: Examples,
    model: Model,
    champion: ChampionModel | None,
) -> GatedModel:
    def judged(rows: Examples) -> NDArray[np.bool_]:
        return judged_days(rows, stored, params.gates.days)

    def scored(rows: Examples, scores: NDArray[np.float64]) -> Scored:
        """No model that was trained before a real change can know its level, so each is given it."""
        return Scored(rows, scores).levelled(on_days(rows, moved))

    moved = moved_days(params, task, examples)
    recent = judged(examples)
    held_out = examples.take(recent & (examples.part == GATE))
    learnt = (examples.part == TRAIN) & (recent | (examples.split.by == "time"))
    seen = examples.take(np.flatnonzero(learnt)[:MOST_ROWS_SCORED])
    baseline, resplit, compared = None, None, held_out
    if champion and champion.examples is not None:
        usable = judged(champion.examples) & (champion.examples.part == GATE) & (champion.candidate is not None)
        compared = champion.examples.take(usable)
        resplit = scored(compared, (champion.candidate or model).predict(compared.rows))
    if champion:
        # One from before a shift serves at the old level, and is judged at it.
        origin = params.champion.origins.get(task) if params.champion else None
        outdated = origin is not None and origin.day < params.shifts.get(task, date.min)
        baseline = (Scored if outdated else scored)(
            compared, champion.model.predict(rows_for(runtime, champion.model, task, stored, compared))
        )
    evaluation = Evaluation(
        task,
        model,
        scored(held_out, model.predict(held_out.rows)),
        params.gates,
        training=Scored(seen, model.predict(seen.rows)),
        champion=baseline,
        resplit=resplit,
        renumbered=bool(champion and champion.label_sample and renumbered(examples, champion.label_sample)),
        production=production_scored(params.production.get(task), held_out),
        max_overfit=training.max_overfit,
        earlier=seen if examples.split.by == "time" else None,
        market_moved=bool(on_days(held_out, moved).any()),
    )
    return GatedModel(evaluation, apply_gates(CANDIDATE_GATES, evaluation), bool(champion and champion.expired))


def moved_days(params: GatesParams, task: Task, examples: Examples) -> list[date]:
    """The days since a shift, and those whose alerts were accepted."""
    since, accepted = params.shifts.get(task, date.max), params.accepted_days.get(task, [])
    return [day for day in np.unique(examples.days).tolist() if day >= since or day in accepted]


def worst(results: Collection[GateResult]) -> GateOutcome:
    outcomes = {result.outcome for result in results if result.blocking}
    return "failed" if "failed" in outcomes else "insufficient" if "insufficient" in outcomes else "passed"


def combined_results(gated: Mapping[Task, GatedModel], served: Collection[Task]) -> list[GateResult]:
    """Of all tasks. One that has never had a model, and still has nothing to learn, does not block the others."""
    any_accepted = any(model.accepted for model in gated.values())
    return [
        result.model_copy(update={"blocking": False})
        if any_accepted and task not in served and not model.beats_constant
        else result
        for task, model in gated.items()
        for result in model.results.values()
    ]


def explain(results: Sequence[GateResult], gated: Mapping[Task, GatedModel], served: Collection[Task]) -> str:
    """One line on the gates that failed, or else on what becomes of each task's model."""
    if failed := [result for result in results if result.blocking and result.outcome == "failed"]:
        return "; ".join(result.describe() for result in failed)
    parts = []
    for task, model in gated.items():
        doubt = next((each for each in model.results.values() if each.blocking and each.outcome != "passed"), None)
        if doubt is None:
            parts.append(f"{task.upper()} passed")
        elif model.accepted:
            parts.append(f"{task.upper()} beats a constant, and is provisional ({doubt.reason})")
        else:
            effect = "keeps the champion's model" if task in served else "gets no model"
            parts.append(f"{task.upper()} {effect} ({doubt.gate} gate, {doubt.reason})")
    warnings = (each for model in gated.values() for each in model.results.values() if not each.blocking)
    parts += [f"warning: {each.describe()}" for each in warnings if each.outcome == "failed"]
    return "; ".join(parts) or "no task has examples with known outcomes both to train on and to hold out"
