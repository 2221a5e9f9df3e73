"""Proposals from a network that learns on all verticals, is fine-tuned on each, and is then reverse engineered."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from installcast.crosses.mlp_network import Network, Schedule
from installcast.crosses.mlp_ranking import rank_pairs
from installcast.crosses.search_data import DataByVertical, Proposals, SearchData, by_each_vertical
from installcast.model import Cross
from installcast.schema.roles import GLOBAL

SCHEDULE = Schedule()
# A network's outputs have no noise, so a sample shows what it has learnt.
_ROWS_EXPLAINED = 8_000


@contextmanager
def _one_thread() -> Iterator[None]:
    """Sums across threads depend on their number, and a pool should not. Layers this small gain little from more."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # unused weights decay into numbers on which a CPU is many times slower
    try:
        with threadpool_limits(1):
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)


@_one_thread()
def propose(by_vertical: DataByVertical, top_k: int) -> Proposals:
    """The network adds to the plain model's margins, so that its hidden units are spent on interactions."""
    shared = Network(by_vertical[GLOBAL], SCHEDULE)

    def rank(vertical: str, data: SearchData) -> list[Cross]:
        nonlocal shared
        start = shared
        network, _ = start.trained(*data.thinned(), SCHEDULE if vertical == GLOBAL else fine_tuning(SCHEDULE))
        shared = network if vertical == GLOBAL else shared
        if network is start:  # training never beat it on the tuning rows
            return []
        sample = data.take(np.flatnonzero(data.is_training)[:_ROWS_EXPLAINED])
        return rank_pairs(sample, network.hidden(sample.design), network.output_weights, top_k)

    return by_each_vertical(by_vertical, "mlp", rank)


def fine_tuning(schedule: Schedule) -> Schedule:
    """Briefer, and with a weaker pull towards zero, which a small vertical's few rows could not resist."""
    return replace(schedule, l2=schedule.l2 / 4, patience=2, least_steps=0, most_steps=schedule.most_steps // 4)
