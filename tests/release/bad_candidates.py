"""Candidates that are spoiled on purpose, stored as training would store them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from installcast.datasets import Examples, load_examples, model_inputs
from installcast.lake import Manifest, Output, Project, Step
from installcast.metrics import bias
from installcast.model import Model, load_bundle, save_bundle
from installcast.schema.hashing import safe_name
from installcast.schema.roles import Task
from installcast.training import evaluate, train_model
from installcast.training.refit import examples_of, recipe_of

Spoil = Callable[[Project, Model, Examples], Model]


def shuffled_labels(project: Project, _model: Model, examples: Examples) -> Model:
    order = np.random.default_rng(project.settings.training.split_seed).permutation(len(examples))
    shuffled = replace(examples, labels=examples.labels[order], weights=examples.weights[order])
    return train_model(shuffled, model_inputs(project), [], project.settings.training).model


def doubled_probabilities(_project: Project, model: Model, examples: Examples) -> Model:
    return _with_bias(model, examples, 2)


def overfitted(project: Project, _model: Model, examples: Examples) -> Model:
    """Every value kept, and next to no penalty."""
    training = project.settings.training.model_copy(update={"l2": [0.05], "min_count": 1})
    return train_model(examples, model_inputs(project), [], training).model


def one_slice_broken(_project: Project, model: Model, examples: Examples) -> Model:
    """The value that is nearest to a tenth of the traffic has a quarter of its odds; overall bias stays 1."""
    codes = model.encode(examples.rows)
    _, position, code = min(
        (abs(rows / len(examples) - 0.1), position, code)
        for position, term in enumerate(model.terms)
        if not term.cross
        for code, rows in enumerate(np.bincount(term.codes(codes)).tolist())
        if code
    )
    terms, weights = list(model.terms), model.terms[position].weights.copy()
    weights[code] -= math.log(4)
    terms[position] = replace(terms[position], weights=weights)
    return _with_bias(replace(model, terms=tuple(terms)), examples, 1)


def weakened(_project: Project, model: Model, examples: Examples) -> Model:
    """A third of every weight: still calibrated and better than a constant, but worse than its champion."""
    terms = tuple(replace(term, weights=term.weights / 3) for term in model.terms)
    return _with_bias(replace(model, terms=terms), examples, 1)


def truncated_file(_project: Project, model: Model, _examples: Examples) -> Model:
    return model


GATE_MEANT_FOR: dict[Spoil, str] = {
    shuffled_labels: "constant",
    doubled_probabilities: "bias",
    overfitted: "overfit",
    one_slice_broken: "slices",
    weakened: "champion",
    truncated_file: "integrity",
}


def spoiled(project: Project, candidate: Manifest, spoil: Spoil, tasks: Sequence[Task]) -> Manifest:
    """A copy of the candidate in which the models of `tasks` are spoiled."""
    vertical = candidate.settings["vertical"]
    stored = {task: examples_of(project.lake, candidate, task) for task in candidate.facts["tasks"]}

    def build(output: Output) -> None:
        bundle, facts = load_bundle(project.lake, candidate.facts["bundle"]), dict(candidate.facts["tasks"])
        models = dict(bundle.models)
        for task in tasks:
            examples = load_examples(project.lake, stored[task], vertical, project.settings.training.wanted_split)
            models[task] = spoil(project, models[task], examples)
            facts[task] = facts[task] | {"test": evaluate(models[task], examples.gate).model_dump()}
        output.facts = {"bundle": save_bundle(replace(bundle, models=models), output), "tasks": facts}

    kind, settings = (
        f"candidate/{recipe_of(candidate)}/{spoil.__name__}/{safe_name(vertical)}",
        candidate.settings | {"spoiled": tasks},
    )
    manifest = project.lake.ensure(Step(kind, candidate.key, build, list(stored.values()), settings))
    if spoil is truncated_file:
        file = project.folder / manifest.facts["bundle"] / f"{tasks[0]}.npz"
        file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    return manifest


def _with_bias(model: Model, examples: Examples, wanted: float) -> Model:
    """Move the intercept until the model expects `wanted` times the training rows' positives."""
    train = examples.train
    for _ in range(8):
        shift = math.log(wanted / bias(train.labels, model.predict(train.rows), train.weights))
        model = replace(model, intercepts=(model.intercepts[0] + shift, model.intercepts[1]))
    return model
