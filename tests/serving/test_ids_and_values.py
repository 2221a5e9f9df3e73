"""Ids, nested values, times and data frames' cells, as the ranker and the export read them."""

import json
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from examples import scorer
from installcast import RankRequest
from installcast.attribution import join_lookups
from installcast.model import Field, Lookup, Model, TableTerm, Vocabulary
from installcast.schema.columns import stored_name
from installcast.schema.errors import InputError
from installcast.schema.ids import canonical_id
from installcast.serving.export import export
from installcast.serving.feature_tables import FeatureTable
from tests.serving.handmade import DAY, NOON, SETTINGS, random_tables
from tests.serving.storing import store_table

UUID = "6d92078a-8246-4ba4-ae5b-76104861e7dc"
IDS = ["7", "7.0", "7.00", "007", "8.0", "8.00", "NULL", "\\N", "a", "A", UUID, UUID.upper(), UUID.title(), None]
REQUEST = {"User ID": "u3", "slot": "front", "os": "7", "depth": "2", "ts": "2026-03-03T09:05:00Z"}


def pctr_of(ranker, changes=(), ad="ad001", **options):
    return ranker.score({"features": REQUEST | dict(changes), "ads": [ad], **options}).ads[0].pctr


@settings(derandomize=True, database=None, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck))
@given(keys=st.lists(st.sampled_from(IDS), unique=True), kind=st.uuids())
def test_a_table_lookup_is_the_same_in_sql_and_in_the_ranker(make_project, keys, kind):
    project = make_project(SETTINGS)
    lookup = Lookup(kind=f"admitted/t{kind.hex}", table="events", key="c_key", on="c_on", columns=("c_value",))
    rows = pa.table({"c_key": pa.array(keys, pa.string()), "c_value": pa.array(list(map(repr, keys)), pa.string())})
    table = FeatureTable.read(project.lake, lookup, store_table(project, lookup.kind, DAY, rows), {})
    asked = pa.table({"c_on": IDS, "place": range(len(IDS))})
    with project.duckdb() as engine:
        engine.connection.register("asked", asked)
        join_lookups(project, engine, "asked", [lookup], "joined", DAY)
        expected = [row["c_value"] for row in engine.rows("SELECT c_value FROM joined ORDER BY place")]
    filled = asked.to_pylist()
    for row in filled:
        table.fill(row)
    assert [row.get("c_value") for row in filled] == table.join(asked)["c_value"].to_pylist() == expected


def test_the_example_scorer_has_the_same_id_rule():
    texts = [*IDS, "", "null", "-0.0", "7.", "07.0", "7.0\n", "7.10"]
    assert list(map(scorer.canonical, texts)) == [canonical_id(text) or "" for text in texts]


def test_the_first_filled_user_column_counts_in_any_spelling(market, tmp_path):
    log = SETTINGS["logs"]["impressions"]
    log = log | {"columns": log["columns"] | {"user": ["User ID", "adid"]}}
    market.configure(SETTINGS | {"logs": {"impressions": log}})
    known, stranger = pctr_of(market.ranker()), pctr_of(market.ranker(), {"User ID": None})
    tables = random_tables(0)
    tables["admitted/users"]["c_user_id"][3], tables["snapshots/keenness/x"]["entity"][3] = UUID.upper(), UUID
    market.store(tables, date(2026, 3, 3))
    ranker, index = market.ranker(), export(market.project, tmp_path / "out", 2)
    index = json.loads(json.dumps(index))
    for first, second, expected in [
        (UUID.upper(), "u5", known),
        *((empty, UUID.title(), known) for empty in (None, "\\N", "u0", "00000000-0000-0000-0000-000000000000")),
        ("new", UUID, stranger),
    ]:
        changes = {"User ID": first, "adid": second, "os": "7.0"}
        assert pctr_of(ranker, changes) == expected
        row = REQUEST | changes | {"ad_id": "ad001"}
        scores = scorer.score(tmp_path / "out", index, row, datetime.fromisoformat(REQUEST["ts"]))
        assert scores["pctr"] == pytest.approx(expected, rel=1e-12)
    assert known != stranger


def test_ads_are_found_by_any_spelling_and_named_as_the_catalogue_names_them(market):
    tables = random_tables(0)
    tables["admitted/ads"]["c_id"][:3] = ["7.0", "8", UUID.upper()]
    market.store(tables, date(2026, 3, 3))
    ranker = market.ranker()
    for ads in (["7", "8.0", UUID, "007"], [np.int64(7), 8.0, UUID, "007"], np.array(["7.00", "8", UUID, "007"])):
        ranking = ranker.rank({"features": REQUEST, "ads": ads, "k": np.int64(5)})
        assert ({ad.id for ad in ranking.ads}, ranking.skipped) == ({"7.0", "8", UUID.upper()}, ["007"])
    assert pctr_of(ranker, ad=7) == pctr_of(ranker, ad="7.0") != pctr_of(ranker, ad="007")


def test_a_member_of_an_object_is_a_column(market):
    field = Field(name="device.os.name", column=stored_name("device.os.name"), side="context")
    vocabulary = Vocabulary(("ios",), np.array([1], np.int32))
    model = Model((field,), (), {field.name: vocabulary}, (0, 0), (TableTerm((field.name,), 1, np.array([0, 1.0])),))
    market.promote("global", "nested", {"ctr": model})
    ranker = market.ranker()
    for features in (
        {"device.os.name": "ios"},
        {"Device": {"os": {"name": "ios", "patches": [1, 2]}}, "apps": ["a"]},
        {"device.os.name": "ios", "device": {"os.name": "android"}},
    ):
        request = RankRequest.model_validate_json(json.dumps({"features": features}))
        assert ranker.rank(request).ads[0].pctr == pytest.approx(1 / (1 + np.exp(-1)))
    assert pctr_of(ranker, {"device": None}) == 0.5
    with pytest.raises(InputError, match=r"'device\.os\.name' must be text"):
        pctr_of(ranker, {"device": {"os": {"name": ["ios"]}}})


def test_times_that_ingest_takes(market):
    ranker = market.ranker()
    expected = pctr_of(ranker)
    assert expected != pctr_of(ranker, time=NOON)
    for time in (
        *("2024/03/15 09:00:00", "2024-03-15 9:05:00", "15/03/2024 09:05", "Mar 15, 2024 9:05 AM", "20240315T0905Z"),
        *(1710493500000000, "1710493500000000000", np.int64(1710493500), 45366.38),
        *(pd.Timestamp("2024-03-15 10:05+01:00"), np.datetime64("2024-03-15T09:05", "ns")),
    ):
        assert pctr_of(ranker, {"ts": time}) == pctr_of(ranker, {"ts": None}, time=time) == expected, time
    with pytest.raises(InputError, match="is ambiguous"):
        pctr_of(ranker, {"ts": "03/04/2024 09:05"})


def test_cells_of_data_frames_and_wide_spaces(market):
    ranker = market.ranker()
    for name, cell, text in [
        *(("os", cell, "7") for cell in (np.int64(7), np.float32(7), Decimal("7.00"), b"7", "\u30007\u2003")),
        *((name, cell, None) for name in ("os", "depth") for cell in (pd.NA, pd.NaT, np.float32("nan"))),
        ("os", np.True_, "true"),
        ("os", np.str_("NA "), "NA"),
        ("os", "\t7", "unheard of"),
        ("depth", np.int8(3), "3"),
    ]:
        assert pctr_of(ranker, {name: cell}) == pctr_of(ranker, {name: text}), cell
