"""Learning each field's codes from training rows."""

from collections.abc import Mapping, Sequence

import pyarrow as pa

from installcast.config.modelling import Training
from installcast.model import Bins, Encoder, Field, ListEncoder, Vocabulary
from installcast.schema.mapped import mapped, release_pages
from installcast.solver import Design


def learn_encoders(fields: Sequence[Field], rows: pa.Table, training: Training) -> dict[str, Encoder]:
    def learn(field: Field) -> Encoder:
        release_pages()
        column = rows[field.column]
        if field.numeric:
            return Bins.learn(column, training.bins)
        if field.max_values:
            return ListEncoder.learn(column, training.min_count, field.separator, field.max_values)
        if field.clusters is None:
            return Vocabulary.learn(column, training.min_count)
        from installcast.features import cluster_vocabulary  # scikit-learn takes a second to import

        companions = sorted({other.column for other in fields if not (other.numeric or other.is_list)} - {field.column})
        return cluster_vocabulary(column, [rows[name] for name in companions], field.clusters, training.min_count)

    return {field.name: learn(field) for field in fields}


def encode_design(fields: Sequence[Field], encoders: Mapping[str, Encoder], rows: pa.Table) -> Design:
    codes = {field.name: mapped(encoders[field.name].encode(rows[field.column])) for field in fields}
    return Design.of(codes, {name: encoders[name].size for name in codes})
