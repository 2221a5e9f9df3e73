"""Measuring how many ads step 2 must score for the top k and their prices to be those of scoring all."""

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from installcast.config import Settings
from installcast.model.encoding import split_dictionary
from installcast.serving.ad_index import AdIndex, n1_of
from installcast.serving.auction import BidReader
from installcast.serving.packing import Models

SHARES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1.0)
REQUIRED_AGREEMENT = 0.99
_REQUESTS, _ADS, _ROWS_SEARCHED = 1000, 10_000, 200_000


class N1Point(BaseModel, frozen=True):
    share: float  # of the ads
    kept: float  # the share of requests whose top k and prices are unchanged
    kept_by_step_1: float  # the same with no cross in the first pass, as in the paper


class N1Curve(BaseModel, frozen=True):
    share: float = 1.0  # what the ranker is to use
    kept: float = 1.0  # at that share
    exact: bool = True  # the first pass leaves nothing to step 2, so every ad gets its whole score
    curve: tuple[N1Point, ...] = ()
    k: int = 0
    ads: int = 0
    requests: int = 0


def measure_n1(models: Models, rows: pa.Table, settings: Settings) -> N1Curve:
    """Offer the distinct ads of held-out example `rows`, which come in random order, to the first of those rows."""
    k, reader = settings.serving.top_k, BidReader.of(settings)
    demand = sorted({field.column for model in models.values() for field in model.fields if field.side == "demand"})
    if not demand or not rows.num_rows:
        return N1Curve(k=k)
    ad = settings.role_column("ad")
    ads = _distinct(rows[:_ROWS_SEARCHED], [ad] if ad and ad in rows.column_names else demand)
    terms = ads.select([column for column in reader.columns if column in ads.column_names] or demand[:1])
    bids = reader.read(terms.to_pylist(), "cvr" in models)
    whole, served, step_1 = (
        AdIndex(models, dict.fromkeys(models, ads.select(demand)), bids, folded)
        for folded in (None, settings.serving.folded_crosses, 0)
    )
    requests = {task: model.encode(rows[:_REQUESTS]) for task, model in models.items()}
    codes = np.zeros((min(rows.num_rows, _REQUESTS), len(whole.request_fields)), np.int64)
    for position, (task, name) in enumerate(whole.request_fields):
        codes[:, position] = requests[task][name]
    needed = np.empty((len(codes), 2))
    for row, request in enumerate(codes):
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
        requests=len(codes),
    )


def _distinct(rows: pa.Table, columns: list[str]) -> pa.Table:
    numbered = {column: split_dictionary(rows[column])[0] for column in columns} | {"row": np.arange(rows.num_rows)}
    firsts = pa.table(numbered).group_by(columns).aggregate([("row", "min")])["row_min"].to_numpy()
    return rows.take(np.sort(firsts)[:_ADS])
