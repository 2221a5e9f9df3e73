"""A model's weights, crosses and explanations as frames, and its summary as HTML."""

from html import escape

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from installcast.metrics import sigmoid
from installcast.model import Bins, Encoder, ListEncoder, Model, TableTerm
from installcast.model.parts import GROUPS, average_margin, part_margins, parts_of
from installcast.notebook.fitted import Fitted

_TERMS_SHOWN = 10
_HELD_OUT = {"time": "later rows", "row": "random rows", "user": "rows of other users"}


def weights_frame(model: Model) -> pd.DataFrame:
    tables = [
        pd.DataFrame({"term": part.name, "group": part.group, "value": _values(model, term), "weight": term.weights})
        for part in parts_of(model)
        if isinstance(term := part.term, TableTerm)
    ]
    return pd.concat(tables, ignore_index=True)


def crosses_frame(fitted: Fitted) -> pd.DataFrame:
    spreads, rows = fitted.summary.spreads if fitted.summary else {}, []
    for part in parts_of(fitted.model):
        if isinstance(term := part.term, TableTerm) and term.cross:
            code = int(np.argmax(np.abs(term.weights)))
            strongest = _values(fitted.model, term)[code], term.weights[code]
            rows.append((part.name, part.group, term.size - 1, spreads.get(part.name, np.nan), *strongest))
    crosses = pd.DataFrame(rows, columns=["term", "group", "values", "spread", "strongest", "weight"])
    return crosses.sort_values("spread", ascending=False, ignore_index=True)


def explanations_frame(model: Model, rows: pa.Table, by_term: bool) -> pd.DataFrame:
    effects = {} if by_term else {group: np.zeros(rows.num_rows) for group in GROUPS}
    for part, margins in part_margins(model, model.encode(rows)):
        name = part.name if by_term else part.group
        effects[name] = effects.get(name, 0) + margins - part.average
    average = np.full(rows.num_rows, average_margin(model))
    # A field may be named as the first two are.
    columns = [sigmoid(average + sum(effects.values())), sigmoid(average), *map(np.exp, effects.values())]
    return pd.DataFrame(np.column_stack(columns), columns=["probability", "average", *effects])


def _values(model: Model, term: TableTerm) -> NDArray[np.object_]:
    """For each of the term's codes."""
    first, *others = (_labels(model.encoders[name]) for name in term.fields)
    if term.cross is None:
        return first
    codes = term.cross.field_codes()
    joined = first[codes[0]]
    for labels, own in zip(others, codes[1:], strict=True):
        joined = joined + " x " + labels[own]
    return np.concatenate([np.array(["(other)"], object), joined])


def _labels(encoder: Encoder) -> NDArray[np.object_]:
    if isinstance(encoder, Bins):
        return np.array([encoder.label(code) for code in range(encoder.size)], object)
    vocabulary = encoder.vocabulary if isinstance(encoder, ListEncoder) else encoder
    labels = np.full(vocabulary.size, "(other)", object)
    codes, firsts = np.unique(vocabulary.codes, return_index=True)
    labels[codes] = [vocabulary.values[first] or "(empty)" for first in firsts]
    return labels


def summary_html(fitted: Fitted) -> str:
    model, summary = fitted.model, fitted.summary
    crosses, weights = sum(bool(term.cross) for term in model.tables), sum(term.size for term in model.terms)
    rank = sum(term.rank for term in model.terms if not isinstance(term, TableTerm))
    facts = f"{len(model.fields)} fields, {crosses} crosses, {rank} factors and {weights:,} weights."
    lines, tables = [facts], []
    if summary:
        lines.append(f"Fitted on {summary.rows:,} rows with {summary.positives:,} positives.")
        if (held := summary.held_out) and held.auc and held.log_loss and held.constant_log_loss and held.bias:
            lines.append(
                f"On {held.rows:,} held-out {_HELD_OUT[summary.split.by if summary.split else 'user']}:"
                f" AUC {held.auc:.3f}; log loss {held.log_loss:.4f}, where a constant has {held.constant_log_loss:.4f};"
                f" predicted over actual positives {held.bias:.2f}."
            )
        groups = {part.name: part.group for part in parts_of(model)}
        largest = sorted(summary.spreads.items(), key=lambda each: -each[1])[:_TERMS_SHOWN]
        terms = [(name, groups[name], f"{spread:.3f}") for name, spread in largest]
        tables = [
            pd.DataFrame(terms, columns=["term", "group", "spread of its log odds"]),
            pd.DataFrame([(each.part, each.summary) for each in summary.choices], columns=["optional part", "choice"]),
        ]
    with pd.option_context("display.max_colwidth", None):
        shown = "".join(table.to_html(index=False, border=0) for table in tables if len(table))
    return (
        f"<div><p><b>ResponseModel of {fitted.task.upper()}</b><br>{'<br>'.join(map(escape, lines))}</p>{shown}</div>"
    )
