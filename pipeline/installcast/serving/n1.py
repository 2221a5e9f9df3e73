"""Measuring how many ads step 2 must score for the top k and their prices to be those of scoring all."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from installcast.config import Settings
from installcast.model import Encoder, ListEncoder, Model
from installcast.model.encoding import split_dictionary
from installcast.registry.n1_curve import N1Curve, N1Params, N1Point
from installcast.schema import roles
from installcast.serving.ad_index import AdIndex, flat_codes, n1_of
from installcast.serving.auction import BidReader
from installcast.serving.packing import Models

SHARES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1.0)
REQUIRED_AGREEMENT = 0.99
_REQUESTS, _ADS, _ROWS_SEARCHED = 1000, 10_000, 200_000


def n1_params(settings: Settings) -> N1Params:
    serving, bids = settings.serving, BidReader.of(settings)
    return N1Params(
        top_k=serving.top_k,
        folded_crosses=serving.folded_crosses,
        ad=settings.role_column("ad"),
        bid_columns=bids.columns[:3],  # bids on value are left out
        has_bids=bids.configured,
    )


def measure_n1(released: Mapping[roles.Task, Model], rows: pa.Table, params: N1Params) -> N1Curve:
    """Offer the distinct ads of held-out example `rows`, which come in random order, to the first of those rows."""
    models: Models = {task: model.as_served() for task, model in released.items() if task != "value"}
    k, reader, ad = params.top_k, BidReader(params.bid_columns, params.has_bids), params.ad
    demand = sorted({field.column for model in models.values() for field in model.fields if field.side == "demand"})
    if not demand or not rows.num_rows:
        return N1Curve(k=k)
    ads = _distinct(rows[:_ROWS_SEARCHED], [ad] if ad and ad in rows.column_names else demand)
    terms = ads.select([column for column in reader.columns if column in ads.column_names] or demand[:1])
    bids = reader.read(terms.to_pylist(), models)
    whole, served, step_1 = (
        AdIndex(models, dict.fromkeys(models, ads.select(demand)), bids, folded)
        for folded in (None, params.folded_crosses, 0)
    )
    requests = rows[:_REQUESTS]
    columns = []
    for task, name in whole.request_fields:
        column = next(field.column for field in models[task].fields if field.name == name)
        columns.append(_row_by_row(models[task].encoders[name], requests[column]))
    needed = np.empty((len(requests), 2))
    for row in range(len(requests)):
        request = np.array(flat_codes(column[row] for column in columns), np.int64)
        # The ad after the last winner sets that winner's price.
        wanted = [int(best[0]) for best in whole.best(request, whole.bidders, 1, k + 1)]
        needed[row] = served.n1_needed(request, wanted) if served.has_step_2 else 0, step_1.n1_needed(request, wanted)
    agreement = (np.mean(needed <= n1_of(share, len(whole.bidders)), axis=0) for share in SHARES)
    curve = tuple(
        N1Point(share=share, kept=kept, kept_by_step_1=by_step_1)
        for share, (kept, by_step_1) in zip(SHARES, agreement, strict=True)
    )
    chosen = next(point for point in curve if point.kept >= REQUIRED_AGREEMENT) if served.has_step_2 else curve[-1]
    return N1Curve(
        share=chosen.share,
        kept=chosen.kept,
        exact=not served.has_step_2,
        curve=curve,
        k=k,
        ads=len(whole.bidders),
        requests=len(requests),
    )


def _row_by_row(encoder: Encoder, column: pa.ChunkedArray) -> list[Any]:
    if isinstance(encoder, ListEncoder):
        return list(map(encoder.encode_one, column.to_pylist()))
    return list(encoder.encode(column).tolist())


def _distinct(rows: pa.Table, columns: list[str]) -> pa.Table:
    numbered = {column: split_dictionary(rows[column])[0] for column in columns} | {"row": np.arange(rows.num_rows)}
    firsts = pa.table(numbered).group_by(columns).aggregate([("row", "min")])["row_min"].to_numpy()
    return rows.take(np.sort(firsts)[:_ADS])
