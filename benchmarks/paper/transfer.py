"""The paper's Table 3: an MLP fine-tuned for each vertical, and its hidden outputs as features of a vanilla LR."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from benchmarks.paper.baselines import SCHEDULES, constant_margins
from benchmarks.paper.drawn import INPUTS, Drawn
from installcast.config.modelling import Training
from installcast.crosses.discovery import Search
from installcast.crosses.mlp import fine_tuning
from installcast.crosses.mlp_network import Network, Schedule
from installcast.crosses.search_data import SearchData
from installcast.datasets import encode_design
from installcast.metrics.scores import Floats
from installcast.model import Cross, Field
from installcast.schema.roles import GLOBAL
from installcast.training import train_model


def transfer_aucs(search: Search, drawn: Drawn, crosses: Mapping[str, Sequence[Cross]]) -> dict[str, dict[str, float]]:
    """The networks are the paper's: they read the fields and the trees' crosses, and start from no other model."""
    known = tuple(dict.fromkeys(pair for pairs in crosses.values() for pair in pairs))
    whole = replace(search.by_vertical[GLOBAL], known=known)
    shared, schedule = _tuned(whole)
    aucs = {}
    for vertical in [name for name in search.by_vertical if name != GLOBAL]:
        problem, part = replace(search.by_vertical[vertical], known=known), drawn.within(vertical)
        tuned, _ = shared.trained(problem, constant_margins(whole, len(problem)), fine_tuning(schedule))
        design = encode_design(INPUTS.fields, search.encoders, part.next_day.rows)
        scores = {
            "vertical_only": _tuned(problem)[0].margins(design),
            "transfer": tuned.margins(design),
            "transfer_and_lr": _feature_extraction(search, tuned, part, crosses[vertical]),
        }
        aucs[vertical] = {name: part.auc(each) for name, each in scores.items()}
    return aucs


def _tuned(problem: SearchData) -> tuple[Network, Schedule]:
    offsets = constant_margins(problem, len(problem))
    tried = [(*Network(problem, schedule).trained(problem, offsets, schedule), schedule) for schedule in SCHEDULES]
    network, _, schedule = min(tried, key=lambda result: result[1])
    return network, schedule


def _feature_extraction(search: Search, network: Network, part: Drawn, crosses: Sequence[Cross]) -> Floats:
    """Hidden outputs enter the LR as any number does, in quantile bins."""
    fields = [
        Field(name=f"hidden_{unit}", column=f"hidden_{unit}", side="other", numeric=True)
        for unit in range(len(network.output_weights))
    ]

    def extended(rows: pa.Table) -> pa.Table:
        hidden = network.hidden(encode_design(INPUTS.fields, search.encoders, rows))
        for field, outputs in zip(fields, hidden.T, strict=True):
            rows = rows.append_column(field.column, pa.array(outputs.astype(np.float64)))
        return rows

    examples = replace(part.examples, rows=extended(part.examples.rows))
    inputs = replace(INPUTS, fields=(*INPUTS.fields, *fields))
    model = train_model(examples, inputs, crosses, Training(method="vanilla")).model
    return model.predict(extended(part.next_day.rows))
