"""Scoring rows, or the catalogue, with the models that answer one vertical and bucket."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from operator import call, not_
from typing import Any

import numpy as np
import pyarrow as pa

from installcast.metrics import sigmoid
from installcast.model import Model
from installcast.registry import Release
from installcast.schema.roles import Task
from installcast.serving.ad_index import AdIndex, fields_of, flat_codes
from installcast.serving.auction import BidReader, offer
from installcast.serving.explanation import explain
from installcast.serving.feature_tables import FeatureTable, Joins, Row
from installcast.serving.kernels import Indices, Integers, row_codes, row_margins
from installcast.serving.messages import Explanation, RankedAd
from installcast.serving.packing import TaskField, TermPacker

Probabilities = tuple[float | None, float | None]


@dataclass(frozen=True)
class TaskModel:
    release: Release
    model: Model
    joins: Joins


class _RowEncoder:
    """Fills a row from the tables, and encodes some of the models' fields."""

    def __init__(self, served: Mapping[Task, TaskModel], fields: Sequence[TaskField]) -> None:
        self._parts: list[tuple[Joins, list[Callable[[Any], Any]], list[str]]] = []
        self._watched: list[str | None] = []
        self._has_lists = False
        for task, each in served.items():
            own = [field for field in each.model.fields if (task, field.name) in fields]
            # The tasks nearly always read the same tables, and then the row is filled once.
            if not self._parts or self._parts[-1][0] != each.joins:
                self._parts.append((each.joins, [], []))
            self._parts[-1][1].extend(each.model.encoders[field.name].encode_one for field in own)
            self._parts[-1][2].extend(field.column for field in own)
            self._has_lists |= any(field.is_list for field in own)
            # A synthesized field is rightly empty for a key with no history, and an update lacks most values.
            self._watched += [None if field.column.startswith("s_") or field.hourly else field.name for field in own]

    def encode(self, row: Row, unknown: set[str]) -> list[int]:
        """Adds to `unknown` the fields whose value, or all of whose values, a model has no weight for."""
        codes: list[Any] = []
        for joins, encoders, columns in self._parts:
            codes += map(call, encoders, map((joins.filled(row) if joins.tables else row).get, columns))
        known = [max(code) if type(code) is list else code for code in codes] if self._has_lists else codes
        if 0 in known:
            unknown.update(filter(None, compress(self._watched, map(not_, known))))
        return flat_codes(codes) if self._has_lists else codes


class RowScorer:
    def __init__(self, served: Mapping[Task, TaskModel]) -> None:
        self.served = served
        self.models = {task: each.model for task, each in served.items()}
        self.version = "+".join(dict.fromkeys(each.release.version for each in served.values()))
        self._fields = fields_of(self.models)
        self._encoder = _RowEncoder(served, self._fields)
        self._terms = TermPacker(self.models, self._fields).packed()
        self._intercepts = np.array([sum(model.intercepts) for model in self.models.values()])
        # Each task's place among a row's scores, if it has a model.
        self.ctr, self.cvr = (list(served).index(task) if task in served else None for task in ("ctr", "cvr"))
        self.score([{}], set())  # so that no request waits for a vocabulary's index or for compiled code

    def score(self, rows: Sequence[Row], unknown: set[str]) -> list[Probabilities]:
        codes: list[int] = []
        for row in rows:
            codes += self._encoder.encode(row, unknown)
        margins = row_margins(self._terms, np.array(codes, np.int64), len(rows), len(self.models)) + self._intercepts
        by_task = sigmoid(margins).T.tolist()
        pctr, pcvr = ([None] * len(rows) if place is None else by_task[place] for place in (self.ctr, self.cvr))
        return list(zip(pctr, pcvr, strict=True))

    def explain(self, row: Row, unknown: set[str]) -> dict[Task, Explanation]:
        (starts, codes), _ = row_codes(self._terms, np.array(self._encoder.encode(row, unknown), np.int64))
        columns = np.split(codes, starts[1:-1])
        of_fields, of_tables = iter(columns), (columns[column] for column in self._terms.layout[:, 1])
        return {
            task: explain(each.model, each.joins.filled(row), of_fields, of_tables)
            for task, each in self.served.items()
        }


class CatalogueScorer:
    """Scores the ads of the catalogue, which are encoded once."""

    def __init__(
        self, scorer: RowScorer, catalogue: FeatureTable, ads: pa.Table, bids: BidReader, folded_crosses: int | None
    ) -> None:
        """`ads` are those of the catalogue that this scorer answers for, with their ids first."""
        self._scorer, key = scorer, ads.column_names[0]
        self._ids: list[str] = ads[key].to_pylist()
        terms = ads.select([key, *(column for column in bids.columns if column in ads.column_names)])
        self._bids = bids.read(terms.to_pylist(), "cvr" in scorer.models)
        joined = {task: each.joins.joined(ads) for task, each in scorer.served.items()}
        self._index = AdIndex(scorer.models, joined, self._bids, folded_crosses)
        self._encoder = _RowEncoder(scorer.served, self._index.request_fields)
        # By position in the catalogue, a bidder's position in `ads`. The last stands for ids that it lacks.
        self.bidder_at = np.full(len(catalogue.keys) + 1, -1)
        self.bidder_at[catalogue.positions(self._ids)[self._index.bidders]] = self._index.bidders
        self.ads_without_bid = len(self._ids) - len(self._index.bidders)
        first, *others = (each.release for each in scorer.served.values())
        # N1 was measured for a release's own models, and says nothing of them beside another's.
        self._n1_share = first.n1_share if all(other == first for other in others) else 1.0
        self.offers({}, self._index.bidders, 1, True, set())  # loads the compiled code

    def offers(self, row: Row, ads: Indices, count: int, shortlist: bool, unknown: set[str]) -> list[RankedAd]:
        """The best `count` of `ads`, which come from `bidders_among`. Ties go to the id that sorts first."""
        scorer, codes = self._scorer, np.array(self._encoder.encode(row, unknown), np.int64)
        best = self._index.best(codes, ads, self._n1_share if shortlist else 1.0, count)
        ids, bids, version, ctr, cvr = self._ids, self._bids, scorer.version, scorer.ctr, scorer.cvr
        offers = []
        for position, *scores in best:
            ad = int(position)
            pctr, pcvr = None if ctr is None else scores[ctr], None if cvr is None else scores[cvr]
            offers.append(offer(ids[ad], None, pctr, pcvr, bids[ad], version))
        return offers

    def bidders_among(self, positions: Integers | None) -> Indices:
        """Those at these positions of the catalogue, or else all."""
        if positions is None:
            return self._index.bidders
        eligible = np.zeros(len(self._ids) + 1, np.bool_)  # the last stands for ads that do not bid here
        eligible[self.bidder_at[positions]] = True
        return eligible[:-1].nonzero()[0].astype(np.uint32)
