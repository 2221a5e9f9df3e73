"""Training and refitting by the method that the settings name."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from installcast.config.modelling import Training
from installcast.datasets import Examples, ModelInputs
from installcast.model import Cross, FactorTerm, Model
from installcast.model.candidate import JointPenalties
from installcast.training import joint, two_step
from installcast.training.joint_design import JointDesign
from installcast.training.trained import Penalties, Trained


def train_model(
    examples: Examples, inputs: ModelInputs, crosses: Sequence[Cross], training: Training, prior: Model | None = None
) -> Trained:
    """Fit on the training rows, with choices made on the tuning rows. `crosses` add to the inputs' own.

    Given a `prior`, which is the global model, the result is the sum of that and a correction to it.
    """
    train = joint.train_model if training.method == "joint" else two_step.train_model
    return train(examples, inputs, crosses, training, prior)


def refit_model(
    examples: Examples,
    inputs: ModelInputs,
    crosses: Sequence[Cross],
    training: Training,
    penalties: Penalties,
    start: Model | None = None,
    prior: Model | None = None,
) -> Model:
    """Learn codes and weights again from all the rows, with the penalties that `train_model` chose for `start`."""
    if isinstance(penalties, JointPenalties):
        return joint.refit_model(examples, inputs, training, penalties, start, prior)
    return two_step.refit_model(examples, inputs, crosses, training, penalties, start, prior)


def refit_with_tables_only(
    examples: Examples,
    inputs: ModelInputs,
    crosses: Sequence[Cross],
    training: Training,
    penalties: Penalties,
    start: Model | None,
    prior: Model | None,
    negative_rate: float,
    warm: bool,
) -> Model:
    """`refit_model` and then `with_tables_only`, on one encoding. A `warm` start is an earlier day's refit."""
    given, coded = (examples, inputs, crosses, training, penalties), None
    if isinstance(penalties, JointPenalties):
        coded = None if prior else joint.design_of(examples, inputs, training, penalties, None)
        model = joint.refit_model(examples, inputs, training, penalties, start, prior, coded, warm)
    else:
        model = refit_model(*given, start, prior)
    return with_tables_only(replace(model, negative_rate=negative_rate), *given, prior, start if warm else None, coded)


def with_tables_only(
    model: Model,
    examples: Examples,
    inputs: ModelInputs,
    crosses: Sequence[Cross],
    training: Training,
    penalties: Penalties,
    prior: Model | None = None,
    earlier: Model | None = None,
    coded: JointDesign | None = None,
) -> Model:
    """The refitted `model` with, if export's first format cannot hold it, one that is fitted without those terms.

    That format has tables of one or two fields, each of which reads one value from one column. A joint fit of
    them starts from the like of an `earlier` refit, or else from `model`, and may share the rows as `coded` for that.
    """
    unfit = {field.name for field in inputs.fields if field.is_list}
    unfit |= {inputs.user.name} if inputs.user and inputs.user_columns > 1 else set()

    def fits(names: Sequence[str]) -> bool:
        return len({*names}) <= 2 and unfit.isdisjoint(names)

    if all(fits(term.fields) and not isinstance(term, FactorTerm) for term in model.terms):
        return model
    fields = tuple(field for field in inputs.fields if field.name not in unfit)
    inputs = replace(inputs, fields=fields, crosses=tuple(filter(fits, inputs.crosses)))
    crosses, prior = list(filter(fits, crosses)), prior and (prior.tables_only or prior)
    if not fields:
        rate = np.average(examples.labels, weights=examples.weights)
        return replace(model, tables_only=Model((), inputs.lookups, {}, (float(np.log(rate / (1 - rate))), 0.0), ()))
    if isinstance(penalties, JointPenalties):
        tables = tuple(table for table in penalties.tables if fits(table.fields))
        kept = penalties.model_copy(update={"tables": tables, "vectors": {}})
        start = earlier.tables_only if earlier else None
        tables_only = joint.refit_model(examples, inputs, training, kept, start or model, prior, coded, bool(start))
    else:
        trained = train_model(examples, inputs, crosses, training, prior)
        first = None if prior else trained.model
        tables_only = refit_model(examples, inputs, crosses, training, trained.penalties, first, prior)
    return replace(model, tables_only=replace(tables_only, negative_rate=model.negative_rate))
