"""Fitting corrections: `margin = the champion's + the hour's level + sum_f weight_f[value]`.

An hour's level is fitted but never served, so what moves all rows alike, such as a feed that loses a share of its
clicks, corrects nothing. Values that the champion knows have one penalty a field and new values another, since far
less is known of a campaign in its first day. Both are learnt by MacKay's rule.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from installcast.hourly.rows import Rows
from installcast.metrics import sigmoid
from installcast.model import Field, Model, TableTerm, Vocabulary
from installcast.solver import Design, fit
from installcast.solver.mackay import mackay_penalties

# Where the penalties start, as one over the variance of a correction, and how many weights' evidence that counts for.
_KNOWN_L2, _NEW_L2, _PRIOR_COUNT = 1 / 0.05**2, 1 / 0.25**2, 5.0
_LEVEL_L2 = 1.0
_ROUNDS = 4
# A field that moves no score by this much is not worth a lookup in the ranker.
_SMALLEST_CORRECTION = 0.005


def is_new(values: pa.Array, field: Field, champions: Sequence[Model]) -> NDArray[np.bool_]:
    """Whether no champion has a weight for each value."""
    return np.asarray(np.all([model.encoders[field.name].encode(values) == 0 for model in champions], axis=0))


def fit_corrections(rows: Rows, fields: Sequence[Field], champions: Sequence[Model]) -> Model:
    """A model whose margins are to be added to the champions'. A value that no row has is not corrected."""
    hours, levels = np.unique(rows.hours, return_inverse=True)
    columns, sizes, vocabularies, novelty = [levels], [len(hours)], [], []
    for field in fields:
        vocabulary = Vocabulary.learn(rows.values[field.column], min_count=1)
        codes, new = vocabulary.encode(rows.values[field.column]), np.zeros(vocabulary.size, np.bool_)
        new[vocabulary.codes] = is_new(pa.array(vocabulary.values, pa.string()), field, champions)
        # In each of a field's two columns, code 0 stands for the rows of the other.
        columns += [codes * ~new[codes], codes * new[codes]]
        sizes += [vocabulary.size] * 2
        vocabularies.append(vocabulary)
        novelty.append(new)
    design = Design(tuple(map(str, range(len(columns)))), tuple(columns), tuple(sizes))
    l2 = prior_l2 = np.array([_LEVEL_L2, *(_KNOWN_L2, _NEW_L2) * len(fields)])
    fitted, trusted = None, rows.weights * rows.trust
    for _ in range(_ROUNDS):
        fitted = fit(design, rows.labels, l2=l2.tolist(), offsets=rows.margins, row_weights=trusted, start=fitted)
        scores = sigmoid(rows.margins + fitted.margins(design))
        l2 = mackay_penalties(design, fitted, trusted * scores * (1 - scores), l2, prior_l2, _PRIOR_COUNT)
        l2[0] = _LEVEL_L2
    assert fitted is not None

    corrected, encoders, terms = [], {}, []
    for field, vocabulary, new, of_known, of_new in zip(
        fields, vocabularies, novelty, fitted.weights[1::2], fitted.weights[2::2], strict=True
    ):
        # What all known values share belongs to the level.
        weights = np.where(new, of_new - of_new[0] + of_known[0], of_known)
        weights[0] = 0
        if np.abs(weights).max() >= _SMALLEST_CORRECTION:
            name = f"{field.name} (hourly)"
            corrected.append(field.model_copy(update={"name": name, "corrects": True}))
            encoders[name] = vocabulary
            terms.append(TableTerm((name,), 1, weights))
    return Model(tuple(corrected), (), encoders, (0.0, 0.0), tuple(terms))
