"""The ranker: scoring, the auction, and the service around them."""

from installcast.serving.messages import Explanations, Ranking, RankRequest, ScoreRequest, Scores
from installcast.serving.n1 import N1Curve, N1Point, measure_n1
from installcast.serving.ranker import Ranker

__all__ = [
    "Explanations",
    "N1Curve",
    "N1Point",
    "RankRequest",
    "Ranker",
    "Ranking",
    "ScoreRequest",
    "Scores",
    "measure_n1",
]
