"""Ads encoded and partly scored in advance, so that a request costs as little as it can."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pyarrow as pa

from installcast.metrics import sigmoid
from installcast.serving import catalogue_kernels
from installcast.serving.auction import Bid
from installcast.serving.kernels import Indices, Integers
from installcast.serving.one_argument import OneArgument
from installcast.serving.packing import Models, Task, TaskField, TermPacker, pack_ads
from installcast.serving.rounded_rows import best_by_rounded_rows, round_rows
from installcast.solver.kernels import Doubles

MIN_N1 = 50  # a share of a short list would leave step 2 nothing to choose from


class AdIndex:
    def __init__(
        self,
        models: Models,
        ads: Mapping[Task, pa.Table],
        bids: Sequence[Bid],
        folded_crosses: int | None,
        order: Sequence[TaskField] | None = None,
        rounded_bytes: int = 0,
    ) -> None:
        """`ads` has the columns that each model reads from the ad. The request gives the others' codes, in `order`."""
        ad_codes = {
            task: {
                field.name: model.encoders[field.name].encode(ads[task][field.column])
                for field in model.fields
                if field.column in ads[task].column_names
            }
            for task, model in models.items()
        }
        self.request_fields = order or request_fields(models, ads)
        requests = TermPacker(models, self.request_fields)
        scale = models["size"].scale if "size" in models else 0
        self._values = values = np.array([bid.per_impression(scale) for bid in bids], np.float64)
        self.in_ecpm = np.array([[bid.depends_on(task) for bid in bids] for task in models], np.bool_)
        demand = pack_ads(models, requests, ad_codes, values, self.in_ecpm, folded_crosses)
        rounded = round_rows(demand, requests.sizes, rounded_bytes)
        self._packed = OneArgument((requests.packed(), demand, rounded))
        self.has_step_2 = demand.folded_crosses < len(demand.crosses)
        self._is_rounded = bool(len(rounded.rows))
        self.bidders: Indices = np.flatnonzero(values).astype(np.uint32)

    def best(self, codes: Integers, ads: Indices, n1_share: float, count: int) -> list[list[float]]:
        """Up to `count` rows of ad, each model's probability and eCPM, the best first."""
        best = np.zeros((count, len(self.in_ecpm) + 2))
        if not (self._is_rounded and best_by_rounded_rows(self._packed.record, codes, ads, best)):
            n1 = max(n1_of(n1_share, len(ads)), count)
            best = best[: catalogue_kernels.best_ads(self._packed.record, codes, ads, n1, best)]
        rows: list[list[float]] = best.tolist()
        return rows

    def score_all(self, codes: Integers, ads: Indices) -> tuple[Doubles, Doubles]:
        """The probabilities, models x ads, and the eCPMs."""
        probabilities = sigmoid(catalogue_kernels.all_margins(self._packed.record, codes, ads))
        return probabilities, 1000 * self._values[ads] * probabilities.prod(axis=0, where=self.in_ecpm[:, ads])

    def n1_needed(self, codes: Integers, wanted: Sequence[int]) -> int:
        """The smallest N1 at which the first pass over all bidders lets each of `wanted` through."""
        bounds = catalogue_kernels.first_bounds(self._packed.record, codes, self.bidders)
        lowest = bounds[np.searchsorted(self.bidders, wanted)].min(initial=np.inf)
        return int(np.count_nonzero(bounds > lowest)) + 1


def n1_of(share: float, ads: int) -> int:
    return max(math.ceil(share * ads), MIN_N1)


def fields_of(models: Models) -> list[TaskField]:
    return [(task, field.name) for task, model in models.items() for field in model.fields]


def request_fields(models: Models, ads: Mapping[Task, pa.Table]) -> list[TaskField]:
    columns = {task: set(ads[task].column_names) for task in models}
    return [
        (task, field.name)
        for task, model in models.items()
        for field in model.fields
        if field.column not in columns[task]
    ]


def flat_codes(codes: Iterable[int | list[int]]) -> list[int]:
    """A row's codes as the kernels take them, from those of `encode_one`."""
    flat: list[int] = []
    for code in codes:
        flat += (-len(code), *code) if isinstance(code, list) else (code,)
    return flat
