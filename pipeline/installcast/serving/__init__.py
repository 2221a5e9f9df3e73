"""The ranker: scoring, the auction, and the service around them."""

from installcast.serving.messages import Explanations, Ranking, RankRequest, ScoreRequest, Scores
from installcast.serving.n1 import measure_n1, n1_params
from installcast.serving.ranker import Ranker

__all__ = [
    "Explanations",
    "RankRequest",
    "Ranker",
    "Ranking",
    "ScoreRequest",
    "Scores",
    "measure_n1",
    "n1_params",
]
