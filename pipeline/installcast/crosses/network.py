"""A multilayer perceptron on one-hot fields, trained with early stopping on the tuning users."""

import copy
import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from installcast.crosses.problem import Problem
from installcast.metrics import log_loss, sigmoid
from installcast.metrics.scores import Floats
from installcast.solver import Design

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
_MOST_VALUES = 2000  # for each field
_SCORED_TOGETHER = 20_000


@dataclass(frozen=True)
class Schedule:
    widths: tuple[int, ...] = (32, 32, 8)
    learning_rate: float = 0.005
    weight_decay: float = 0.1
    # A value seen n times enters as n / (n + damping), since Adam would move a rare value as far as a common one.
    damping: float = 300
    patience: int = 3
    most_steps: int = 3000


@dataclass(frozen=True)
class Rows:
    """A network's input: for each row and field, the position of the active value among all one-hot features."""

    features: Tensor
    problem: Problem
    offsets: Floats  # added to the network's output


class Network(nn.Module):
    """The first layer sums the active features' columns, which is equation 5.1 for a sparse input."""

    def __init__(self, design: Design, is_training: NDArray[np.bool_], schedule: Schedule) -> None:
        super().__init__()
        self._positions, counts = [], [np.zeros(1)]
        for codes, size in zip(design.columns, design.sizes, strict=True):
            seen = np.bincount(codes[is_training], minlength=size)
            kept = np.argsort(-seen, kind="stable")[:_MOST_VALUES]
            kept = kept[seen[kept] >= schedule.damping / 20]
            positions = np.zeros(size, np.int32)  # feature 0 stands for every rare value, and is always silent
            positions[kept] = sum(map(len, counts)) + np.arange(len(kept))
            self._positions.append(positions)
            counts.append(seen[kept])
        rows = torch.from_numpy(np.concatenate(counts)).float()
        self.scales = nn.Buffer((rows / (rows + schedule.damping))[:, None])
        widths = schedule.widths
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            self.first = nn.Parameter(
                torch.randn(len(rows), widths[0]) * self.scales * 0.3 / math.sqrt(len(design.names))
            )
            layers = [part for pair in pairwise(widths) for part in (nn.Linear(*pair), nn.ReLU())]
            self.upper = nn.Sequential(nn.ReLU(), *layers)
            self.output = nn.Linear(widths[-1], 1)
        nn.init.zeros_(self.output.bias)
        self.to(DEVICE)

    def rows(self, design: Design, problem: Problem, offsets: Floats) -> Rows:
        columns = [positions[codes] for positions, codes in zip(self._positions, design.columns, strict=True)]
        return Rows(torch.from_numpy(np.column_stack(columns)).to(DEVICE), problem, offsets)

    def forward(self, features: Tensor) -> Tensor:
        """The top hidden layer's outputs."""
        hidden: Tensor = self.upper(nn.functional.embedding_bag(features, self.first * self.scales, mode="sum"))
        return hidden

    @torch.no_grad()
    def hidden(self, features: Tensor) -> NDArray[np.float32]:
        return torch.cat([self(block) for block in features.split(_SCORED_TOGETHER)]).cpu().numpy()

    @property
    def output_weights(self) -> NDArray[np.float32]:
        return self.output.weight.detach().cpu().numpy()[0]

    def margins(self, features: Tensor) -> Floats:
        return np.asarray(self.hidden(features) @ self.output_weights + self.output.bias.item(), np.float64)

    def trained(self, rows: Rows, schedule: Schedule) -> tuple[Self, float]:
        """A copy trained on from these weights, as it was when best for the tuning users, and its log loss there."""
        problem, network = rows.problem, copy.deepcopy(self)
        training, tuning = np.flatnonzero(problem.is_training), np.flatnonzero(~problem.is_training)
        columns = (problem.labels, problem.weights / problem.weights.mean(), rows.offsets)
        targets = torch.from_numpy(np.column_stack(columns)).float().to(DEVICE)
        optimizer = torch.optim.AdamW(
            network.parameters(), lr=schedule.learning_rate, weight_decay=schedule.weight_decay, fused=True
        )

        def held_out_loss() -> float:
            margins = rows.offsets[tuning] + network.margins(rows.features[tuning])
            return log_loss(problem.labels[tuning], sigmoid(margins), problem.weights[tuning])

        batch = int(np.clip(len(training) // 64, 128, 2048))
        steps_between_checks = min(math.ceil(len(training) / batch), 100)
        best, best_loss, stalled = self, held_out_loss(), 0
        random, waiting = np.random.default_rng(0), []
        for step in range(1, schedule.most_steps + 1):
            waiting = waiting or list(torch.from_numpy(random.permutation(training)).to(DEVICE).split(batch))[::-1]
            chosen = waiting.pop()
            labels, weights, offsets = targets[chosen].T
            margins = offsets + network.output(network(rows.features[chosen]))[:, 0]
            optimizer.zero_grad()
            ((weights * (nn.functional.softplus(margins) - labels * margins)).sum() / batch).backward()
            optimizer.step()
            if step % steps_between_checks == 0:
                loss = held_out_loss()
                best, best_loss, stalled = (
                    (copy.deepcopy(network), loss, 0) if loss < best_loss else (best, best_loss, stalled + 1)
                )
                if stalled == schedule.patience:
                    break
        return best, best_loss
