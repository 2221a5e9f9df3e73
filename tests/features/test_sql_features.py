from pathlib import Path

import pytest
import yaml

from installcast.features import synthesis
from installcast.schema.errors import InputError
from tests.features.handmade import ADS, SETTINGS, History, served

EXAMPLE = Path(__file__).parents[2] / "examples" / "sql_feature"


@pytest.fixture
def with_query(make_project):
    def make(query, key="user"):
        own = {"own": {"file": "own.sql", "key": key}}
        return make_project(SETTINGS | {"synthesized": {"sql": own}}, {"own.sql": query})

    return make


@pytest.fixture
def history():
    history = History()
    history.show(1, "ann", "chess", times=3, clicks=2, installs=1, reported=3)
    history.show(2, "bob", "trips", times=2, clicks=1, site="o'brien")
    history.show(2, None, "trips", clicks=1)
    return history


def test_the_example_gives_binned_numbers_and_text(make_project, history):
    settings = SETTINGS | yaml.safe_load((EXAMPLE / "settings.yaml").read_text())
    project = make_project(settings, {"click_habits.sql": (EXAMPLE / "click_habits.sql").read_text()})
    history.build(project, "sql_habits")
    assert served(project, 3) == {
        "habits_clicks_per_day": {"ann": 1, "bob": 0.5},
        "habits_days_since_click": {"ann": 1, "bob": 0},
        "habits_usual_time": {"ann": "day", "bob": "day"},
    }
    fields = [field for field in synthesis(project).fields if field.name.startswith("habits")]
    assert [(field.side, field.numeric) for field in fields] == [("user", True), ("user", True), ("user", False)]


def test_a_query_sees_the_users_columns_and_only_what_had_arrived(with_query, history):
    query = """
        WITH Installed AS (SELECT * FROM conversions)
        SELECT shown."Site Name", COUNT(installed.event_id) AS installs, MIN(shown.category) AS "First Category",
            MAX(DAY(shown.time)) AS last_day
        FROM Impressions AS shown LEFT JOIN installed USING (example_id) GROUP BY ALL;  -- one row a site
    """
    history.table("ads", 3, [ad | {"category": "changed"} for ad in ADS])
    project = with_query(query, key="Site Name")
    history.build(project, "sql_own")
    assert served(project, 3) == {
        "own_installs": {"news": 0, "o'brien": 0},
        "own_first category": {"news": "games", "o'brien": "travel"},
        "own_last_day": {"news": 2, "o'brien": 2},
    }
    assert served(project, 4)["own_installs"] == {"news": 1, "o'brien": 0}
    assert synthesis(project).fields[-1].side == "supply"


def test_an_edited_query_is_built_again(with_query, history):
    for view, counts in [("clicks", {"ann": 2, "bob": 1}), ("impressions", {"ann": 3, "bob": 2})]:
        project = with_query(f"SELECT user_id, COUNT(*) AS events FROM {view} GROUP BY user_id")
        history.build(project, "sql_own")
        assert served(project, 3) == {"own_events": counts}


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("SELECT user_id, ad FROM read_parquet('workspace/**/*.parquet')", "a table function"),
        ("SELECT user_id, ad FROM 'i.csv'", "is a file"),
        ('SELECT user_id, ad FROM clicks JOIN "i.csv" USING (ad)', "is a file"),
        ("SELECT user_id, (SELECT MAX(file) FROM glob('*')) AS ad FROM clicks", "a table function"),
        ("SELECT user_id, ad FROM clicks, LATERAL read_csv('i.csv')", "not among the functions"),
        ("SELECT user_id, ad FROM temp.main.clicks", "another database"),
        ("SELECT user_id, ad FROM daily_clicks", "no view 'daily_clicks'; read the views impressions, clicks"),
        ("SELECT user_id, ad FROM clicks, (WITH duckdb_views AS (SELECT 1) SELECT 1), duckdb_views", "no view"),
        ("WITH duckdb_views AS (SELECT * FROM duckdb_views) SELECT user_id, ad FROM clicks, duckdb_views", "no view"),
        ("SELECT user_id, ad FROM clicks WHERE event_time < now()", "reads the clock"),
        ("SELECT user_id, CURRENT_DATE AS moment FROM clicks", "reads the clock"),
        ('SELECT user_id, "current_timestamp" AS moment FROM clicks', "reads the clock"),
        ("SELECT user_id, DATE 'today' AS moment FROM clicks", "reads the clock"),
        ("SELECT user_id, age(event_time) AS moment FROM clicks", "not among the functions"),
        ("SELECT user_id, random() AS noise FROM clicks", "not among the functions"),
        ("SELECT user_id, ad.getvariable() AS setting FROM clicks", "not among the functions"),
        ("SELECT user_id, ad FROM clicks USING SAMPLE 10%", "not allowed"),
        ("SELECT user_id, ad INTO copied FROM clicks", "not allowed"),
        ("WITH RECURSIVE more AS (SELECT ad FROM clicks) SELECT ad, 1 AS one FROM more", "not allowed"),
        ("SELECT user_id, ad FROM clicks; DROP VIEW clicks", "one SELECT statement"),
        ("COPY clicks TO 'out.csv'", "one SELECT statement"),
        ("-- nothing", "one SELECT statement"),
        ("SELECT user_id,\n(ad FROM clicks", "not valid SQL .line 2"),
        ("SELECT user_id, 'ad FROM clicks", "not valid SQL"),
        ("SELECT " + "(" * 3000 + "1" + ")" * 3000, "not valid SQL"),
        ("SELECT 'ann' AS user_id, day FROM snapshot", "reads no events"),
        ("SELECT * FROM clicks", "has no name"),
        ("SELECT user_id, COUNT(*) FROM clicks GROUP BY user_id", "has no name"),
        ("SELECT user_id FROM clicks", "one or more values"),
        (" " * 100_001, "longer than 100,000"),
        (b"SELECT \xff", "not text in UTF-8"),
    ],
    ids=lambda given: str(given)[:70],
)
def test_a_query_that_could_reach_outside_or_is_malformed_is_refused(with_query, query, cause):
    with pytest.raises(InputError, match=f"own.sql: .*{cause}") as refusal:
        synthesis(with_query(query))
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("SELECT user_id, ad FROM clicks", "the key 'ann' has several rows"),
        ("SELECT user_id, MAX(categry) AS most FROM clicks GROUP BY 1", "failed for 2026-03-01.*categry"),
        ("SELECT user_id, MAX(CAST(ad AS INT)) AS most FROM clicks GROUP BY 1", "failed for 2026-03-01.*'chess'"),
    ],
)
def test_a_query_that_fails_on_the_data_names_its_file(with_query, history, query, cause):
    project = with_query(query)
    with pytest.raises(InputError, match=f"own.sql: .*{cause}"):
        history.build(project, "sql_own")
    assert served(project, 3) == {}


def test_a_missing_file_is_named(make_project):
    with pytest.raises(InputError, match=r"absent\.sql: cannot read"):
        synthesis(make_project(SETTINGS | {"synthesized": {"sql": {"own": {"file": "absent.sql"}}}}))
