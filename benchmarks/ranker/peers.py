"""Other ways to rank the same ads. Each prepares all it can, and is timed from the raw request to the top k."""

import math
import string
from collections.abc import Mapping
from itertools import pairwise
from operator import call, itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pylibvw
import vowpalwabbit
from numpy.typing import NDArray

from benchmarks.ranker.problem import FIELDS
from installcast.model import Model
from installcast.schema.roles import Task

_AD_FIELDS = [field for field in FIELDS if field.side == "demand"]
_REQUEST_FIELDS = [field for field in FIELDS if field.side != "demand"]
_ONE = np.float32(1)

Winners = list[tuple[Any, float]]  # ids with their prices


class _Auction:
    def __init__(self, ads: pa.Table, k: int) -> None:
        self._ids, self._k = ads["c_ad_id"].to_pylist(), k
        optimized = np.array([kind.startswith("o") for kind in ads["c_pricing_type"].to_pylist()])
        bids, targets = (ads[name].cast(pa.float64()).to_numpy() for name in ("c_bid", "c_target_cpi"))
        self._values = np.where(optimized, targets, bids).astype(np.float32)
        # Added to the margins, this makes pCVR 1 where the bid is for a click.
        self.offsets = np.array([np.zeros(len(ads)), np.where(optimized, 0, 50)], np.float32)

    def winners(self, negated: NDArray[np.float32]) -> Winners:
        """From minus the margins, 2 x ads, which it overwrites, to ids with their prices."""
        np.exp(negated, out=negated)
        negated += _ONE
        per_click, per_install = negated
        per_install *= per_click
        worth = np.divide(self._values, per_install, out=per_install)
        ads = worth.argpartition(-self._k - 1)[-self._k - 1 :]
        best = sorted(zip(worth[ads].tolist(), ads.tolist(), strict=True), reverse=True)
        return [(self._ids[ad], below * per_click.item(ad)) for (_, ad), (below, _) in pairwise(best)]


class _NumPy:
    """What both layouts share. All is in single precision, with both tasks side by side, in buffers that are kept.

    The weights of an ad's own fields are summed once (the paper's section 4.1.1). The tasks' models were trained on the
    same rows, so one dictionary a field encodes a request for both.
    """

    def __init__(self, models: Mapping[Task, Model], ads: pa.Table, k: int) -> None:
        self._auction, encoders = _Auction(ads, k), models["ctr"].encoders
        self._names = [field.name for field in _REQUEST_FIELDS]
        self._encoders = [encoders[name].encode_one for name in self._names]
        self._cells = itemgetter(*self._names)
        ad_codes = {field.name: encoders[field.name].encode(ads[field.column]) for field in _AD_FIELDS}
        # For each of the ad's fields, the codes that these ads have, and each ad's place among those.
        values = {name: np.unique(codes, return_inverse=True) for name, codes in ad_codes.items()}
        self._places = {name: places for name, (_, places) in values.items()}
        self._sizes = {name: encoders[name].size for name in self._names}
        self._own = -self._auction.offsets - np.array(
            [[sum(model.intercepts)] for model in models.values()], np.float32
        )
        # Minus the weights, by the request's field and the ad's: request's codes x tasks x ad's values.
        self._crosses: dict[tuple[str, str], NDArray[np.float32]] = {}
        fewest = min(values, key=lambda name: len(values[name][0]))  # carries the weights of the request's own fields
        for task, model in enumerate(models.values()):
            for term in model.terms:
                of_request = next((name for name in term.fields if name not in ad_codes), None)
                of_ad = next((name for name in term.fields if name in ad_codes), fewest)
                if of_request is None:
                    self._own[task] -= term.margins(ad_codes)
                    continue
                rows, across = np.meshgrid(np.arange(self._sizes[of_request]), values[of_ad][0], indexing="ij")
                table = self._crosses.setdefault(
                    (of_request, of_ad), np.zeros((len(rows), 2, rows.shape[1]), np.float32)
                )
                table[:, task] -= term.margins({of_request: rows.ravel(), of_ad: across.ravel()}).reshape(rows.shape)

    def _codes(self, request: Mapping[str, str]) -> NDArray[np.intp]:
        return np.fromiter(map(call, self._encoders, self._cells(request)), np.intp, len(self._encoders))


class Folded(_NumPy):
    """The request's rows of the crosses are summed into one table for each ad field, which each ad then reads."""

    def __init__(self, models: Mapping[Task, Model], ads: pa.Table, k: int) -> None:
        super().__init__(models, ads, k)
        by_ad_field = {name: [of for of, other in self._crosses if other == name] for name in self._places}
        by_ad_field = {name: crossed for name, crossed in by_ad_field.items() if crossed}
        widths = [2 * (int(self._places[name].max()) + 1) for name in by_ad_field]
        self._table, starts = np.empty(sum(widths), np.float32), np.cumsum([0, *widths])
        self._folds, fields, firsts, slots = [], [], [], []
        self._rows = np.empty(len(self._crosses), np.intp)
        for (name, crossed), start, width in zip(by_ad_field.items(), starts, widths, strict=False):
            stacked = np.concatenate([self._crosses.pop((of, name)) for of in crossed]).reshape(-1, width)
            rows, taken = self._rows[len(fields) :][: len(crossed)], np.empty((len(crossed), width), np.float32)
            self._folds.append(
                (stacked.take, rows, taken, np.ones(len(crossed), np.float32).dot, self._table[start:][:width])
            )
            fields += map(self._names.index, crossed)
            firsts += np.cumsum([0, *(self._sizes[of] for of in crossed[:-1])]).tolist()
            slots.append(start + np.append(self._places[name], self._places[name] + width // 2))
        self._fields, self._firsts, self._slots = np.array(fields), np.array(firsts), np.array(slots, np.intp)
        self._gains = np.vstack([np.empty(self._slots.shape, np.float32), self._own.ravel()])
        self._sum, self._margins = np.ones(len(self._gains), np.float32).dot, np.empty_like(self._own)
        self.megabytes = sum(take.__self__.nbytes for take, *_ in self._folds) / 1e6

    def __call__(self, request: Mapping[str, str]) -> Winners:
        np.add(self._codes(request)[self._fields], self._firsts, out=self._rows)
        for take, rows, taken, add_up, table in self._folds:
            add_up(take(rows, 0, taken, "wrap"), table)
        self._table.take(self._slots, None, self._gains[:-1], "wrap")
        self._sum(self._gains, self._margins.ravel())
        return self._auction.winners(self._margins)


class Dense(_NumPy):
    """For each value of each of the request's fields, a row holds what it adds to every ad, however large that is."""

    def __init__(self, models: Mapping[Task, Model], ads: pa.Table, k: int) -> None:
        super().__init__(models, ads, k)
        self._firsts = np.cumsum([0, *self._sizes.values()])
        table = np.zeros((self._firsts[-1], *self._own.shape), np.float32)
        table[: self._firsts[1]] = self._own
        while self._crosses:
            (of_request, of_ad), weights = self._crosses.popitem()
            table[self._firsts[self._names.index(of_request)] :][: len(weights)] += weights.take(self._places[of_ad], 2)
        self._table, self._firsts = table.reshape(len(table), -1), self._firsts[:-1]
        self._taken, self._margins = np.empty((len(self._names), self._own.size), np.float32), np.empty_like(self._own)
        self._sum, self.megabytes = np.ones(len(self._names), np.float32).dot, table.nbytes / 1e6

    def __call__(self, request: Mapping[str, str]) -> Winners:
        self._sum(self._table.take(self._codes(request) + self._firsts, 0, self._taken, "wrap"), self._margins.ravel())
        return self._auction.winners(self._margins)


class VowpalWabbit:
    """One call a task scores all the ads, which were parsed once; only the request's shared line is parsed each time.

    Its weights are random, in a table that would hold ours, since only its time is compared.
    """

    def __init__(self, models: Mapping[Task, Model], ads: pa.Table, k: int) -> None:
        self._auction = _Auction(ads, k)
        self._letters = dict(zip((field.name for field in FIELDS), string.ascii_letters, strict=False))
        lines = [
            " ".join(f"|{self._letters[field.name]} {_word(ad[field.column])}" for field in _AD_FIELDS)
            for ad in ads.to_pylist()
        ]
        self._tasks = []
        for model in models.values():
            bits = math.ceil(math.log2(sum(len(term.weights) for term in model.terms)))
            pairs = ["".join(self._letters[name] for name in term.fields) for term in model.terms if term.cross]
            options = f"--quiet --testonly --sgd --random_weights -b {bits} --cb_adf --cb_type mtr".split()
            workspace = vowpalwabbit.Workspace(arg_list=[*options, *(f"--quadratic={pair}" for pair in pairs)])
            self._tasks.append((workspace, [None, *(workspace.example(line) for line in lines)]))

    def __call__(self, request: Mapping[str, str]) -> Winners:
        shared = "shared " + " ".join(f"|{self._letters[name]} {_word(value)}" for name, value in request.items())
        margins = []
        for workspace, examples in self._tasks:
            examples[0] = workspace.example(shared)
            pylibvw.vw.predict_multi(workspace, examples)  # past the wrapper, which checks every example
            margins.append(examples[0].get_action_scores() or examples[1].get_action_scores())
        return self._auction.winners(-np.array(margins, np.float32) - self._auction.offsets)


def _word(value: str | None) -> str:
    return (value or "none").replace(" ", "_").replace(":", "_")
