"""A workspace with random models and every kind of field, and the scores that it should give by plain joins."""

from datetime import UTC, date, datetime

import numpy as np
import pyarrow as pa

from installcast import Ranker
from installcast.model import Bins, CrossEncoder, Field, Lookup, Model, TableTerm, Vocabulary
from installcast.registry import Challenger, VerticalState
from tests.serving.storing import set_state, store_release, store_table

DAY = date(2026, 3, 2)
NOON = datetime(2026, 3, 3, 12, tzinfo=UTC)
AD_COUNT = 300

FIELDS = (
    Field(name="ad_id", column="c_ad_id", side="demand"),
    Field(name="campaign", column="c_campaign", side="demand"),
    Field(name="campaign_cluster", column="c_campaign", side="demand", clusters=3),
    Field(name="rating", column="c_rating", side="demand", numeric=True),
    Field(name="campaign_past_ctr", column="s_campaign_past_ctr", side="demand"),
    Field(name="vertical", column="c_vertical", side="supply"),
    Field(name="Age Group", column="c_age_group", side="user"),
    Field(name="keenness", column="s_keenness", side="user", numeric=True),
    Field(name="hour_of_day", column="hour_of_day", side="context"),
    Field(name="os", column="c_os", side="context"),
    Field(name="depth", column="c_depth", side="context", numeric=True),
    Field(name="seen", column="c_seen", side="pair"),
    Field(name="seen_past_ctr", column="s_seen_past_ctr", side="pair"),
)
CROSSES = (
    ("ad_id", "os"),
    ("Age Group", "campaign"),
    ("campaign_cluster", "hour_of_day"),
    ("keenness", "rating"),
    ("campaign_past_ctr", "depth"),
    ("campaign", "seen"),
    ("campaign", "rating"),
    ("hour_of_day", "os"),
    ("os", "campaign", "depth"),
    ("rating", "Age Group", "campaign_cluster"),
    ("os", "depth", "keenness"),
    ("campaign_cluster", "rating", "campaign_past_ctr"),
    ("depth", "vertical", "campaign_cluster", "Age Group"),
)
VALUES = {
    "ad_id": [f"ad{number:03}" for number in range(AD_COUNT - 20)],
    "campaign": [f"c{number}" for number in range(28)],
    "campaign_past_ctr": ["", "1", "2", "3"],
    "vertical": ["mail", "news"],
    "Age Group": ["", "young", "old"],
    "hour_of_day": [str(hour) for hour in range(24)],
    "os": ["7", "007", "4.0", "4.50", "true", "NA", "12345678901234567890", "12345678901234567891"],
    "seen": ["never", "once"],
    "seen_past_ctr": ["low", "high"],
}
LOOKUPS = (
    Lookup(kind="admitted/ads", table="events", key="c_id", on="c_ad_id", columns=("c_campaign", "c_rating")),
    Lookup(kind="admitted/placements", table="events", key="c_slot", on="c_slot", columns=("c_vertical",)),
    Lookup(kind="admitted/users", table="events", key="c_user_id", on="user_id", columns=("c_age_group",)),
    *(
        Lookup(kind=f"snapshots/{name}/x", table="events", key="entity", on=on, columns=(f"s_{name}",), lag_days=1)
        for name, on in (("campaign_past_ctr", "c_campaign"), ("keenness", "user_id"), ("seen_past_ctr", "c_seen"))
    ),
)
SETTINGS = {
    "logs": {
        "impressions": {
            "path": "none.csv",
            "columns": {"time": "ts", "user": "User ID", "ad": "ad_id", "clicked": "clicked"},
            "placeholder_users": ["u0"],
        }
    },
    "tables": {
        "ads": {
            "path": "ads.csv",
            "key": "id",
            "joins": "ad_id",
            "columns": {"bid": "max_bid", "pricing_type": "pricing", "target_cpi": "goal"},
        },
        "placements": {"path": "placements.csv", "key": "slot", "columns": {"vertical": "vertical"}},
        "users": {"path": "users.csv", "key": "User ID"},
    },
    "features": {"demand": ["ad_id", "campaign", "rating"], "pair": ["seen"]},
}


def random_model(seed, cross_size=0.5):
    random = np.random.default_rng(seed)
    encoders = {name: Bins((1.0, 2.5, 4.0)) for name in ("rating", "keenness", "depth")}
    for name, values in VALUES.items():
        encoders[name] = Vocabulary(tuple(values), random.permutation(len(values)).astype(np.int32) + 1)
    encoders["campaign_cluster"] = Vocabulary(tuple(VALUES["campaign"]), np.arange(28, dtype=np.int32) % 3 + 1)
    terms = [TableTerm((field.name,), 1, random.normal(0, 0.3, encoders[field.name].size)) for field in FIELDS]
    for fields in CROSSES:
        sizes = [encoders[name].size for name in fields]
        cross = CrossEncoder.learn(*(random.integers(size, size=np.prod(sizes)) for size in sizes), min_count=1)
        terms.append(TableTerm(fields, 2, random.normal(0, cross_size, cross.size), cross))
    return Model(FIELDS, LOOKUPS, encoders, (-2.0, 0.1), tuple(terms))


def random_tables(seed):
    random = np.random.default_rng(seed)

    def drawn(values, count):
        return [values[position] for position in random.integers(len(values), size=count)]

    users, campaigns = [f"u{number}" for number in range(20)], [f"c{number}" for number in range(30)]
    return {
        "admitted/ads": {
            "c_id": [f"ad{number:03}" for number in random.permutation(AD_COUNT)],
            "c_campaign": drawn(campaigns, AD_COUNT),
            "c_rating": drawn(["0.5", "2.5", "3", "4.9", None], AD_COUNT),
            "c_pricing": drawn(["CPC", "CPCV", "oCPC", "ocpcv"], AD_COUNT),
            "c_max_bid": drawn(["0.2", "0.35", "0.5"], AD_COUNT),
            "c_goal": drawn(["2", "3.5"], AD_COUNT),
        },
        "admitted/placements": {"c_slot": ["inbox", "front", "odd"], "c_vertical": ["mail", "news", "games"]},
        "admitted/users": {"c_user_id": users, "c_age_group": drawn(["young", "old"], 20)},
        "snapshots/campaign_past_ctr/x": {"entity": campaigns[5:], "s_campaign_past_ctr": drawn(["1", "2", "3"], 25)},
        "snapshots/keenness/x": {"entity": users[:15], "s_keenness": random.uniform(0, 5, 15).tolist()},
        "snapshots/seen_past_ctr/x": {"entity": ["never", "once"], "s_seen_past_ctr": ["high", "low"]},
    }


def random_requests(count, seed=0):
    random = np.random.default_rng(seed)
    choices = {
        "User ID": [f"u{number}" for number in range(23)],
        "slot": ["inbox", "front", "odd", "new"],
        "os": [*VALUES["os"], "other", None],
        "depth": ["0", "2.5", "7", None],
        "ts": [f"2026-03-03T{hour:02}:30:00Z" for hour in range(24)],
    }
    return [{name: values[random.integers(len(values))] for name, values in choices.items()} for _ in range(count)]


class Market:
    """`global` has both models, and `mail` a CTR model alone."""

    def __init__(self, make_project):
        self._make_project = make_project
        self.configure()
        self.store(random_tables(0), DAY)
        self.models = {"global": {"ctr": random_model(1), "cvr": random_model(2)}, "mail": {"ctr": random_model(3)}}
        self.releases = {vertical: self.promote(vertical, vertical, models) for vertical, models in self.models.items()}

    def configure(self, settings=SETTINGS, **serving):
        self.project = self._make_project(settings | {"serving": serving})

    def store(self, tables, day):
        self.tables = tables
        return {kind: store_table(self.project, kind, day, pa.table(rows)) for kind, rows in tables.items()}

    def promote(self, vertical, version, models, previous=(), n1_share=1):
        release = store_release(self.project, models, version, DAY, vertical, n1_share)
        set_state(self.project, vertical, VerticalState(champion=release, previous=previous))
        return release

    def challenge(self, vertical, shares):
        models = {"ctr": random_model(8), "cvr": random_model(9)}
        challengers = {
            bucket: Challenger(release=store_release(self.project, models, bucket, DAY, vertical), share=share)
            for bucket, share in shares.items()
        }
        set_state(self.project, vertical, VerticalState(champion=self.releases.get(vertical), challengers=challengers))
        return models

    def ranker(self, **options):
        return Ranker(self.project, **options)

    def ads(self):
        """The catalogue's rows in order of id."""
        return sorted(pa.table(self.tables["admitted/ads"]).to_pylist(), key=lambda ad: ad["c_id"])

    def rows(self, request, ads):
        user = None if request["User ID"] == "u0" else request["User ID"]
        shared = {"user_id": user, "hour_of_day": str(int(request["ts"][11:13])), "c_seen": None}
        shared |= {f"c_{name}": request[name] for name in ("slot", "os", "depth")}
        rows = [shared | {f"c_{name}": value for name, value in ad.items()} for ad in ads]
        for lookup in LOOKUPS:
            table = self.tables[lookup.kind]
            for column in lookup.columns:
                value_of = dict(zip(table[lookup.key], table[column], strict=True))
                rows = [{column: value_of.get(row[lookup.on])} | row for row in rows]
        return pa.Table.from_pylist(rows)

    def expected(self, request, ads, models=None):
        """pCTR and pCVR by the models' own batch scoring."""
        rows = self.rows(request, ads)
        models = models or self.models["global"] | self.models.get(rows["c_vertical"][0].as_py(), {})
        return models["ctr"].predict(rows), models["cvr"].predict(rows)

    def auction(self, request, eligible=None, models=None):
        """Every ad's id, pCTR, pCVR, bid and eCPM, the best first."""
        ads = [ad for ad in self.ads() if eligible is None or ad["c_id"] in eligible]
        offers = []
        for ad, pctr, pcvr in zip(
            ads, *self.expected(request, [{"ad_id": ad["c_id"]} for ad in ads], models), strict=True
        ):
            bid = float(ad["c_goal"]) * pcvr if ad["c_pricing"].startswith("o") else float(ad["c_max_bid"])
            offers.append((ad["c_id"], pctr, pcvr, bid, 1000 * pctr * bid))
        return sorted(offers, key=lambda offer: -offer[4])
