import json
import subprocess
import sys
from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pytest
import yaml
from typer.testing import CliRunner

from installcast.cli import app
from installcast.config.loading import overridden
from installcast.crosses import Pool, pool_as_of, pool_crosses
from installcast.lake import Project
from installcast.reports.pages import render_page
from installcast.schema.errors import InputError
from installcast.tasks.discover import propose, vet
from installcast.tasks.ingest import ingest
from installcast.tasks.run import prepare
from installcast.tasks.train import ensure_candidate, needs_pool
from tests.crosses.planted import draw

XOR, DAY = ("colour", "theme"), date(2026, 3, 2)
SIZES = {"age": 6, "colour": 2, "theme": 2, "slot": 8}


def prepared(folder, crosses):
    codes, labels, _, verticals = draw(12_000, crosses, sizes=SIZES, verticals=(0.6, 0.39, 0.01))
    log = pd.DataFrame({name: [f"[{name}]{code}" for code in column] for name, column in codes.items()})
    log = log.assign(click=labels.astype(int), site=np.array(["mail", "news", "tiny"])[verticals], at=f"{DAY} 10:00:00")
    log.to_csv(folder / "log.csv", index=False)
    columns = {"time": "at", "clicked": "click", "vertical": "site"}
    settings = {
        "logs": {"impressions": {"path": "log.csv", "columns": columns, "labels_final": True}},
        "features": {"demand": ["colour"], "context": ["theme", "slot", "age"]},
        "crosses": {"methods": ["gbdt", "residual"]},
        "training": {"all_pairs_up_to": 0},
        "recipes": {"plain": {"features": {"context": ["slot", "age"]}}},
    }
    (folder / "installcast.yaml").write_text(yaml.safe_dump(settings))
    project = Project.open(folder / "installcast.yaml")
    ingest(project, "impressions")
    prepare(project)
    return project


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = prepared(tmp_path_factory.mktemp("planted"), {XOR: (0.7, 0, 0)})
    vet(project)
    return project


def with_crosses(project, **crosses):
    return replace(project, settings=overridden(project.settings, {"crosses": crosses}))


def test_the_command_lists_the_pool(project):
    listed = json.loads(CliRunner().invoke(app, ["crosses", str(project.settings.file), "--json"]).stdout)

    assert [(each["vertical"], each["task"], each["fields"], each["source"]) for each in listed] == [
        ("global", "ctr", list(XOR), "gbdt"),
        ("mail", "ctr", list(XOR), "gbdt"),
    ]
    assert listed[0]["proposed_by"] == ["gbdt", "residual"]
    assert 0 < listed[0]["gain_low"] < listed[0]["gain"] < listed[1]["gain"]
    values = {tuple(pair["values"]) for pair in listed[0]["strongest"]}
    assert values == {(f"[colour]{colour}", f"[theme]{theme}") for colour in "01" for theme in "01"}
    table = CliRunner().invoke(app, ["crosses", str(project.settings.file)]).stdout
    assert "colour x theme" in table
    assert " x ".join(listed[0]["strongest"][0]["values"]) in table


def test_training_uses_the_pool_as_of_its_day(project):
    assert pool_as_of(project, date(2026, 3, 1)) is None
    assert pool_as_of(project, date(2026, 3, 9)).day == DAY
    assert ensure_candidate(project, "mail", DAY).facts["tasks"]["ctr"]["crosses"] == [list(XOR)]


def test_a_vertical_that_was_not_searched_takes_the_global_crosses(project):
    pool = pool_as_of(project)

    assert pool_crosses(project, pool, "news", "ctr") == []
    assert pool_crosses(project, pool, "tiny", "ctr") == [XOR]


def test_pins_bans_and_recipes_apply_without_a_new_discovery(project):
    pool, changed = pool_as_of(project), with_crosses(project, pinned=[["slot", "age"]], banned=[["theme", "colour"]])

    assert pool_crosses(changed, pool, "mail", "ctr") == [("age", "slot")]
    assert pool_crosses(changed, None, "mail", "ctr") == [("age", "slot")]
    assert pool_crosses(project.with_recipe("plain"), pool, "mail", "ctr") == []
    assert pool_crosses(with_crosses(project, methods=[]), pool, "mail", "ctr") == []


@pytest.mark.parametrize(
    ("crosses", "message"),
    [
        ({"pinned": [["age", "color"]]}, "crosses.pinned: 'color' is not a field.*colour"),
        ({"banned": [["age", "age"]]}, "different fields, not 'age' twice"),
        ({"pinned": [["age"]]}, "crosses.pinned.*two or three fields, not 1"),
        ({"banned": [["age", "slot", "theme", "colour"]]}, "two or three fields, not 4"),
        ({"pinned": [["age", "slot"]], "banned": [["slot", "age"]]}, "also pinned"),
        ({"methods": ["gbdt", "gbdt"]}, "listed twice"),
        ({"methods": ["residual"]}, "'gbdt' is not listed"),
    ],
)
def test_wrong_settings_are_named(project, crosses, message):
    with pytest.raises(InputError, match=message):
        propose(with_crosses(project, **crosses), "gbdt")


def test_another_workspace_gets_the_same_pool_and_a_rerun_does_no_work(project, tmp_path, caplog):
    other = prepared(tmp_path, {XOR: (0.7, 0, 0)})
    first = vet(other)
    assert pool_as_of(other) == pool_as_of(project)

    caplog.set_level("DEBUG", "installcast.lake")
    assert vet(other) == first
    assert "building" not in caplog.text

    vet(with_crosses(other, methods=["gbdt", "mlp"], mlp_reads_gbdt=True))
    assert "proposals/gbdt/2026-03-02" in other.lake.manifest("proposals/mlp", DAY).inputs
    assert pool_as_of(other).entries[0].proposed_by == ("gbdt",)  # the network was given that cross


def test_a_triple_is_listed_shown_trained_with_and_banned_through_its_pair(tmp_path):
    triple = ("age", "colour", "theme")
    project = prepared(tmp_path, {XOR: 0.5, triple: 0.5})
    vet(project)

    listed = json.loads(CliRunner().invoke(app, ["crosses", str(project.settings.file), "--json"]).stdout)
    grown = next(each for each in listed if each["fields"] == list(triple))
    assert (grown["vertical"], grown["source"], grown["proposed_by"]) == ("global", "grown", [])
    values = grown["strongest"][0]["values"]
    assert [value[:-1] for value in values] == [f"[{name}]" for name in triple]
    assert "".join(f"<td>{value}</td>" for value in values) in render_page(project, "crosses").html
    assert list(triple) in ensure_candidate(project, "global", DAY).facts["tasks"]["ctr"]["crosses"]
    pool = pool_as_of(project)
    assert pool_crosses(with_crosses(project, banned=[["theme", "age"]]), pool, "global", "ctr") == [XOR]
    assert pool_crosses(with_crosses(project, pinned=[triple[::-1]]), None, "global", "ctr") == [triple]


def test_an_empty_pool_is_still_a_pool(tmp_path):
    project = prepared(tmp_path, {})
    assert needs_pool(project)

    assert vet(project)["crosses"] == 0
    assert not needs_pool(project)


def test_a_pool_in_the_first_format_stays_readable(project):
    stored = """{"version": "undated-0a1b2c3d", "day": "1970-01-01", "searched": {"ctr": ["global"]}, "entries": [
        {"vertical": "global", "task": "ctr", "fields": ["age", "slot"], "source": "mlp", "proposed_by": ["mlp"],
         "gain": 0.01, "gain_low": 0.005, "gain_high": 0.015, "borrowed": false,
         "strongest": [{"values": ["1", "2"], "weight": 0.3, "rows": 40}]}]}"""

    assert pool_crosses(project, Pool.model_validate_json(stored), "global", "ctr") == [("age", "slot")]


def test_reading_a_pool_loads_no_heavy_library():
    script = "import sys, installcast.tasks.discover; assert not {'torch', 'lightgbm'} & sys.modules.keys()"

    subprocess.run([sys.executable, "-c", script], check=True)
