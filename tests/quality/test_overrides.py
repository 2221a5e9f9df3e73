import json
import shutil

import pyarrow.parquet as pq
import pytest
import yaml
from typer.testing import CliRunner

from installcast.cli import app
from installcast.lake import Project
from installcast.quality import accept, day_quality, exclude, overrides, withdraw
from installcast.schema.errors import InputError
from tests.quality.reviewing import as_csv, day, day_files, impressions, in_row_settings, review

BY = {"actor": "ops", "reason": "the partner confirmed it"}


@pytest.fixture(scope="module")
def reviewed(tmp_path_factory):
    """Two sound days, and a third whose clicks vanished."""
    folder = tmp_path_factory.mktemp("reviewed")
    (folder / "impressions").mkdir()
    files = day_files("impressions", [impressions(0), impressions(1), impressions(2, click_every=0)])
    files["ads.csv"] = as_csv([{"ad": f"{ad:03d}", "brand": "o'neill" if ad < 2 else "acme"} for ad in range(8)])
    files["installcast.yaml"] = yaml.safe_dump(in_row_settings(tables={"ads": {"path": "ads.csv", "key": "ad"}}))
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder, review(Project.open(folder / "installcast.yaml"))


@pytest.fixture
def project(reviewed, tmp_path):
    shutil.copytree(reviewed[0], tmp_path, dirs_exist_ok=True)
    return Project.open(tmp_path / "installcast.yaml")


def changed(before, after):
    return [key for key in before if before[key].digest != after[key].digest]


def test_an_accepted_day_is_admitted_until_the_acceptance_is_withdrawn(project, reviewed):
    entry = accept(project, day(2), **BY)
    assert (entry.number, entry.accepts) == (1, ["impressions/ctr_break"])
    admitted = review(project)
    assert admitted["impressions", day(2)].facts["rows"] == 1200
    assert changed(reviewed[1], admitted) == [("impressions", day(2))]
    assert day_quality(project, day(2)).state == "accepted"

    withdraw(project, 1, **BY)
    assert changed(reviewed[1], review(project)) == []
    assert overrides(project) == []
    assert [each.action for each in overrides(project, in_force=False)] == ["accept", "withdraw"]


def test_an_acceptance_does_not_cover_a_new_kind_of_failure(project, tmp_path):
    accept(project, day(2), **BY)
    (tmp_path / f"impressions/{day(2)}.csv").write_text(as_csv(impressions(2, click_every=0, os=lambda row: "")))
    (reason,) = review(project)["impressions", day(2)].facts["reasons"]
    assert "'os' is filled in 0.0% of rows" in reason


def test_an_exclusion_makes_only_its_days_stale(project, reviewed):
    exclude(project, day(1), day(1), "brand = 'o''neill' OR time < '2026-03-03 01:00'", **BY)
    exclude(project, day(0), day(2), "os = 'windows'", **BY)
    admitted = review(project)
    assert changed(reviewed[1], admitted) == [("impressions", day(1))]
    manifest = admitted["impressions", day(1)]
    rows = pq.read_table(project.lake.paths([manifest], "events")[0])
    assert (rows.num_rows, manifest.facts["rows"], manifest.facts["excluded"]) == (864, 864, 336)
    assert set(rows["c_ad"].to_pylist()) == {f"{ad:03d}" for ad in range(2, 8)}
    assert "c_brand" not in rows.column_names
    assert manifest.facts["first_time"] == "2026-03-03T01:00:00"


@pytest.mark.parametrize(
    ("condition", "matches"),
    [
        ("\"Partner Name\" = 'news' -- an outage", 400),
        ("OS in ('ios') and not (ad = '000')", 450),
        ("ad = 007", 150),
        ("ad = 7", 0),
        ("ad in (001, 002)", 300),
        ("ad >= 6", 300),
        ("ad % 4 = 0", 300),
        ("os > 5", 0),
        ("cast(os as integer) = 1", 0),
        ("user like 'u49_' and id <> '0-490'", 17),
        ("regexp_matches(upper(os), '^AND')", 600),
        ("hour(time) between 2 and 3", 100),
        ("user is null", 0),
    ],
)
def test_conditions_read_the_users_columns(project, condition, matches):
    assert exclude(project, day(0), day(0), condition, **BY)[1] == matches


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("oss = 'ios'", "nearest valid name is 'os'"),
        ("os = ios", "single quotes"),
        ("os = ", "not valid SQL"),
        ("os = 'ios", "not valid SQL"),
        ("", "one expression"),
        ("os", "one expression"),
        ("os = 'ios'; SELECT 1", "one expression"),
        ("SELECT true", "one expression"),
        ("ad IN (SELECT ad FROM 'ads.csv')", "may not use"),
        ("ad IN events", "may not use"),
        ("os = read_text('ads.csv')", "may not use"),
        ("random() < 0.5", "may not use"),
        ("count(*) > 1", "may not use"),
        ("time < now()", "may not use"),
        ("time < 'yesterday'", "cannot be evaluated"),
        ("regexp_matches(os, '(')", "cannot be evaluated"),
        ("length(os) like 3", "cannot be evaluated"),
    ],
)
def test_a_wrong_condition_is_refused_and_not_recorded(project, condition, message):
    with pytest.raises(InputError, match=message):
        exclude(project, day(0), day(0), condition, **BY)
    assert overrides(project) == []


@pytest.mark.parametrize(
    ("decide", "message"),
    [
        (lambda project: accept(project, day(0), **BY), "nothing to accept"),
        (lambda project: accept(project, day(9), **BY), "has not been checked"),
        (lambda project: accept(project, day(2), actor="ops", reason=" "), "needs a reason"),
        (lambda project: exclude(project, day(1), day(0), "true", **BY), "is before the first"),
        (lambda project: exclude(project, day(0), day(0), "true", log="ad", **BY), "'ads'"),
        (lambda project: withdraw(project, 1, **BY), "no override 1"),
    ],
)
def test_overrides_that_would_do_nothing_are_refused(project, decide, message):
    with pytest.raises(InputError, match=message):
        decide(project)


def test_the_commands_read_and_override(project):
    def run(command, *arguments):
        outcome = CliRunner().invoke(app, [command, str(project.settings.file), *arguments], catch_exceptions=False)
        assert outcome.exit_code == 0
        return outcome.stdout

    listed = json.loads(run("quality", "--json"))["days"]
    assert [(each["day"], each["state"]) for each in listed][-2:] == [
        ("2026-03-03", "passed"),
        ("2026-03-04", "blocked"),
    ]
    assert "0 clicks arrived" in run("quality", "--day", "2026-03-04")
    run("accept", "--day", "2026-03-04", "--reason", "[known] outage", "--actor", "ops")
    assert "excludes 1,200 of" in run(
        "exclude", "--from", "2026-03-03", "--to", "2026-03-09", "--where", "os = 'ios'", "--reason", "fraud"
    )
    run("withdraw", "2", "--reason", "a false alarm")
    shown = json.loads(run("quality", "--day", "2026-03-04", "--json"))
    assert (shown["state"], shown["results"][0]["check"]) == ("accepted", "ctr_break")
    assert [(each["actor"], each["reason"]) for each in shown["overrides"]] == [("ops", "[known] outage")]
    assert "[known] outage" in run("quality")
