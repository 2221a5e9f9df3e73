"""Training and refitting by the method that the settings name."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from installcast.config.modelling import Training
from installcast.datasets import Examples, ModelInputs
from installcast.model import Cross, FactorTerm, Model
from installcast.model.candidate import JointPenalties
from installcast.training import joint, two_step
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


def with_tables_only(
    model: Model,
    examples: Examples,
    inputs: ModelInputs,
    crosses: Sequence[Cross],
    training: Training,
    penalties: Penalties,
    prior: Model | None = None,
    start: Model | None = None,
) -> Model:
    """The refitted `model` with, if export's first format cannot hold it, one that is fitted without those terms.

    That format has tables of one or two fields, each of which reads one value from one column. A joint fit of
    them starts from the like of `start`, or else from `model`.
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
        tables_only = joint.refit_model(examples, inputs, training, kept, (start and start.tables_only) or model, prior)
    else:
        trained = train_model(examples, inputs, crosses, training, prior)
        first = None if prior else trained.model
        tables_only = refit_model(examples, inputs, crosses, training, trained.penalties, first, prior)
    return replace(model, tables_only=replace(tables_only, negative_rate=model.negative_rate))
