"""Proposals from a network that learns on all verticals, is fine-tuned on each, and is then reverse engineered."""

from dataclasses import replace

import numpy as np

from installcast.crosses.network import Network, Rows, Schedule
from installcast.crosses.problem import Problem, Problems, Proposals
from installcast.crosses.quadratic import rank_pairs
from installcast.schema.roles import GLOBAL

SCHEDULE = Schedule()
FINE_TUNING = replace(
    SCHEDULE, learning_rate=SCHEDULE.learning_rate / 2, patience=2, most_steps=SCHEDULE.most_steps // 4
)
# A network's outputs have no noise, so a sample shows what it has learnt.
_ROWS_EXPLAINED = 20_000


def propose(problems: Problems, top_k: int) -> Proposals:
    """The network adds to the plain model's margins, so that its hidden units are spent on interactions."""
    whole = problems[GLOBAL]
    untrained = Network(whole.design, whole.is_training, SCHEDULE)
    shared, _ = untrained.trained(_rows(untrained, whole), SCHEDULE)
    proposals = {}
    for vertical, problem in problems.items():
        rows = _rows(shared, problem)
        network = shared if vertical == GLOBAL else shared.trained(rows, FINE_TUNING)[0]
        if network is not untrained:
            sample = np.flatnonzero(problem.is_training)[:_ROWS_EXPLAINED]
            hidden = network.hidden(rows.features[sample])
            proposals[vertical] = rank_pairs(problem.take(sample), hidden, network.output_weights, top_k)
    return proposals


def _rows(network: Network, problem: Problem) -> Rows:
    return network.rows(problem.design, problem, problem.baseline.margins)
