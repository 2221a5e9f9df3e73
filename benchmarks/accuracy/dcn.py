"""Torch-RecHub's DCNv2, with full-rank cross layers beside an MLP, trained by Adam with averaged weights."""

from collections.abc import Iterator
from copy import deepcopy
from itertools import islice

import numpy as np
import pandas as pd
import torch
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch_rechub.basic.features import DenseFeature, SparseFeature
from torch_rechub.basic.initializers import RandomNormal
from torch_rechub.models.ranking import DCNv2

from benchmarks.accuracy.datasets import Split
from benchmarks.accuracy.encoding import Encoder
from benchmarks.accuracy.tuning import Fitted, Peer, Settings
from installcast.metrics import log_loss

Inputs = dict[str, torch.Tensor]

# A round is half an epoch, since a network on sparse ids is often at its best within the second.
_ROUNDS_AN_EPOCH, _MOST_ROUNDS, _PATIENCE = 2, 80, 3
_BATCHES_AN_EPOCH, _LEAST_BATCH = 128, 128


def _fit(split: Split, settings: Settings, rows: pd.DataFrame, stop: pd.DataFrame | int) -> Fitted:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # weight decay leaves numbers so small that they slow the processor severalfold
    torch.manual_seed(split.number)
    encoder = Encoder(split.data, rows, settings["min_count"])

    def encode(rows: pd.DataFrame) -> Inputs:
        lists = {f"{name}_members": block for name, block in encoder.multi_hot(rows).items()}
        return {name: torch.tensor(values) for name, values in (encoder.codes(rows) | lists).items()}

    inputs, labels = encode(rows), torch.tensor(split.labels(rows), dtype=torch.float32)
    features = [
        SparseFeature(name, encoder.sizes[name], settings["embedding"], initializer=RandomNormal(0, 0.01))
        if name in encoder.sizes
        else DenseFeature(name, values.shape[1])
        for name, values in inputs.items()
    ]
    layers = {"dims": [settings["width"], settings["width"] // 2], "dropout": settings["dropout"]}
    network = DCNv2(features, settings["cross_layers"], layers, use_low_rank_mixture=False)
    torch.nn.init.constant_(network.linear.fc.bias, labels.mean().logit().item())
    rounds = _train(network, inputs, labels, settings)
    if isinstance(stop, int):
        best, best_round = next(islice(rounds, stop - 1, None)), stop
    else:
        validation, least = encode(stop), np.inf
        for number, averaged in enumerate(islice(rounds, _MOST_ROUNDS), 1):
            if (loss := log_loss(split.labels(stop), _predict(averaged, validation))) < least:
                best, best_round, least = deepcopy(averaged), number, loss
            elif number - best_round >= _PATIENCE:
                break
    return Fitted(encode, lambda inputs: _predict(best, inputs), best_round)


def _train(network: DCNv2, inputs: Inputs, labels: torch.Tensor, settings: Settings) -> Iterator[torch.nn.Module]:
    """Yields the moving average of the network after each round."""
    batches = min(_BATCHES_AN_EPOCH, len(labels) // _LEAST_BATCH) // _ROUNDS_AN_EPOCH
    optimizer = torch.optim.Adam(
        network.parameters(), settings["learning_rate"], weight_decay=settings["weight_decay"], fused=True
    )
    averaged = AveragedModel(network, multi_avg_fn=get_ema_multi_avg_fn(1 - 2 / batches), use_buffers=True).eval()
    while True:
        for part in torch.randperm(len(labels)).tensor_split(_ROUNDS_AN_EPOCH):
            for batch in part.tensor_split(batches):
                optimizer.zero_grad()
                probabilities = network({name: values[batch] for name, values in inputs.items()})
                torch.nn.functional.binary_cross_entropy(probabilities, labels[batch]).backward()
                optimizer.step()
                averaged.update_parameters(network)
            yield averaged.module


def _predict(network: torch.nn.Module, inputs: Inputs) -> np.ndarray:
    with torch.inference_mode():
        return network(inputs).double().numpy()


DCN = Peer(
    "dcnv2",
    _fit,
    grid={
        "weight_decay": (1e-6, 1e-5, 1e-4, 1e-3, 1e-2),
        "learning_rate": (0.001, 0.003, 0.01, 0.03),
        "min_count": (1, 2, 5, 20),
        "embedding": (4, 8, 16, 32),
        "dropout": (0.0, 0.2, 0.5),
        "cross_layers": (1, 2, 3),
        "width": (64, 128, 256),
    },
    start={
        "weight_decay": 1e-4,
        "learning_rate": 0.01,
        "min_count": 2,
        "embedding": 8,
        "dropout": 0.2,
        "cross_layers": 2,
        "width": 64,
    },
)
