"""Proposals from a network that learns on all verticals, is fine-tuned on each, and is then reverse engineered."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from installcast.crosses.mlp_network import Network, Schedule
from installcast.crosses.mlp_ranking import rank_pairs
from installcast.crosses.search_data import DataByVertical, Proposals
from installcast.schema.roles import GLOBAL

SCHEDULE = Schedule()
# A network's outputs have no noise, so a sample shows what it has learnt.
_ROWS_EXPLAINED = 15_000


@contextmanager
def _one_thread() -> Iterator[None]:
    """Sums across threads depend on their number, and a pool should not. Layers this small gain little from more."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        torch.set_num_threads(threads)


@_one_thread()
def propose(by_vertical: DataByVertical, top_k: int) -> Proposals:
    """The network adds to the plain model's margins, so that its hidden units are spent on interactions."""
    whole = by_vertical[GLOBAL]
    untrained = Network(whole, SCHEDULE)
    shared, _ = untrained.trained(whole, whole.baseline.margins, SCHEDULE)
    proposals = {}
    for vertical, data in by_vertical.items():
        network = shared
        if vertical != GLOBAL:
            network, _ = shared.trained(data, data.baseline.margins, fine_tuning(SCHEDULE))
        if network is not untrained:  # which it is where training never beat the start on the tuning rows
            sample = data.take(np.flatnonzero(data.is_training)[:_ROWS_EXPLAINED])
            proposals[vertical] = rank_pairs(sample, network.hidden(sample.design), network.output_weights, top_k)
    return proposals


def fine_tuning(schedule: Schedule) -> Schedule:
    """Briefer, and with a weaker pull towards zero, which a small vertical's few rows could not resist."""
    return replace(schedule, l2=schedule.l2 / 4, patience=2, most_steps=schedule.most_steps // 4)
