"""The topics of ads and of words, from each copy of the ads table.

The topics are the ads' categories, so a topic is the same on every day. A word votes for the category whose ads use it
most, and a text's interest vector is the sum of its words' votes. Only that day's copy is read, and it is known at the
day's start: a new ad has its topics on its first day.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial
from itertools import chain
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from installcast.features.artifact import Snapshot
from installcast.features.feature import KEY, Synthesis, column_of, table_column
from installcast.features.sql_fragments import PARTS, top_two
from installcast.lake import ADMITTED, Kind, Manifest, Output, Params, Project, Runtime, Step
from installcast.lake.engine import Engine
from installcast.model import Field, Lookup
from installcast.schema.columns import stored_name
from installcast.schema.hashing import fingerprint

MAIN_TOPIC, SIDE_TOPIC = "ad_topic", "ad_side_topic"
# A word is a run of letters and digits, as Python and as SQL spell it.
_WORD, SQL_WORD = r"[^\W_]+", r"[\p{L}\p{N}]+"
# Weaker votes of words and smaller shares of an ad are noise, and would only make the tables long.
_LEAST_WEIGHT = 0.1
_TABLES = {"words": "word", "vectors": KEY}


class TopicParams(Params, frozen=True):
    """Stored columns of the ads table."""

    key: str
    category: str
    text: list[str]


TOPICS = Kind("topics", TopicParams, Snapshot, (*_TABLES, "ads"), added=tuple(TopicParams.model_fields))


@dataclass(frozen=True)
class Topics:
    runtime: Runtime
    params: TopicParams
    on: str

    @classmethod
    def of(cls, project: Project) -> Self | None:
        """The topics, unless the settings name no text of ads."""
        ads, chosen = project.settings.tables.ads, project.settings.synthesized.ad_interests
        if ads is None or not chosen.text:
            return None
        params = TopicParams(
            key=stored_name(ads.key),
            category=table_column(project, "ads", chosen.category, "synthesized.ad_interests.category"),
            text=[table_column(project, "ads", name, "synthesized.ad_interests.text") for name in chosen.text],
        )
        return cls(project, params, stored_name(ads.joins or ads.key))

    @property
    def kind(self) -> str:
        return TOPICS.path(self._scope)

    @property
    def _scope(self) -> str:
        return fingerprint([self.params.key, self.params.category, self.params.text])[:8]

    def steps(self) -> list[Step]:
        lake, ads = self.runtime.lake, ADMITTED.path("ads")
        copies = filter(None, (lake.manifest(ads, key) for key in lake.keys(ads)))
        return [
            TOPICS.step(self.runtime, [self._scope], copy.key, self.params, [copy], partial(_build, copy))
            for copy in copies
        ]

    def synthesis(self) -> Synthesis:
        fields = tuple(Field(name=name, column=column_of(name), side="demand") for name in (MAIN_TOPIC, SIDE_TOPIC))
        return Synthesis(fields, (self._lookup,))

    def as_of(self, day: date) -> list[Manifest]:
        manifest = self._lookup.manifest(self.runtime.lake, day)
        return [manifest] if manifest else []

    def define(self, engine: Engine, table: str, day: date) -> None:
        """Define the view `words` (word, topic, weight) or `vectors` (entity, topic, weight) as of `day`."""
        columns = {_TABLES[table]: "VARCHAR", "topic": "VARCHAR", "weight": "BIGINT"}
        engine.view(table, engine.paths(self.runtime.lake, self.as_of(day), table), columns)

    @property
    def _lookup(self) -> Lookup:
        columns = (column_of(MAIN_TOPIC), column_of(SIDE_TOPIC))
        return Lookup(kind=self.kind, table="ads", key=KEY, on=self.on, columns=columns)


def _build(copy: Manifest, runtime: Runtime, params: TopicParams, output: Output) -> Snapshot:
    with runtime.engine() as engine:
        columns = dict.fromkeys((params.key, params.category, *params.text), "VARCHAR")
        engine.view("ads", engine.paths(runtime.lake, [copy], "events"), columns)
        ads = engine.query(f"""
            SELECT {params.key} AS ad, {params.category} AS category,
                CONCAT_WS(' ', {params.category}, {", ".join(params.text)}) AS words
            FROM ads ORDER BY ad""").to_pydict()
        if not any(re.search(_WORD, category or "") for category in ads["category"]):
            return Snapshot()
        paths = {table: output.path(table) for table in _TABLES}
        for table, rows in _learn(ads["ad"], ads["category"], ads["words"]).items():
            pyarrow.parquet.write_table(rows, paths[table])
        engine.view("vectors", [paths["vectors"]], {})
        select = f"""
            SELECT {KEY}, best AS {column_of(MAIN_TOPIC)}, second_best AS {column_of(SIDE_TOPIC)}
            FROM ({top_two(f"SELECT {KEY}, topic, weight AS score FROM vectors", KEY)}) AS best"""
        return Snapshot(rows=engine.write(select, output.path("ads")))


def _learn(ads: Sequence[str], categories: Sequence[str | None], texts: Sequence[str]) -> dict[str, pa.Table]:
    """Each word's vote and each ad's vector.

    A category's profile is the sum of its ads' TF-IDF vectors, scaled to sum to 1. Of K categories, let the one whose
    profile holds most of a word hold the share s of it. A word in n ads then votes for that category with the weight
    (s - 1/K) / (1 - 1/K) * n / (n + 1), which is 0 for a word that all use alike.
    """
    from scipy import sparse

    words, usage = _tf_idf(texts)
    topics = sorted(set(filter(None, categories)))
    positions = {topic: position for position, topic in enumerate(topics)}
    known = [(positions[category], row) for row, category in enumerate(categories) if category]
    members = sparse.csr_matrix((np.ones(len(known)), np.transpose(known)), shape=(len(topics), len(ads)))
    shares = _normalised(_normalised(members @ usage).T)  # (words, topics)

    chance, users = 1 / max(len(topics), 2), usage.getnnz(axis=0)
    weights = (shares.max(axis=1).toarray().ravel() - chance) / (1 - chance) * users / (users + 1)
    voters = np.flatnonzero(weights >= _LEAST_WEIGHT)
    favourites = np.ravel(shares.argmax(axis=1))[voters]
    votes = sparse.csr_matrix((weights[voters], (voters, favourites)), shape=shares.shape)
    return {
        "words": _as_rows("words", words, topics, votes),
        "vectors": _as_rows("vectors", ads, topics, _normalised(usage @ votes)),
    }


def _tf_idf(texts: Sequence[str]) -> tuple[list[str], Any]:
    """The words in order, and a sparse matrix (texts, words) as scikit-learn's, which takes seconds to import."""
    from scipy import sparse

    split = [re.findall(_WORD, text.lower()) for text in texts]
    found = pa.array(chain.from_iterable(split), pa.string())
    words = found.unique().sort()
    places = np.repeat(np.arange(len(texts)), list(map(len, split))), pc.index_in(found, words).to_numpy()
    usage = sparse.csr_matrix((np.ones(len(found)), places), shape=(len(texts), len(words)))
    usage.data *= (np.log((1 + len(texts)) / (1 + usage.getnnz(axis=0))) + 1)[usage.indices]
    return words.to_pylist(), _normalised(usage, 2)


def _normalised(matrix: Any, power: int = 1) -> Any:
    """Each row of a sparse matrix of positive numbers, divided by its norm."""
    rows = matrix.tocsr(copy=True)
    rows.data /= np.repeat(np.ravel(rows.power(power).sum(axis=1)) ** (1 / power), np.diff(rows.indptr))
    return rows


def _as_rows(table: str, owners: Sequence[str], topics: Sequence[str], weights: Any) -> pa.Table:
    """A sparse matrix (owners, topics) as a table."""
    cells = weights.tocoo()
    kept = cells.data >= _LEAST_WEIGHT
    return pa.table(
        {
            _TABLES[table]: pa.array(owners, pa.string()).take(cells.row[kept]),
            "topic": pa.array(topics, pa.string()).take(cells.col[kept]),
            "weight": np.rint(cells.data[kept] * PARTS).astype(np.int64),
        }
    )
