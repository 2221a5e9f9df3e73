"""Ads encoded and partly scored in advance, so that a request costs as little as it can."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pyarrow as pa

from installcast.metrics import sigmoid
from installcast.serving import kernels
from installcast.serving.auction import Bid
from installcast.serving.kernels import Indices, Integers
from installcast.serving.packing import Models, Task, TaskField, TermPacker, pack_ads
from installcast.solver.kernels import Doubles

MIN_N1 = 50  # a share of a short list would leave step 2 nothing to choose from


class AdIndex:
    def __init__(
        self,
        models: Models,
        ads: Mapping[Task, pa.Table],
        bids: Sequence[Bid],
        folded_crosses: int | None,
    ) -> None:
        """`ads` has the columns that each model reads from the ad. The request gives all its other fields."""
        ad_codes = {
            task: {
                field.name: model.encoders[field.name].encode(ads[task][field.column])
                for field in model.fields
                if field.column in ads[task].column_names
            }
            for task, model in models.items()
        }
        self.request_fields = [(task, name) for task, name in fields_of(models) if name not in ad_codes[task]]
        requests = TermPacker(models, self.request_fields)
        scale = models["size"].scale if "size" in models else 0
        self._values = values = np.array([bid.per_impression(scale) for bid in bids], np.float64)
        self.in_ecpm = np.array([[bid.depends_on(task) for bid in bids] for task in models], np.bool_)
        demand = pack_ads(models, requests, ad_codes, values, self.in_ecpm, folded_crosses)
        self._packed = kernels.as_one_argument(requests.packed(), demand)
        self.has_step_2 = demand.folded_crosses < len(demand.crosses)
        self.bidders: Indices = np.flatnonzero(values).astype(np.uint32)

    def best(self, codes: Integers, ads: Indices, n1_share: float, count: int) -> list[list[float]]:
        """Up to `count` rows of ad, each model's probability and eCPM, the best first."""
        n1 = max(n1_of(n1_share, len(ads)), count)
        best: list[list[float]] = kernels.best_ads(self._packed, codes, ads, n1, count).tolist()
        return best

    def score_all(self, codes: Integers, ads: Indices) -> tuple[Doubles, Doubles]:
        """The probabilities, models x ads, and the eCPMs."""
        probabilities = sigmoid(kernels.all_margins(self._packed, codes, ads))
        return probabilities, 1000 * self._values[ads] * probabilities.prod(axis=0, where=self.in_ecpm[:, ads])

    def n1_needed(self, codes: Integers, wanted: Sequence[int]) -> int:
        """The smallest N1 at which the first pass over all bidders lets each of `wanted` through."""
        bounds = kernels.first_bounds(self._packed, codes, self.bidders)
        lowest = bounds[np.searchsorted(self.bidders, wanted)].min(initial=np.inf)
        return int(np.count_nonzero(bounds > lowest)) + 1


def n1_of(share: float, ads: int) -> int:
    return max(math.ceil(share * ads), MIN_N1)


def fields_of(models: Models) -> list[TaskField]:
    return [(task, field.name) for task, model in models.items() for field in model.fields]


def flat_codes(codes: Iterable[int | list[int]]) -> list[int]:
    """A row's codes as the kernels take them, from those of `encode_one`."""
    flat: list[int] = []
    for code in codes:
        flat += (-len(code), *code) if isinstance(code, list) else (code,)
    return flat
