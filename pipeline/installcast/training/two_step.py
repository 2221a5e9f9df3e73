"""Sequential training: step 1 fits P1, and step 2 fits P2 with step 1's margins as a frozen offset.

Given a prior, which is the global model, both steps fit a correction to it in its codes. The penalty then shrinks a
vertical towards the global model and not towards a constant, and the result is the sum of the two models.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from installcast.config.modelling import Training
from installcast.datasets import GATE, TRAIN, Examples, ModelInputs, Targets, encode_design, learn_encoders
from installcast.model import Cross, CrossEncoder, Encoder, Model, TableTerm
from installcast.model.candidate import Penalty
from installcast.solver import Design, Fit
from installcast.training.list_terms import lists_alone, with_list_terms, without_list_terms
from installcast.training.recalibration import recalibrate
from installcast.training.trained import Trained
from installcast.training.tuning import Tuner, fit_targets
from installcast.training.warm_start import warm_start

# A penalty is a prior on the weights, so the best one changes little with more rows than this.
TUNING_ROWS = 400_000


@dataclass(frozen=True)
class _StepDesign:
    """One step's terms, as yet without weights, and their codes."""

    step: int
    fields: Sequence[tuple[str, ...]]
    crosses: Sequence[CrossEncoder | None]
    design: Design


def train_model(
    examples: Examples, inputs: ModelInputs, crosses: Sequence[Cross], training: Training, prior: Model | None = None
) -> Trained:
    """Fit on the training rows with penalties tuned on the tuning rows. `crosses` add to the inputs' own."""
    is_training, sample = examples.part == TRAIN, np.flatnonzero(examples.part != GATE)[:TUNING_ROWS]
    encoders, steps = _encode(examples, is_training, inputs, crosses, training, prior)
    frozen = prior or (lists_alone(inputs, encoders, examples.train) if inputs.has_lists else None)
    offsets = frozen.margins(examples.rows) if frozen else np.zeros(len(examples))
    tuner = Tuner(examples.take(sample), training, offsets[sample] if frozen else None)
    tuned = [tuner.tune(terms.design.take(sample)) for terms in steps]
    penalties, starts = [penalty for penalty, _ in tuned], [fitted for _, fitted in tuned]
    steps = [replace(terms, design=terms.design.take(is_training)) for terms in steps]
    fits = _fit_steps(steps, examples.targets().take(is_training), offsets[is_training], penalties, starts)
    model = _assemble(inputs, encoders, steps, fits, frozen)
    if inputs.has_lists:
        model = with_list_terms(model, _all_crosses(inputs, crosses), examples.train, training.min_count)
    if examples.sampled:
        refit = partial(_refit, inputs, crosses, training, penalties, prior, None if prior else model)
        model = recalibrate(model, examples.train, refit, prior)
    return Trained(model, tuple(penalties), tuple(tuner.trials))


def refit_model(
    examples: Examples,
    inputs: ModelInputs,
    crosses: Sequence[Cross],
    training: Training,
    penalties: Sequence[Penalty],
    start: Model | None = None,
    prior: Model | None = None,
) -> Model:
    """Learn codes and weights again from all the rows, with the penalties that `train_model` chose for `start`."""
    refit = partial(_refit, inputs, crosses, training, penalties, prior)
    model = refit(start, examples)
    return recalibrate(model, examples, partial(refit, None if prior else model), prior) if examples.sampled else model


def _refit(
    inputs: ModelInputs,
    crosses: Sequence[Cross],
    training: Training,
    penalties: Sequence[Penalty],
    prior: Model | None,
    start: Model | None,
    examples: Examples,
) -> Model:
    encoders, steps = _encode(examples, None, inputs, crosses, training, prior)
    frozen = prior or (lists_alone(inputs, encoders, examples) if inputs.has_lists else None)
    offsets = frozen.margins(examples.rows) if frozen else np.zeros(len(examples))
    start = start and without_list_terms(start)
    starts = [warm_start(start, encoders, terms.step, terms.crosses) if start else None for terms in steps]
    fits = _fit_steps(steps, examples.targets(), offsets, penalties, starts)
    model = _assemble(inputs, encoders, steps, fits, frozen)
    if inputs.has_lists:
        model = with_list_terms(model, _all_crosses(inputs, crosses), examples, training.min_count)
    return model


def _encode(
    examples: Examples,
    learn_from: np.ndarray | None,
    inputs: ModelInputs,
    crosses: Sequence[Cross],
    training: Training,
    prior: Model | None,
) -> tuple[Mapping[str, Encoder], list[_StepDesign]]:
    rows = examples.rows.select(sorted({field.column for field in inputs.fields}))
    if prior:
        encoders, known = prior.encoders, {term.fields: term.cross for term in prior.tables}
    else:
        encoders = learn_encoders(inputs.fields, rows if learn_from is None else rows.filter(learn_from), training)
        known = {}
    primary = encode_design([field for field in inputs.fields if not field.is_list], encoders, examples.rows)
    learning = primary if learn_from is None else primary.take(learn_from)

    def terms(step: int, members: Sequence[tuple[str, ...]]) -> _StepDesign:
        crossed, columns, sizes = [], [], []
        for names in members:
            cross = known.get(names)
            if len(names) > 1 and cross is None:
                cross = CrossEncoder.learn(*map(learning.column, names), min_count=training.min_count)
            crossed.append(cross)
            columns.append(cross.encode(*map(primary.column, names)) if cross else primary.column(names[0]))
            sizes.append(cross.size if cross else primary.size(names[0]))
        return _StepDesign(
            step, members, crossed, Design(tuple(map(" x ".join, members)), tuple(columns), tuple(sizes))
        )

    partition = _partition(inputs, crosses, training)
    return encoders, [terms(step, members) for step, members in enumerate(partition, start=1) if members]


def _partition(inputs: ModelInputs, crosses: Sequence[Cross], training: Training) -> list[list[tuple[str, ...]]]:
    """P1, and P2: the noisy fields and the crosses. Vanilla LR has everything in one step. Lists are fitted apart."""
    first: list[tuple[str, ...]] = [(field.name,) for field in inputs.fields if field.name not in inputs.noisy]
    second: list[tuple[str, ...]] = [(field.name,) for field in inputs.fields if field.name in inputs.noisy]
    second += _all_crosses(inputs, crosses)
    lists = {field.name for field in inputs.fields if field.is_list}
    first, second = ([names for names in step if lists.isdisjoint(names)] for step in (first, second))
    return [first + second] if training.method == "vanilla" or not first else [first, second]


def _all_crosses(inputs: ModelInputs, crosses: Sequence[Cross]) -> list[Cross]:
    return [*dict.fromkeys(tuple(sorted({*names})) for names in (*inputs.crosses, *crosses) if len({*names}) > 1)]


def _fit_steps(
    steps: Sequence[_StepDesign],
    targets: Targets,
    offsets: np.ndarray,
    penalties: Sequence[Penalty],
    starts: Sequence[Fit | None],
) -> list[Fit]:
    fits: list[Fit] = []
    for terms, penalty, start in zip(steps, penalties, starts, strict=True):
        if fits:
            offsets = offsets + fits[0].margins(steps[0].design)
        fits.append(fit_targets(terms.design, targets, offsets, penalty, start))
    return fits


def _assemble(
    inputs: ModelInputs,
    encoders: Mapping[str, Encoder],
    steps: Sequence[_StepDesign],
    fits: Sequence[Fit],
    prior: Model | None,
) -> Model:
    terms = {
        names: TableTerm(names, step.step, weights, cross)
        for step, fitted in zip(steps, fits, strict=True)
        for names, cross, weights in zip(step.fields, step.crosses, fitted.weights, strict=True)
    }
    first, second = fits[0].intercept if fits else 0.0, fits[1].intercept if len(fits) > 1 else 0.0
    if prior:
        first, second = first + prior.intercepts[0], second + prior.intercepts[1]
        for term in prior.tables:
            own = terms.get(term.fields)
            terms[term.fields] = replace(own, weights=own.weights + term.weights) if own else term
    return Model(inputs.fields, inputs.lookups, encoders, (first, second), tuple(terms.values()))
