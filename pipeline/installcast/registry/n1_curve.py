"""How many ads step 2 must score, as `serving.measure_n1` finds it and a model's record keeps it."""

from pydantic import BaseModel


class N1Params(BaseModel, frozen=True):
    top_k: int
    folded_crosses: int | None
    ad: str | None = None  # its column
    bid_columns: tuple[str, ...] = ()
    has_bids: bool = False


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
