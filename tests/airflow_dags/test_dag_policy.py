"""What holds for every DAG and task, and the shape that the settings give the graphs."""

import pytest

SETTINGS = {
    "logs": {
        "impressions": {"path": "impressions/{day}.csv", "columns": {"time": "at", "user": "who", "clicked": "hit"}},
        "searches": {"path": "searches/{day}.csv", "columns": {"time": "at", "user": "who", "query": "text"}},
    },
    "tables": {"ads": {"path": "ads.csv", "key": "ad"}},
    "features": {"demand": ["ad"]},
    "hourly": {"enabled": True},
    "recipes": {"feedback": {"synthesized": {"click_feedback": {"by": ["ad"]}}}},
}


@pytest.fixture
def graphs(deployed):
    return deployed(SETTINGS)("graphs")


def all_tasks(graphs):
    return [task for graph in graphs.values() for task in graph["tasks"].values()]


def test_the_dags_have_their_promised_ids_and_forms_with_valid_defaults(graphs):
    assert {graph["id"]: graph["form"] for graph in graphs.values()} == {
        "installcast_ingest": {"day": None},
        "installcast_features": {},
        "installcast_crosses": {"day": None},
        "installcast_train": {"day": None},
        "installcast_experiments": {"day": None},
        "installcast_hourly": {"hour": None},
        "installcast_overrides": {
            **dict.fromkeys(("day", "last_day", "log", "where", "number")),
            "action": "accept",
            "reason": "manual, in Airflow",
        },
        "installcast_release": {
            "action": "approve",
            "vertical": "global",
            "version": None,
            "reason": "manual, in Airflow",
        },
    }


def test_there_is_no_hourly_dag_by_default(deployed, graphs):
    assert deployed(SETTINGS | {"hourly": {}})("graphs").keys() == graphs.keys() - {"hourly"}


def test_every_dag_says_what_to_do_on_failure(graphs):
    assert all("| When | It means | Do |" in graph["documentation"] for graph in graphs.values())


def test_any_past_day_can_be_backfilled_but_none_is_caught_up_unasked(graphs):
    assert graphs["ingest"]["can_backfill"]
    assert all(graph["start_date"] is None and not graph["catchup"] for graph in graphs.values())


def test_every_task_has_a_time_limit_a_known_pool_and_an_alert(graphs):
    tasks = all_tasks(graphs)
    assert all(task["limit"] and task["alerts"] for task in tasks)
    assert {task["pool"] for task in tasks} == {"default_pool", "installcast_data", "installcast_training"}


def test_waiting_holds_no_worker(graphs):
    assert [task["mode"] for task in all_tasks(graphs) if task["mode"]] == ["reschedule"] * 4


def test_there_is_a_task_for_each_source_each_feature_of_any_recipe_and_each_method(graphs):
    assert graphs["ingest"]["tasks"]["publish"]["after"] == {"impressions", "searches", "ads"}
    assert graphs["features"]["tasks"]["monitor"]["after"] == {
        "synthesize.search_interests",
        "synthesize.click_feedback",
    }
    assert graphs["crosses"]["tasks"]["vet"]["after"] == {"residual"}


def test_the_order_of_tasks_holds_with_no_features_and_no_methods(deployed):
    settings = SETTINGS | {"recipes": {}, "crosses": {"methods": []}}
    graphs = deployed(settings | {"synthesized": {"search_interests": {"enabled": False}}})("graphs")
    assert "attribute" in graphs["features"]["tasks"]["publish"]["after"]
    assert graphs["crosses"]["tasks"]["vet"]["after"] == {"wait_for_upstream"}


def test_mlflow_is_updated_after_the_promotions_and_cannot_hide_a_failed_one(graphs):
    update = graphs["train"]["tasks"]["update_mlflow"]
    assert update["after"] == {"vertical.promote"} and update["teardown"]


def test_only_the_first_look_upstream_keeps_its_worker_and_not_for_long(deployed):
    ask = deployed(SETTINGS)
    assert [ask("look_upstream", busy) for busy in (0, 7, 3600)] == [(True, 0), (True, 7), (False, 20)]
    assert [ask("look_upstream", 7, hours_waited=hours) for hours in (1, 13)] == [(False, 0), (True, 0)]


def test_tasks_link_to_the_reports_that_they_feed(graphs):
    linking = {"ingest": "impressions", "train": "vertical.gates", "crosses": "vet", "experiments": "analyse"}
    assert all(graphs[dag]["tasks"][task]["links"] == ["Report"] for dag, task in linking.items())


@pytest.mark.parametrize("asset", ["raw_logs", "s3://logs/raw"])
def test_settings_give_the_prefix_the_queue_and_an_upstream_asset(deployed, asset):
    graphs = deployed(SETTINGS | {"airflow": {"prefix": "ads", "queue": "big", "upstream_asset": asset}})("graphs")
    assert all(graph["id"] == f"ads_{name}" for name, graph in graphs.items())
    assert {task["queue"] for task in all_tasks(graphs)} == {"big"}
    assert {task["pool"] for task in all_tasks(graphs)} == {"default_pool", "ads_data", "ads_training"}
    assert asset in graphs["ingest"]["woken_by"]
    assert graphs["ingest"]["can_backfill"]
    assert "ads_ingested" in graphs["features"]["woken_by"]


def test_parsing_imports_neither_the_package_nor_its_libraries(deployed):
    heavy = {"installcast", "duckdb", "great_expectations", "lightgbm", "mlflow", "numba", "sklearn", "torch"}
    assert not deployed(SETTINGS)("imported") & heavy
