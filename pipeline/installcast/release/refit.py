"""Fitting a candidate's models again on all users, with the penalties that were tuned for them."""

from dataclasses import replace
from functools import partial

from installcast.datasets import Examples, load_examples, model_inputs
from installcast.lake import Manifest, Output, Project, Step
from installcast.model import Model, load_bundle, save_bundle
from installcast.schema.roles import GLOBAL, Task
from installcast.training import Penalty, candidate_kind, refit_model


def refit(project: Project, candidate: Manifest, task: Task, model: Model, examples: Examples) -> Model:
    """The global refit is stored, since each vertical that corrects the global model starts from it."""
    if candidate.settings["vertical"] == GLOBAL:
        return _refitted_global(project, candidate, task)
    if not candidate.facts["tasks"][task]["from_global"]:
        return _refit(project, candidate, task, model, examples)
    shared = _input_of(project, candidate, candidate_kind(project.recipe, GLOBAL))
    return _refit(project, candidate, task, model, examples, _refitted_global(project, shared, task))


def examples_of(project: Project, candidate: Manifest, task: Task) -> Manifest:
    return _input_of(project, candidate, f"examples/{project.recipe}/{task}")


def _input_of(project: Project, candidate: Manifest, kind: str) -> Manifest:
    stored = project.lake.manifest(kind, candidate.day)
    if stored is None or candidate.inputs.get(stored.name) != stored.digest:
        # Not an InstallcastError, so that Airflow tries again, with a candidate from the new inputs.
        raise RuntimeError(f"{kind} of {candidate.key} changed during the run; run again")
    return stored


def _refitted_global(project: Project, candidate: Manifest, task: Task) -> Model:
    build = partial(_build_global, project, candidate, task)
    stored = project.lake.ensure_once(Step(f"refitted/{project.recipe}/{task}", candidate.key, build, [candidate]))
    return load_bundle(project.lake, stored.facts["bundle"]).models[task]


def _build_global(project: Project, candidate: Manifest, task: Task, output: Output) -> None:
    bundle = load_bundle(project.lake, candidate.facts["bundle"])
    examples = load_examples(project, examples_of(project, candidate, task))
    refitted = _refit(project, candidate, task, bundle.models[task], examples)
    output.facts["bundle"] = save_bundle(replace(bundle, models={task: refitted}), output)


def _refit(
    project: Project, candidate: Manifest, task: Task, model: Model, examples: Examples, prior: Model | None = None
) -> Model:
    penalties = [Penalty.model_validate(penalty) for penalty in candidate.facts["tasks"][task]["penalties"]]
    crosses = [tuple(names) for names in candidate.settings["crosses"][task]]
    given = (examples, model_inputs(project), crosses, project.settings.training, penalties)
    refitted = refit_model(*given, prior=prior) if prior else refit_model(*given, start=model)
    return replace(refitted, negative_rate=model.negative_rate)
