"""Scoring rows, or the catalogue, with the models that answer one vertical and bucket."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from installcast.config.serving import Serving
from installcast.metrics import sigmoid
from installcast.schema import roles
from installcast.serving.ad_index import AdIndex, fields_of, request_fields
from installcast.serving.auction import PAUSED, Bid, BidReader, Predictions, offer
from installcast.serving.explanation import explain
from installcast.serving.exploration import Bidders, deviations
from installcast.serving.feature_tables import FeatureTable, Row
from installcast.serving.kernels import Indices, Integers, PackedTerms, row_codes, row_margins
from installcast.serving.messages import Explanation, RankedAd
from installcast.serving.packing import Task, TermPacker
from installcast.serving.request_parsing import RawValues
from installcast.serving.row_encoding import RowEncoder, Seen, TaskModel
from installcast.solver.kernels import Doubles

_PREDICTED: tuple[Task, ...] = ("ctr", "cvr", "size")
_LONGEST_SHOWN = 256  # characters of a value in an explanation, which repeats it for each ad and term
_ROWS_AT_ONCE = 256

Shared = Callable[[Callable[[], Any]], Any]  # calls what builds a part, unless another worker has built it


class RowScorer:
    def __init__(self, tasks: Mapping[roles.Task, TaskModel], shared: Shared) -> None:
        self._tasks = tasks
        self.served: dict[Task, TaskModel] = dict(tasks.items())
        if (value := tasks.get("value")) and value.model.size:
            self.served["size"] = replace(value, model=value.model.size)
        self.models = {task: each.model for task, each in self.served.items()}
        self.version = "+".join(dict.fromkeys(each.release.version for each in tasks.values()))
        self._encoder = RowEncoder(self.served)
        self._terms: PackedTerms = shared(lambda: TermPacker(self.models, self._encoder.fields).packed())
        self._intercepts = np.array([sum(model.intercepts) for model in self.models.values()])
        # Each task's place among a row's probabilities, if it has a model.
        order = list(self.models)
        self._ctr, self._cvr, self._size = (order.index(each) if each in order else None for each in _PREDICTED)
        self.score([{}], set())  # so that no request waits for a vocabulary's index or for compiled code
        row_codes(self._terms, self._encoder.encode({}, set()))

    def score(self, rows: Sequence[Row], unknown: set[str]) -> list[Predictions]:
        return list(map(self.predictions, self.probabilities(rows, unknown).tolist()))

    def probabilities(self, rows: Sequence[Row], unknown: set[str]) -> Doubles:
        """Rows x models."""
        seen: Seen = {}
        margins = np.empty((len(rows), len(self.models)))
        for first in range(0, len(rows), _ROWS_AT_ONCE):
            codes = [self._encoder.encode(row, unknown, seen) for row in rows[first : first + _ROWS_AT_ONCE]]
            margins[first : first + len(codes)] = row_margins(
                self._terms, np.concatenate(codes), len(codes), len(self.models)
            )
        return sigmoid(margins + self._intercepts)

    def predictions(self, probabilities: Sequence[float]) -> Predictions:
        """From one row's probabilities, in the order of `models`."""
        pctr = None if self._ctr is None else probabilities[self._ctr]
        pcvr = None if self._cvr is None else probabilities[self._cvr]
        if self._size is None or pcvr is None:
            return pctr, pcvr, None
        pays, size = probabilities[self._size - 1 : self._size + 1]
        return pctr, pcvr, pcvr * pays * size * self.models["size"].scale

    def variances(self, rows: Sequence[Row], bids: Sequence[Bid]) -> Doubles:
        """Models x rows: of the log odds, from the ads' own weights. It is 0 where the eCPM has no such factor."""
        variances = np.zeros((len(self.served), len(rows)))
        for own, (task, each) in zip(variances, self.served.items(), strict=True):
            filled, columns = list(map(each.joins.filled, rows)), {f.name: f.column for f in each.model.fields}
            for term in each.model.tables:
                if term.variances is not None:
                    (name,) = term.fields
                    encode: Callable[[Any], Any] = cache(each.model.encoders[name].encode_one)
                    own += term.variances[[encode(row.get(columns[name])) for row in filled]]
            own *= [bid.depends_on(task) for bid in bids]
        return variances

    def explain(self, rows: Sequence[Row], unknown: set[str]) -> list[dict[roles.Task, Explanation]]:
        seen: Seen = {}
        return [self._explained(row, self._encoder.encode(row, unknown, seen)) for row in rows]

    def _explained(self, row: Row, given: Integers) -> dict[roles.Task, Explanation]:
        (starts, codes), _ = row_codes(self._terms, given)
        columns = np.split(codes, starts[1:-1])
        by_field = dict(zip(self._encoder.fields, columns, strict=False))
        of_fields = map(by_field.__getitem__, fields_of(self.models))
        of_tables = (columns[column] for column in self._terms.layout[:, 1])
        return {
            task: explain(each.model, _shortened(each.joins.filled(row)), of_fields, of_tables)
            for task, each in self._tasks.items()
        }


class CatalogueScorer:
    """Scores the ads of the catalogue, which are encoded once."""

    def __init__(
        self,
        scorer: RowScorer,
        catalogue: FeatureTable,
        ads: pa.Table,
        bids: BidReader,
        settings: Serving,
        rounded_bytes: int,
        shared: Shared,
    ) -> None:
        """`ads` are those of the catalogue that this scorer answers for, with their ids first."""
        self._scorer, key = scorer, ads.column_names[0]
        self._ids: list[str] = ads[key].to_pylist()
        terms = ads.select([key, *(column for column in (PAUSED, *bids.columns) if column in ads.column_names)])
        self._bids = bids.read(terms.to_pylist(), scorer.models)
        joined = {task: each.joins.joined(ads) for task, each in scorer.served.items()}
        self._encoder = RowEncoder(scorer.served, set(request_fields(scorer.models, joined)))
        self._encoder.keep_commonest()
        self.request_columns = self._encoder.columns
        folded, order = settings.folded_crosses, self._encoder.fields
        self._index: AdIndex = shared(lambda: AdIndex(scorer.models, joined, self._bids, folded, order, rounded_bytes))
        self._variances = scorer.variances(ads.to_pylist(), self._bids) if settings.exploration else np.zeros(0)
        # By position in the catalogue, a bidder's position in `ads`. The last stands for ids that it lacks.
        self.bidder_at = np.full(len(catalogue.keys) + 1, -1)
        positions = catalogue.positions(self._ids)
        self.bidder_at[positions[self._index.bidders]] = self._index.bidders
        self.faults = {at: bid.fault for at, bid in zip(positions.tolist(), self._bids, strict=True) if bid.fault}
        self.ads_without_bid = sum(fault != PAUSED for fault in self.faults.values())
        first, *others = (each.release for each in scorer.served.values())
        # N1 was measured for a release's own models, and says nothing of them beside another's.
        self._n1_share = first.n1_share if all(other == first for other in others) else 1.0
        for some in (self._index.bidders, self._index.bidders[:0]):  # loads the compiled code of both ways
            self.offers({}, None, some, 1, True, set())
        if settings.exploration:
            self.all_bidders({}, None, self._index.bidders, set())

    def offers(
        self, row: Row, raw: RawValues | None, ads: Indices, count: int, shortlist: bool, unknown: set[str]
    ) -> list[RankedAd]:
        """The best `count` of `ads`, which come from `bidders_among`. Ties go to the id that sorts first."""
        scorer, codes, offers = self._scorer, self._encoder.encode(row, unknown, None, raw), []
        for best in self._index.best(codes, ads, self._n1_share if shortlist else 1.0, count):
            ad = int(best.pop(0))
            offers.append(offer(self._ids[ad], None, scorer.predictions(best), self._bids[ad], scorer.version))
        return offers

    def all_bidders(self, row: Row, raw: RawValues | None, ads: Indices, unknown: set[str]) -> Bidders:
        """As `offers`, for an auction that explores."""
        probabilities, ecpms = self._index.score_all(self._encoder.encode(row, unknown, None, raw), ads)

        def offer_of(position: int) -> RankedAd:
            ad, predictions = ads[position], self._scorer.predictions(probabilities[:, position].tolist())
            return offer(self._ids[ad], None, predictions, self._bids[ad], self._scorer.version)

        return Bidders(ecpms, deviations(probabilities, self._variances[:, ads]), offer_of)

    def bidders_among(self, positions: Integers | None) -> Indices:
        """Those at these positions of the catalogue, or else all."""
        if positions is None:
            return self._index.bidders
        eligible = np.zeros(len(self._ids) + 1, np.bool_)  # the last stands for ads that do not bid here
        eligible[self.bidder_at[positions]] = True
        return eligible[:-1].nonzero()[0].astype(np.uint32)


def _shortened(row: Row) -> Row:
    long = {name: cell for name, cell in row.items() if isinstance(cell, str) and len(cell) > _LONGEST_SHOWN}
    return row | {name: f"{cell[:_LONGEST_SHOWN]}..." for name, cell in long.items()}
