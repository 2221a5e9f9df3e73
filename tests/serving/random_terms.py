"""A workspace whose models have a random choice of factors, lists and crosses, on any mix of sides."""

import json
from dataclasses import replace
from itertools import combinations

import numpy as np
import pyarrow as pa

from installcast.model import Bins, CrossEncoder, FactorTerm, Field, ListEncoder, Lookup, Model, TableTerm, Vocabulary
from installcast.registry import VerticalState
from tests.serving.handmade import DAY
from tests.serving.storing import set_state, store_release, store_table

ADS = [f"ad{number:03}" for number in range(200)]
USERS = [f"u{number}" for number in range(12)]
WORDS = ["7", "007", "true", "é", "a b", "x", "y"]
FIELDS = (
    Field(name="ad_id", column="c_ad_id", side="demand"),
    Field(name="brand", column="c_brand", side="demand"),
    Field(name="genres", column="c_genres", side="demand", max_values=3, separator="|"),
    Field(name="maker", column="c_maker", side="other"),  # in the ads table
    Field(name="size", column="c_size", side="demand"),  # not in the ads table
    Field(name="seen", column="c_seen", side="pair"),
    Field(name="user_id", column="user_id", side="user"),
    Field(name="segments", column="c_segments", side="user", max_values=100),  # in the users table
    Field(name="apps", column="c_apps", side="user", max_values=4, separator=";"),
    Field(name="depth", column="c_depth", side="context", numeric=True),
    Field(name="os", column="c_os", side="other"),
)
LOOKUPS = (
    Lookup(
        kind="admitted/ads", table="events", key="c_ad_id", on="c_ad_id", columns=("c_brand", "c_genres", "c_maker")
    ),
    Lookup(kind="admitted/users", table="events", key="c_user", on="user_id", columns=("c_segments",)),
)
SETTINGS = {
    "logs": {
        "impressions": {
            "path": "none.csv",
            "columns": {"user": "user", "ad": "ad_id", "clicked": "clicked"},
            "placeholder_users": ["nobody"],
        }
    },
    "tables": {
        "ads": {"path": "ads.csv", "key": "ad_id", "columns": {"target_cpi": "goal"}},
        "users": {"path": "users.csv", "key": "user"},
    },
    "features": {"demand": ["ad_id", "brand", "genres", "size"], "pair": ["seen"]},
}


class RandomTerms:
    def __init__(self, make_project, seed, **serving):
        """An odd seed leaves the ad's list out of the crosses, since with one the ranker always folds."""
        self._random, self._crosses_genres = np.random.default_rng(seed), seed % 2 == 0
        self.project = make_project(SETTINGS | {"serving": serving})
        self.ads = {
            ad: {"brand": self.word(), "genres": "|".join(self.words()), "maker": self.word()}
            | {"goal": str(self._random.uniform(1, 2))}
            for ad in ADS
        }
        self.segments = {user: json.dumps(self.words()) for user in USERS[2:]}
        ads = [{"c_ad_id": ad} | {f"c_{name}": cell for name, cell in row.items()} for ad, row in self.ads.items()]
        store_table(self.project, "admitted/ads", DAY, pa.Table.from_pylist(ads))
        users = pa.table({"c_user": list(self.segments), "c_segments": list(self.segments.values())})
        store_table(self.project, "admitted/users", DAY, users)
        self.models = {task: self._model() for task in ("ctr", "cvr")}
        self.promote(self.models)

    def promote(self, models, version="one"):
        set_state(self.project, "global", VerticalState(champion=store_release(self.project, models, version, DAY)))

    def word(self):
        return self._one_of([*WORDS, "new", None])

    def words(self):
        return [self._one_of([*WORDS, "new", "7.0", " x", ""]) for _ in range(self._random.integers(7))]

    def request(self):
        words = self.words()
        return {
            "user": self._one_of([*USERS, "stranger", "nobody", None]),
            "apps": self._one_of([words, ";".join(words), json.dumps(words)]),
            "depth": self._one_of(["0", "2", "9", None]),
        } | {name: self.word() for name in ("os", "size", "seen")}

    def inline_ad(self):
        own = {"genres": self._one_of([self.words(), "|".join(self.words())]), "brand": self.word()}
        return {"ad_id": self._one_of([*ADS, "new"]), "seen": self.word()} | self._one_of([own, {}])

    def rows(self, request, ads):
        """As training would have them: joined, and with lists as text."""
        user = None if request["user"] == "nobody" else request["user"]
        rows = [{"segments": self.segments.get(user)} | request | self.ads.get(ad["ad_id"], {}) | ad for ad in ads]
        cells = {field.column: [row.get(field.name) for row in rows] for field in FIELDS} | {
            "user_id": [user] * len(ads),
            "c_goal": [row.get("goal") for row in rows],
        }
        texts = {name: [json.dumps(c) if isinstance(c, list) else c for c in column] for name, column in cells.items()}
        return pa.table({name: pa.array(column, pa.string()) for name, column in texts.items()})

    def _one_of(self, choices):
        return choices[self._random.integers(len(choices))]

    def _model(self):
        random, encoders = self._random, {"depth": Bins((1.0, 2.5))}
        for field in (field for field in FIELDS if not field.numeric):
            values = {"ad_id": ADS[:150], "user_id": ["", *USERS]}.get(field.name, ["", *WORDS])
            known = Vocabulary(tuple(values), random.permutation(len(values)).astype(np.int32) + 1)
            encoders[field.name] = ListEncoder(known, field.separator, field.max_values) if field.is_list else known
        names, lists = [field.name for field in FIELDS], {field.name for field in FIELDS if field.is_list}

        def table(fields):
            sizes = [encoders[name].size for name in fields]
            seen = (random.integers(size, size=np.prod(sizes)) for size in sizes)
            cross = CrossEncoder.learn(*seen, min_count=self._one_of([1, 3])) if len(fields) > 1 else None
            return TableTerm(fields, 1 + bool(cross), random.normal(0, 0.2, cross.size if cross else sizes[0]), cross)

        def crosses(length, count):
            crossed = [name for name in names if name != "genres" or self._crosses_genres]
            allowed = [each for each in combinations(crossed, length) if len(lists.intersection(each)) < 2]
            return [table(tuple(random.permutation(each).tolist())) for each in random.permutation(allowed)[:count]]

        rank, order = self._one_of([1, 5, 12]), self._one_of([names, random.permutation(names).tolist()])
        ad, request = (
            {name: random.normal(0, 0.15, (encoders[name].size, rank)).astype(np.float32) for name in side}
            for side in (order[:3], order[3:])
        )
        tables = [*(table((name,)) for name in names), *crosses(2, 20)]
        model = Model(FIELDS, LOOKUPS, encoders, (-1.0, 0.1), (*tables, FactorTerm(request, ad), *crosses(3, 20)))
        plain = tuple(table(term.fields) for term in tables if not lists.intersection(term.fields))
        fields = tuple(field for field in FIELDS if not field.is_list)
        return replace(model, tables_only=Model(fields, LOOKUPS, encoders, (-0.5, 0.0), plain))
