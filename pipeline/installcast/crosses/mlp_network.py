"""A multilayer perceptron on one-hot fields, trained with early stopping on the tuning rows."""

import math
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.optim.adam import adam

from installcast.crosses.search_data import SearchData, cross_codes
from installcast.metrics import log_loss, sigmoid
from installcast.metrics.scores import Floats
from installcast.solver import Design, narrow
from installcast.solver.design import Codes

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
_LEAST_ROWS, _MOST_VALUES = 20, 2000  # of a value, and of a field
_SCORED_TOGETHER = 20_000
_MOST_TUNING_ROWS = 50_000
_STEPS_APART, _SAMPLES_AVERAGED = 5, 6  # of the weights that are averaged
_LEAST_GAIN = 2e-4  # a check that lowers the tuning rows' log loss by a smaller share counts as a stall
_LEAST_SCALE = 0.1  # a value that damping would scale down further has no weights
_ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False, "maximize": False, "fused": True}
# Each unit of the first layer reads a random few of the fields. Where all read all, the noise of many fields together
# drowns a real pair, and the network overfits before it has learnt more than the strongest.
_SHARE_READ, _LEAST_READ = 0.25, 4


@dataclass(frozen=True)
class Schedule:
    widths: tuple[int, ...] = (96, 32, 8)
    learning_rate: float = 0.005
    l2: float = 100  # of the first layer, against the loss summed over rows
    # A value seen n times enters as n / (n + damping), since Adam would move a rare value as far as a common one.
    damping: float = 1000
    patience: int = 3
    least_steps: int = 200  # a new network's loss is flat at first
    most_steps: int = 1500


class Features:
    """Numbers the one-hot features of the fields and known crosses. Feature 0 stands for every rare value."""

    def __init__(self, data: SearchData, least_rows: float) -> None:
        self._crosses = {pair: cross_codes(data.design, pair)[0] for pair in data.known}
        sizes = (*data.design.sizes, *(encoder.size for encoder in self._crosses.values()))
        self._numbers: list[Codes] = []
        counts: list[Codes] = [np.zeros(1, np.intp)]
        for codes, size in zip(self._columns(data.design), sizes, strict=True):
            seen = np.bincount(codes[data.is_training], minlength=size)
            kept = np.argsort(-seen, kind="stable")[:_MOST_VALUES]
            kept = kept[seen[kept] >= least_rows]
            self._numbers.append(np.zeros(size, np.int32))
            self._numbers[-1][kept] = sum(map(len, counts)) + np.arange(len(kept))
            counts.append(seen[kept])
        self.rows = np.concatenate(counts)  # how often training saw each feature
        self.columns = np.repeat(np.arange(len(counts)), [len(each) for each in counts])

    def active(self, design: Design) -> Tensor:
        """Shape (rows, fields and crosses)."""
        numbered = [numbers[codes] for numbers, codes in zip(self._numbers, self._columns(design), strict=True)]
        return torch.from_numpy(np.column_stack(numbered)).to(DEVICE)

    def _columns(self, design: Design) -> list[Codes]:
        crossed = (encoder.encode(*map(design.column, pair)) for pair, encoder in self._crosses.items())
        return [*design.columns, *crossed]

    def __deepcopy__(self, _memo: object) -> Self:
        return self  # it never changes, so copies of a network share it


class _SumOfRows(torch.autograd.Function):
    """`embedding_bag`, with a gradient that is another such sum. On a CPU, PyTorch's own takes eight times as long."""

    @staticmethod
    def forward(context: Any, active: Tensor, table: Tensor) -> Tensor:
        context.active, context.features = active, len(table)
        return nn.functional.embedding_bag(active, table.detach(), mode="sum")

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[None, Tensor]:
        features = narrow(context.active.cpu().numpy().ravel(), context.features)  # narrow codes sort quickest
        counts = np.bincount(features, minlength=context.features)
        by_feature = (np.argsort(features, kind="stable") // context.active.shape[1], np.cumsum(counts) - counts)
        rows, starts = (torch.from_numpy(each).to(DEVICE) for each in by_feature)
        return None, nn.functional.embedding_bag(rows, gradients[0].contiguous(), starts, mode="sum")


class Network(nn.Module):
    """The first layer sums the active features' weights, which is the paper's equation 5.1 for a sparse input."""

    def __init__(self, data: SearchData, schedule: Schedule) -> None:
        super().__init__()
        self._features, widths = Features(data, max(_LEAST_ROWS, schedule.damping * _LEAST_SCALE)), schedule.widths
        rows = torch.from_numpy(self._features.rows).float()[:, None]
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            columns = self._features.columns
            reads = torch.rand(columns[-1] + 1, widths[0]) < max(_SHARE_READ, _LEAST_READ / len(data.design.names))
            self.scales = nn.Buffer(rows / (rows + schedule.damping) * reads[columns])
            self.first = nn.Parameter(torch.randn(len(rows), widths[0]) * self.scales / 16)
            layers = [part for pair in pairwise(widths) for part in (nn.Linear(*pair), nn.ReLU())]
            # Normalised, so that the penalty makes features compete and cannot silence them all.
            self.upper = nn.Sequential(nn.BatchNorm1d(widths[0], affine=False), nn.ReLU(), *layers)
            self.output = nn.Linear(widths[-1], 1)
        self.to(DEVICE).eval()

    def forward(self, active: Tensor) -> Tensor:
        """The top hidden layer's outputs."""
        summed = _SumOfRows.apply(active, self.first * self.scales)  # type: ignore[no-untyped-call]
        hidden: Tensor = self.upper(summed)
        return hidden

    @torch.no_grad()
    def hidden(self, design: Design) -> NDArray[np.float32]:
        return torch.cat([self(block) for block in self._features.active(design).split(_SCORED_TOGETHER)]).cpu().numpy()

    @property
    def output_weights(self) -> NDArray[np.float32]:
        weights: NDArray[np.float32] = self.output.weight.detach().cpu().numpy()[0]
        return weights

    def margins(self, design: Design) -> Floats:
        """Without the offsets that it was trained with."""
        return np.asarray(self.hidden(design) @ self.output_weights + self.output.bias.item(), np.float64)

    def trained(self, data: SearchData, offsets: Floats, schedule: Schedule) -> tuple[Self, float]:
        """A copy trained on from these weights, as it was when best for the tuning rows, and its log loss there."""
        held_out = np.flatnonzero(~data.is_training)[:_MOST_TUNING_ROWS]
        tuning = data.take(held_out)

        def loss_of(network: Self) -> float:
            return log_loss(tuning.labels, sigmoid(offsets[held_out] + network.margins(tuning.design)), tuning.weights)

        best, best_loss, stalled = self, loss_of(self), 0
        for step, network in deepcopy(self)._descend(data, offsets, schedule):
            loss = loss_of(network)
            stalled = 0 if loss < best_loss * (1 - _LEAST_GAIN) else stalled + 1
            if loss < best_loss:
                best, best_loss = deepcopy(network), loss
            if stalled >= schedule.patience and step >= schedule.least_steps:
                break
        return best, best_loss

    def _descend(self, data: SearchData, offsets: Floats, schedule: Schedule) -> Iterator[tuple[int, Self]]:
        """Run Adam, yielding a moving average of the weights after each pass over the rows, or each 100 steps."""
        training = np.flatnonzero(data.is_training)
        active, total = self._features.active(data.design), data.weights[training].sum()
        columns = (data.labels, data.weights * len(training) / total, offsets)
        targets = torch.from_numpy(np.column_stack(columns)).float().to(DEVICE)
        optimizer, average = _Adam(list(self.parameters()), schedule, total), deepcopy(self)
        states = zip(average.state_dict().values(), self.state_dict().values(), strict=True)
        followed = [(mean, latest) for mean, latest in states if mean.is_floating_point()]
        batch = int(np.clip(len(training) // 64, 256, 2048))
        steps_between_checks = min(math.ceil(len(training) / batch), 100)
        self.train()
        for step, chosen in enumerate(islice(_batches(training, batch), schedule.most_steps), start=1):
            labels, weights, margins = targets[chosen].T
            margins = margins + self.output(self(active[chosen]))[:, 0]
            optimizer.step((weights * (nn.functional.softplus(margins) - labels * margins)).mean())
            is_checked = step % steps_between_checks == 0
            for mean, latest in followed if is_checked or step % _STEPS_APART == 0 else ():
                mean.lerp_(latest, 1 / min(math.ceil(step / _STEPS_APART), _SAMPLES_AVERAGED))
            if is_checked:
                yield step, average


class _Adam:
    """PyTorch's Adam by its function. Its class imports the compiler, which takes longer than a small fit."""

    def __init__(self, weights: list[Tensor], schedule: Schedule, total_weight: float) -> None:
        """All weights have a slight penalty. The first layer's, which come first, also have the schedule's."""
        self._weights, self._first_l2 = weights, schedule.l2 / total_weight
        self._options: dict[str, Any] = _ADAM | {"lr": schedule.learning_rate, "weight_decay": 1 / total_weight}
        self._means, self._squares = ([torch.zeros_like(each) for each in weights] for _ in range(2))
        self._steps = [torch.zeros((), device=DEVICE) for _ in weights]

    def step(self, loss: Tensor) -> None:
        gradients = list(torch.autograd.grad(loss, self._weights))
        with torch.no_grad():
            gradients[0].add_(self._weights[0], alpha=self._first_l2)
            adam(self._weights, gradients, self._means, self._squares, [], self._steps, **self._options)


def _batches(rows: NDArray[np.intp], size: int) -> Iterator[Tensor]:
    random = np.random.default_rng(0)
    while True:
        yield from torch.from_numpy(random.permutation(rows)).to(DEVICE).tensor_split(math.ceil(len(rows) / size))
