"""Other ways to rank the same ads. Each prepares all it can, and is timed from the raw request to the top k."""

import math
import string
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pylibvw
import vowpalwabbit
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import expit

from benchmarks.ranker.problem import FIELDS
from installcast.model import Model, Term
from installcast.schema.roles import Task

_AD_FIELDS = [field for field in FIELDS if field.side == "demand"]
_REQUEST_FIELDS = [field for field in FIELDS if field.side != "demand"]


class _Auction:
    def __init__(self, ads: pa.Table, k: int) -> None:
        self._ids, self._k = ads["c_ad_id"].to_pylist(), k
        self._optimized = np.array([kind.startswith("o") for kind in ads["c_pricing_type"].to_pylist()])
        bids, targets = (ads[name].cast(pa.float64()).to_numpy() for name in ("c_bid", "c_target_cpi"))
        self._values = np.where(self._optimized, targets, bids)

    def winners(self, margins: NDArray[np.floating]) -> list[tuple[str, float]]:
        """From 2 x ads margins to ids with their prices."""
        pctr, pcvr = expit(margins)
        worth = self._values * pctr * np.where(self._optimized, pcvr, 1)
        best = np.argpartition(worth, -self._k - 1)[-self._k - 1 :]
        best = best[np.argsort(-worth[best])]
        prices = worth[best[1:]] / pctr[best[:-1]]
        return [(self._ids[ad], price) for ad, price in zip(best[:-1].tolist(), prices.tolist(), strict=True)]


class Vanilla:
    """The paper's vanilla scoring: build every ad's one-hot vector, then take one sparse product for both tasks.

    Each term has a dense table, from the codes of the request and the ad to the feature's number, however large it is.
    So all the vectors come of one addition and one `take`, straight into the matrix's own indices.
    """

    def __init__(self, models: Mapping[Task, Model], ads: pa.Table, k: int) -> None:
        self._auction = _Auction(ads, k)
        self._encoders = [
            (model.encoders[field.name].encode_one, field.name)
            for model in models.values()
            for field in _REQUEST_FIELDS
        ]
        names = [field.name for field in _REQUEST_FIELDS]
        tables, cells, widths, sources, weights = [], [], [], [], []
        for number, model in enumerate(models.values()):
            ad_codes = {field.name: model.encoders[field.name].encode(ads[field.column]) for field in _AD_FIELDS}
            for term in model.terms:
                table, columns, request_field = _dense_table(model, term, ad_codes, len(ads))
                cells.append(columns + sum(map(len, tables)))
                tables.append((table + sum(map(len, weights))).astype(np.int32).ravel())
                widths.append(table.shape[1] if request_field else 0)
                sources.append(number * len(names) + names.index(request_field or names[0]))
                weights.append(term.weights)
        terms = len(cells) // 2
        self._features, self._weights = np.concatenate(tables), np.concatenate(weights).astype(np.float32)
        self._cells = np.ascontiguousarray(np.reshape(cells, (2, terms, -1)).transpose(0, 2, 1), np.intp)
        self._widths, self._sources = np.reshape(widths, (2, 1, terms)), np.reshape(sources, (2, 1, terms))
        self._intercepts = np.array([[sum(model.intercepts)] for model in models.values()], np.float32)
        self._scratch, size = np.empty_like(self._cells), self._cells.size
        self._matrix = sparse.csr_array(
            (np.ones(size, np.float32), np.zeros(size, np.int32), np.arange(0, size + 1, terms, dtype=np.int32)),
            (2 * len(ads), len(self._weights)),
        )

    def __call__(self, request: Mapping[str, str]) -> list[tuple[str, float]]:
        codes = np.array([encode(request[name]) for encode, name in self._encoders])
        np.add(self._cells, codes[self._sources] * self._widths, out=self._scratch)
        self._features.take(self._scratch.ravel(), out=self._matrix.indices, mode="wrap")
        return self._auction.winners((self._matrix @ self._weights).reshape(2, -1) + self._intercepts)


def _dense_table(
    model: Model, term: Term, ad_codes: Mapping[str, np.ndarray], ads: int
) -> tuple[np.ndarray, np.ndarray, str | None]:
    """The term's codes by request code and ad value; each ad's column in that; and the request's field."""
    of_request = next((name for name in term.fields if name not in ad_codes), None)
    of_ad = next((name for name in term.fields if name in ad_codes), None)
    present, columns = np.unique(ad_codes[of_ad] if of_ad else np.zeros(ads, int), return_inverse=True)
    rows, across = np.meshgrid(np.arange(model.encoders[of_request].size if of_request else 1), present, indexing="ij")
    codes = term.codes({of_request or "": rows.ravel(), of_ad or "-": across.ravel()})
    return codes.astype(np.int64).reshape(rows.shape), columns, of_request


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

    def __call__(self, request: Mapping[str, str]) -> list[tuple[str, float]]:
        shared = "shared " + " ".join(f"|{self._letters[name]} {_word(value)}" for name, value in request.items())
        margins = []
        for workspace, examples in self._tasks:
            examples[0] = workspace.example(shared)
            pylibvw.vw.predict_multi(workspace, examples)  # past the wrapper, which checks every example
            margins.append(examples[0].get_action_scores() or examples[1].get_action_scores())
        return self._auction.winners(np.array(margins))


def _word(value: str | None) -> str:
    return (value or "none").replace(" ", "_").replace(":", "_")
