"""The joint method: fields, crosses, history and factors in one fit, which learns its own penalties.

Optional terms are tried on a sample of the training rows. Those that add next to nothing are dropped, and history,
counts and factors each stay only if the tuning rows are predicted better with them.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from installcast.config.modelling import Training
from installcast.datasets import TUNE, Examples, ModelInputs
from installcast.metrics import sigmoid
from installcast.model import Cross, Model
from installcast.model.candidate import Choice, JointPenalties, TablePenalties
from installcast.model.scorer import TrainingMargins
from installcast.schema.mapped import mapped
from installcast.training.joint_design import Column, JointDesign, Part
from installcast.training.joint_rows import FACTOR_SWEEPS, LEAST_GAIN, WARM_SWEEPS, Fitted, Rows
from installcast.training.joint_start import first_posterior, penalties_by_column, start_arrays
from installcast.training.joint_terms import factor_sides, given_terms, optional_terms
from installcast.training.recalibration import mean_shift
from installcast.training.recency import RECENCY, fit_recency, tune_recency
from installcast.training.trained import Trained

SAMPLE_ROWS = 200_000
_FIRST_SWEEPS = 12
_WARM_TOLERANCE = 5e-4  # a warm start ends after a sweep that is worth less than this share of the log loss
_MOST_HISTORIES = 12  # where fields are many; those of the terms with most values
_MOST_FIELDS_A_SIDE = 8  # that have factors
_LEAST_NEW_VALUES = 1.02  # a pair with no more values than this times those of one of its fields repeats that field
_LEAST_VALUES_FOR_HISTORY = 50  # fewer values have enough rows each for their weights to say it all


def train_model(
    examples: Examples, inputs: ModelInputs, crosses: Sequence[Cross], training: Training, prior: Model | None = None
) -> Trained:
    """A correction to a `prior` has only tables. The user, history, factors and recency are the prior's."""
    train, tune, given = examples.train, _tuning_rows(examples), given_terms(inputs, crosses)
    inputs = replace(inputs, user=None) if prior else inputs
    optional = optional_terms(inputs, given, training)
    coded = JointDesign(train, inputs, [*given, *optional], training, prior)
    optional = [names for names in optional if len(names) == 1 or _has_new_values(coded, names)]
    columns = [Column(names) for names in (*given, *optional)]
    choices: list[Choice] = []
    if not prior:
        columns += _history_columns(coded, [*given, *optional], inputs, training, choices)

    rows = Rows(train, coded.design(columns), _prior_margins(prior, train))
    first = slice(SAMPLE_ROWS)
    sample = Rows(train.take(first), rows.design.take(first), rows.margins[first])
    fitted = sample.pruned(sample.fit(columns, None, _FIRST_SWEEPS), given)
    fitted = sample.fit(fitted.columns, fitted.posterior, WARM_SWEEPS)
    tuning = Rows(tune, coded.served_design(() if prior else columns, tune.rows), np.zeros(len(tune)))
    parts: dict[str, list[Column]] = {}
    if not prior:
        unlisted = {field.name for field in coded.fields if field not in inputs.fields}
        parts = {
            "counts": [column for column in columns if column.part == "count"],
            "history": [column for column in columns if column.part == "history"],
            "automatic crosses": [each for each in columns if len(each.fields) > 1 and each.fields in optional],
            "user": [column for column in columns if unlisted.intersection(column.fields)],
        }
        for part, own in parts.items():
            fitted = _choose(part, own, fitted, sample, tuning, choices)
        fitted = _choose_factors(fitted, coded, inputs, training, sample, tuning, choices)
    fitted = sample.pruned(fitted, given)
    fitted = rows.fit(fitted.columns, fitted.posterior, _last_sweeps(train))
    shift = _history_shift(fitted, sample, tuning)
    held = {part: any(column in fitted.columns for column in own) for part, own in parts.items()}
    choices = [_in_the_end(each, held.get(each.part, fitted.posterior.rank > 0)) for each in choices]
    return _trained(coded, rows, fitted, shift, None if prior else tuning, training, choices)


def train_from(
    examples: Examples, inputs: ModelInputs, training: Training, earlier: Trained, prior: Model | None = None
) -> Trained:
    """Go on from an `earlier` fit, which must have learnt from no held-out row. Only the half-life is chosen anew."""
    assert isinstance(earlier.penalties, JointPenalties)
    train, tune = examples.train, _tuning_rows(examples)
    coded = design_of(train, inputs, training, earlier.penalties, prior)
    rows, fitted = _fit_terms(train, coded, earlier.penalties, earlier.model, prior, warm=True)
    tuning = None if prior else Rows(tune, coded.served_design(fitted.columns, tune.rows), np.zeros(len(tune)))
    choices = [choice for choice in earlier.choices if choice.part != RECENCY]
    return _trained(coded, rows, fitted, earlier.penalties.shift, tuning, training, choices)


def refit_model(
    examples: Examples,
    inputs: ModelInputs,
    training: Training,
    penalties: JointPenalties,
    start: Model | None = None,
    prior: Model | None = None,
    coded: JointDesign | None = None,
    warm: bool = False,
) -> Model:
    """Fit the terms that have `penalties`, which go on being learnt, on all the rows.

    The rows may be `coded` already. A `warm` start is an earlier day's refit, which has seen nearly all of them.
    """
    coded = coded or design_of(examples, inputs, training, penalties, prior)
    rows, fitted = _fit_terms(examples, coded, penalties, start, prior, warm)
    return fit_recency(rows, fitted, penalties.half_life_days).added_to(_model(coded, rows, fitted, penalties.shift))


def design_of(
    examples: Examples, inputs: ModelInputs, training: Training, penalties: JointPenalties, prior: Model | None
) -> JointDesign:
    return JointDesign(examples, inputs, [table.fields for table in penalties.tables], training, prior)


def _fit_terms(
    examples: Examples,
    coded: JointDesign,
    penalties: JointPenalties,
    start: Model | None,
    prior: Model | None,
    warm: bool,
) -> tuple[Rows, Fitted]:
    columns, first = list(penalties_by_column(penalties)), first_posterior(coded, penalties, start)
    rows = Rows(examples, coded.design(columns), _prior_margins(prior, examples))
    if not (start and start.start):
        first = replace(first, intercept=mean_shift(rows.margins, examples))
    fitted = rows.fit(columns, first, _last_sweeps(examples), _WARM_TOLERANCE if warm else 0)
    if penalties.vectors and not first.rank:
        sides = factor_sides([field for field in coded.fields if field.name in penalties.vectors], frozenset())
        fitted = rows.add_factors(fitted, *sides, penalties.rank)
        fitted = rows.fit(columns, fitted.posterior, FACTOR_SWEEPS)
    return rows, fitted


def _trained(
    coded: JointDesign,
    rows: Rows,
    fitted: Fitted,
    shift: float,
    tuning: Rows | None,
    training: Training,
    choices: Sequence[Choice],
) -> Trained:
    """With a half-life of its own if it has `tuning` rows."""
    model, penalties = _model(coded, rows, fitted, shift), _penalties(fitted, shift)
    if tuning is None:
        return Trained(model, penalties)
    recency, chosen = tune_recency(rows, fitted, tuning, training)
    penalties = penalties.model_copy(update={"half_life_days": recency.half_life_days})
    return Trained(recency.added_to(model), penalties, choices=(*choices, *chosen))


def _tuning_rows(examples: Examples) -> Examples:
    return examples.take(np.flatnonzero(examples.part == TUNE)[:SAMPLE_ROWS])


def _last_sweeps(examples: Examples) -> int:
    """Penalties settle more slowly on few rows, where sweeps cost little."""
    return int(np.clip(1_000_000 // max(len(examples), 1), WARM_SWEEPS, 24))


def _has_new_values(coded: JointDesign, names: Cross) -> bool:
    return all(coded.size(names) > _LEAST_NEW_VALUES * coded.size((name,)) for name in names)


def _history_columns(
    coded: JointDesign, terms: Sequence[Cross], inputs: ModelInputs, training: Training, choices: list[Choice]
) -> list[Column]:
    terms = [
        names
        for names in terms
        if coded.size(names) > _LEAST_VALUES_FOR_HISTORY and not coded.is_list(names) and inputs.noisy.isdisjoint(names)
    ]
    if len(inputs.fields) > training.all_pairs_up_to:
        terms = sorted(terms, key=coded.size, reverse=True)[:_MOST_HISTORIES]
    if not training.history:
        reason = "`training.history` is off"
    elif not terms:
        reason = f"no field or cross has {_LEAST_VALUES_FOR_HISTORY} values"
    elif not coded.history.has_earlier_rows:
        choices.append(Choice(part="history", kept=False, reason="no training row has an earlier day"))
        return [Column(names, "count") for names in terms if len(names) == 1]
    else:
        counted = [names for names in terms if len(names) == 1 or not coded.history.dated]
        return [*(Column(names, "history") for names in terms), *(Column(names, "count") for names in counted)]
    choices += [Choice(part=part, kept=False, reason=reason) for part in ("counts", "history")]
    return []


def _choose(
    part: str, columns: Sequence[Column], fitted: Fitted, sample: Rows, tuning: Rows, choices: list[Choice]
) -> Fitted:
    """With or without an optional part's `columns`."""
    others = [column for column in fitted.columns if column not in columns]
    if len(others) < len(fitted.columns):
        return _better(part, fitted, sample.only(others, fitted), tuning, choices)
    if columns:
        choices.append(Choice(part=part, kept=False, reason="the training rows show next to no effect"))
    return fitted


def _choose_factors(
    fitted: Fitted,
    coded: JointDesign,
    inputs: ModelInputs,
    training: Training,
    sample: Rows,
    tuning: Rows,
    choices: list[Choice],
) -> Fitted:
    request, ad = factor_sides(coded.fields, inputs.noisy)
    if not training.max_rank:
        reason = "`training.max_rank` is 0"
    elif not (request and ad):
        reason = "they need a field of the ad, under `features.demand`, and one of the request"
    else:
        spreads = sample.spreads(fitted, (column for column in fitted.columns if column.part == "weights"))
        request, ad = (_strongest(side, spreads) for side in (request, ad))
        columns = list(dict.fromkeys([*fitted.columns, *(Column((name,)) for name in request)]))
        richer = sample.add_factors(replace(fitted, columns=columns), request, ad, training.max_rank)
        if richer.posterior.rank and tuning.loss(richer) < tuning.loss(fitted) * (1 - LEAST_GAIN):
            richer = sample.fit(columns, richer.posterior, FACTOR_SWEEPS)
        if richer.posterior.rank:
            return _better("factors", richer, fitted, tuning, choices, tuning.error(richer, fitted))
        reason = "their penalties shrank them all to nothing"
    choices.append(Choice(part="factors", kept=False, reason=reason))
    return fitted


def _strongest(names: Sequence[str], spreads: dict[Column, float]) -> list[str]:
    """The fields whose tables, alone or crossed, do most."""

    def strength(name: str) -> float:
        return sum(spread**2 for column, spread in spreads.items() if name in column.fields)

    return sorted(names, key=strength, reverse=True)[:_MOST_FIELDS_A_SIDE]


def _better(
    part: str, richer: Fitted, simpler: Fitted, tuning: Rows, choices: list[Choice], least_gain: float = 0
) -> Fitted:
    with_it, without = tuning.loss(richer), tuning.loss(simpler)
    kept = without - with_it > max(LEAST_GAIN * without, least_gain)
    reason = f"the tuning rows' log loss is {with_it:.5f} with and {without:.5f} without"
    reason += ", which is too small a gain" if with_it < without and not kept else ""
    choices.append(Choice(part=part, kept=kept, reason=reason))
    return richer if kept else simpler


def _in_the_end(choice: Choice, held: bool) -> Choice:
    """Later choices and pruning can undo an earlier one."""
    if held == choice.kept:
        return choice
    reason = "the factors need it" if held else "it adds next to nothing beside the other terms"
    return Choice(part=choice.part, kept=held, reason=reason)


def _prior_margins(prior: Model | None, examples: Examples) -> NDArray[np.float64]:
    """A prior knows the labels of its own rows, so those get the margins that they would have had if left out."""
    if prior is None:
        return np.zeros(len(examples))
    margins = prior.margins(examples.rows)
    known = prior.training_margins
    return mapped(known.replacing(margins, _row_keys(examples)) if known else margins)


def _row_keys(examples: Examples) -> NDArray[np.int64]:
    return np.asarray(examples.rows["row_key"].to_numpy())


def _history_shift(fitted: Fitted, sample: Rows, tuning: Rows) -> float:
    """What gives the tuning rows the mean score that they have without history and counts.

    A served row has the history of all training rows, and those had less. That can move the mean by several percent,
    which the tuning rows' labels would measure too roughly.
    """
    columns = [column for column in fitted.columns if column.part == "weights"]
    if len(columns) == len(fitted.columns):
        return 0.0
    plain = sigmoid(sample.only(columns, fitted).posterior.log_odds(tuning.design))
    return mean_shift(fitted.posterior.log_odds(tuning.design), replace(tuning.examples, labels=plain))


def _model(coded: JointDesign, rows: Rows, fitted: Fitted, shift: float) -> Model:
    model = coded.model(fitted.columns, replace(fitted.posterior, shift=fitted.posterior.shift + shift))
    model = replace(model, start=start_arrays(model, fitted))
    if "row_key" not in rows.examples.rows.column_names:
        return model
    margins = TrainingMargins.of(_row_keys(rows.examples), rows.margins + fitted.posterior.left_out)
    return replace(model, training_margins=margins)


def _penalties(fitted: Fitted, shift: float) -> JointPenalties:
    posterior = fitted.posterior
    tables: dict[Cross, dict[Part, float]] = {}
    for column in fitted.columns:
        tables.setdefault(column.fields, {})[column.part] = float(posterior.weights[column.name].penalty)
    return JointPenalties(
        tables=tuple(TablePenalties(fields=names, l2=l2) for names, l2 in tables.items()),
        vectors={name: tuple(each.penalty) for name, each in {**posterior.request, **posterior.ad}.items()},
        shift=shift,
    )
