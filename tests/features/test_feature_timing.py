import subprocess
import sys
from pathlib import Path

import pytest
import sqlglot

from installcast.features import feature_names, skipped_features, synthesis
from installcast.lake.engine import DuckDB
from installcast.planner import build, synthesis_steps
from installcast.schema.errors import InputError
from tests.attribution.logs import CLICKS, at, event, load, with_roles
from tests.features.handmade import ADS, LOGS, SETTINGS, History, day, served, synthesized

EXAMPLE = Path(__file__).parents[2] / "examples" / "sql_feature" / "click_habits.sql"
EVERYTHING = synthesized(sql={"habits": {"file": str(EXAMPLE)}})


def add_day(history, number, users=("ann", "bob"), arrives=None):
    for position, user in enumerate(users, 1):
        ad = ADS[2 * position % 4]["ad"]
        history.show(number, user, ad, times=3, clicks=2, installs=position - 1, arrives=arrives)
        history.event("searches", number, user, arrives, query="flight flight puzzle", paid=str(position - 1))
        history.list_apps(number, user, ["mail", f"app {number} {arrives}"], arrives)
        for genre in ("games", "travel", ADS[position]["category"]):
            history.event("app_activity", number, user, arrives, genre=genre, os="ios")


def two_days():
    history = History()
    history.table("ads", 1, [*ADS, {"ad": "both", "category": "games", "text": "puzzle flight flight"}])
    history.table("users", 1, [{"user": "ann", "segments": "parent"}])
    add_day(history, 1)
    add_day(history, 2)
    return history


@pytest.mark.slow
def test_nothing_that_arrives_on_or_after_a_day_changes_its_features(make_project):
    quiet, busy = two_days(), two_days()
    add_day(busy, 3, users=("bob", "cat"))
    add_day(busy, 2, users=("cat", "ann"), arrives=3)
    busy.table("users", 3, [{"user": "bob", "segments": "parent"}])
    busy.table("ads", 4, [ad | {"category": "other", "text": "flight"} for ad in ADS])
    projects = [make_project(EVERYTHING | {"workspace": name}) for name in ("quiet", "busy")]
    quiet.build(projects[0])
    busy.build(projects[1])

    before = served(projects[0], 3)
    assert before.keys() == {field.name for field in synthesis(projects[0]).fields}
    assert [name for name, values in before.items() if not values] == []
    assert served(projects[1], 3) == before
    assert served(projects[1], 4) != before


@pytest.mark.parametrize(("role", "installed", "known_on"), [("converted", 1, 4), ("conversion_time", at(1, 13), 2)])
def test_an_install_with_no_time_of_its_own_is_unknown_until_its_window_has_passed(
    make_project, role, installed, known_on
):
    clicks = [event(f"{user}{number}", at(number), user=user, done="") for user in "ab" for number in range(1, 6)]
    for click in clicks:
        click["done"] = installed if click["id"] == "a1" else 0
    logs = {"clicks": with_roles(CLICKS, impression_id=None, user="user", **{role: "done"})}
    settings = {"attribution": {"conversion_window_days": 2}, "synthesized": {"click_feedback": {"by": ["user"]}}}
    project = load(make_project, logs, {"clicks": clicks}, **settings)
    build(project, synthesis_steps(project, "click_feedback"))

    rates = {number: served(project, number)["user_past_cvr"] for number in range(2, 6)}
    assert [number for number, rate in rates.items() if rate["a"] != rate["b"]] == list(range(known_on, 6))


@pytest.mark.slow
def test_a_daily_run_builds_only_the_new_day(make_project):
    project, history = make_project(EVERYTHING), two_days()
    history.build(project)
    assert history.build(project) == []
    add_day(history, 3)
    add_day(history, 1, arrives=3)
    built = history.build(project)
    assert [step.key for step in built] == [day(3).isoformat()] * 2 * len(feature_names(project.settings))


def test_the_window_and_the_lag_bound_what_a_row_sees(make_project):
    project, history = make_project(synthesized(window_days=2, lag_days=2)), History()
    for number in range(1, 5):
        history.event("app_activity", number, f"user {number}", genre="games", os="ios")
    history.build(project, "app_activity")
    assert served(project, 2) == {}
    assert served(project, 5)["activity_per_day"] == {"user 2": 0.5, "user 3": 0.5}


def test_recipes_share_only_the_features_that_they_define_alike(make_project):
    recipes = {"coarse": {"synthesized": {"click_feedback": {"buckets": 2}}}}
    project, history = make_project(SETTINGS | {"recipes": recipes}), History()
    add_day(history, 1)
    history.build(project)
    built = history.build(project.with_recipe("coarse"))
    assert {step.kind.split("/")[1] for step in built} == {"click_feedback"}
    assert history.build(project) == []
    assert served(project, 2)["Site Name_past_ctr"] == {"news": "8"}
    assert served(project.with_recipe("coarse"), 2)["Site Name_past_ctr"] == {"news": "1"}


def test_every_query_translates_to_spark(make_project, monkeypatch):
    queries, write = [], DuckDB.write
    monkeypatch.setattr(DuckDB, "write", lambda engine, sql, path: queries.append(sql) or write(engine, sql, path))
    history = History()
    add_day(history, 1)
    history.build(make_project(EVERYTHING))
    assert len(queries) > 20
    for query in queries:
        translated = sqlglot.transpile(query, "duckdb", "spark", unsupported_level=sqlglot.ErrorLevel.RAISE)[0]
        assert not sqlglot.parse_one(translated, "spark").find(sqlglot.exp.Anonymous)


def test_a_feature_without_its_source_is_skipped_with_the_reason(make_project):
    logs = {name: LOGS[name] for name in ("impressions", "clicks", "searches", "app_lists", "app_activity")}
    settings = {"logs": logs, "features": SETTINGS["features"], "synthesized": {"app_activity": {"enabled": False}}}
    project = make_project(settings)
    assert feature_names(project.settings) == ["search_interests"]
    assert skipped_features(project.settings) == {
        "ad_interests": "needs synthesized.ad_interests.text",
        "install_propensity": "needs the ads' `app` column, to tell organic installs from paid ones",
        "click_feedback": "needs synthesized.click_feedback.by",
        "lookalikes": "needs conversions",
        "app_activity": "switched off in the settings",
    }


def test_a_log_with_no_time_has_no_history(make_project):
    project = make_project(SETTINGS | {"logs": {"impressions": {"path": "i.csv", "columns": {"clicked": "click"}}}})
    assert skipped_features(project.settings)["click_feedback"] == "needs logs with a time"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (synthesized(click_feedback={"by": ["categry"]}), "click_feedback.by: 'categry' is not a column.*'category'"),
        (synthesized(click_feedback={"by": ["hour_of_day"]}), "click_feedback.by: 'hour_of_day' is not a column"),
        (synthesized(ad_interests={"text": ["txt"]}), "ad_interests.text: the ads table has no column 'txt'.*'text'"),
        (SETTINGS | {"tables": {}}, "lookalikes.segments: 'segments' is read from the users table"),
        (SETTINGS | {"features": {"demand": ["category", "site name", "ad_topic"]}}, "two fields are named 'ad_topic'"),
    ],
)
def test_wrong_settings_are_named(make_project, settings, message):
    project = make_project(settings)
    History().admit(project)
    with pytest.raises(InputError, match=message):
        synthesis(project)


def test_naming_the_features_loads_no_numerical_library():
    script = "import sys; from installcast.features import feature_names; print('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "False\n"
