"""Discovery on examples in memory: code them, let a method propose pairs, and vet those into the pool's entries."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import import_module

import numpy as np
from numpy.typing import NDArray

from installcast.config.crosses import Crosses, Method
from installcast.config.modelling import Training
from installcast.crosses.pool import GROWN, Entry, ValuePair, sorted_crosses
from installcast.crosses.search_data import DataByVertical, Proposals, SearchData
from installcast.crosses.vetting import Vetted, vet
from installcast.datasets import GATE, TRAIN, Examples, ModelInputs, encode_design, learn_encoders
from installcast.datasets.split import TUNE_FOLD
from installcast.model import Encoder
from installcast.model.encoding import split_dictionary
from installcast.schema.roles import GLOBAL, Task
from installcast.solver import Design, narrow

_ONE_IMPORT = threading.Lock()  # two threads that import scikit-learn can each meet it half loaded


@dataclass(frozen=True)
class Search:
    """One task's data for each vertical. They share the codes, so that what one has learnt can serve another."""

    task: Task
    by_vertical: DataByVertical
    encoders: Mapping[str, Encoder]
    top_k: int

    @classmethod
    def prepare(
        cls,
        task: Task,
        examples: Examples,
        inputs: ModelInputs,
        verticals: Sequence[str],
        training: Training,
        crosses: Crosses,
        learnt_fields: Iterable[str] = (),
    ) -> "Search":
        examples = examples.take(examples.part != GATE)
        encoders = learn_encoders(inputs.fields, examples.rows.filter(examples.part == TRAIN), training)
        vertical_codes, vertical_names = split_dictionary(examples.rows["vertical"])
        design = encode_design(inputs.fields, encoders, examples.rows)
        whole = SearchData(
            design=_one_value_a_row(design),
            labels=examples.labels,
            weights=examples.weights,
            users=examples.users,
            fold=_periods(examples) if examples.split.by == "time" else examples.fold,
            verticals=vertical_codes,
            vertical_names=tuple(vertical_names.drop_null().to_pylist()),
            known=sorted_crosses((*inputs.crosses, *crosses.pinned)),
            banned=sorted_crosses(crosses.banned),
            learnt_fields=frozenset(learnt_fields),
            list_fields=frozenset(design.lists),
        )
        by_vertical = whole.split_by_vertical(verticals, crosses.max_rows)
        learnable = {vertical: data for vertical, data in by_vertical.items() if data.learnable}
        return cls(task, learnable if GLOBAL in learnable else {}, encoders, crosses.top_k)

    def propose(self, method: Method) -> Proposals:
        if not self.by_vertical:
            return {}
        with _ONE_IMPORT:  # by name, so that a method loads only its own library
            module = import_module(f"installcast.crosses.{method}")
        proposals: Proposals = module.propose(self.by_vertical, self.top_k)
        return proposals

    def with_vetted(self, proposals: Proposals) -> "Search":
        """The search with those proposals that pass vetting already among every model's inputs."""
        vetted = vet(self.by_vertical, proposals, self.top_k)
        passed = [each.fields for chosen in vetted.values() for each in chosen]
        by_vertical = {
            name: replace(each, known=sorted_crosses((*each.known, *passed))) for name, each in self.by_vertical.items()
        }
        return replace(self, by_vertical=by_vertical)

    def entries(self, by_method: Mapping[Method, Proposals]) -> list[Entry]:
        """Vet all the methods' proposals together."""
        merged = {
            vertical: [pair for proposals in by_method.values() for pair in proposals.get(vertical, ())]
            for vertical in self.by_vertical
        }
        return [
            self._entry(vertical, vetted, by_method)
            for vertical, chosen in vet(self.by_vertical, merged, self.top_k).items()
            for vetted in chosen
        ]

    def _entry(self, vertical: str, vetted: Vetted, by_method: Mapping[Method, Proposals]) -> Entry:
        methods = [name for name, lists in by_method.items() if any(vetted.fields in pairs for pairs in lists.values())]
        encoders = [self.encoders[name] for name in vetted.fields]
        return Entry(
            vertical=vertical,
            task=self.task,
            fields=vetted.fields,
            source=methods[0] if methods else GROWN,
            proposed_by=tuple(methods),
            gain=round(vetted.gain.estimate, 6),
            gain_low=round(vetted.gain.low, 6),
            gain_high=round(vetted.gain.high, 6),
            borrowed=vetted.borrowed,
            strongest=tuple(
                ValuePair(
                    values=tuple(encoder.label(code) for encoder, code in zip(encoders, cell.codes, strict=True)),
                    weight=round(cell.weight, 3),
                    rows=cell.rows,
                )
                for cell in vetted.strongest
            ),
        )


def _periods(examples: Examples) -> NDArray[np.uint8]:
    """Folds in the order of time, so that vetting judges each on what earlier rows taught. A moment stays whole."""
    times, training = examples.rows["serve_time"].to_numpy().astype(np.int64), examples.part == TRAIN
    earlier = np.searchsorted(np.sort(times[training]), times[training])
    fold = examples.fold.copy()
    fold[training] = earlier * TUNE_FOLD // max(len(earlier), 1)
    return fold


def _one_value_a_row(design: Design) -> Design:
    """Each list as a column that holds one of the row's values, drawn at random. An empty list holds the empty value.

    A value's rows then still show its interactions, and every method can read the field like any other.
    """
    columns, random = design.select(design.names), np.random.default_rng(0)
    for name, matrix in design.lists.items():
        codes = matrix.indices[random.integers(matrix.indptr[:-1], matrix.indptr[1:])]
        columns += Design((name,), (narrow(codes, design.size(name)),), (design.size(name),))
    return columns
