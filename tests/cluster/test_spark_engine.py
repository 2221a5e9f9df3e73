"""Spark in local mode against DuckDB."""

import os
import re
import shutil
from datetime import datetime

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from installcast.datasets import examples_step, training_day
from installcast.lake import Project
from installcast.planner import active_features, attribution_steps, build, synthesis_steps
from installcast.schema.errors import InputError
from installcast.simulator import Scenario, write_logs
from installcast.tasks.check import review
from installcast.tasks.ingest import ingest
from tests.airflow_dags.tiny import FIRST_DAY, SETTINGS, write_day
from tests.cluster.services import ROOT, program

pytestmark = pytest.mark.spark
# For tables of a few thousand rows, compiling and shuffling cost more than the work.
SMALL_DATA = """
spark.master local[1]
spark.driver.extraJavaOptions -XX:TieredStopAtLevel=1 -XX:+UseSerialGC
spark.sql.adaptive.enabled false
spark.sql.autoBroadcastJoinThreshold -1
spark.sql.codegen.wholeStage false
spark.sql.codegen.factoryMode NO_CODEGEN
spark.sql.shuffle.partitions 2
"""


@pytest.fixture(scope="module", autouse=True)
def spark_installed(tmp_path_factory):
    pytest.importorskip("pyspark", reason="the spark extra is not installed")
    folder = tmp_path_factory.mktemp("spark_conf")
    (folder / "spark-defaults.conf").write_text(SMALL_DATA)
    with pytest.MonkeyPatch.context() as environment:
        environment.setenv("PATH", os.path.dirname(program("java")), prepend=os.pathsep)  # noqa: PTH120
        environment.setenv("SPARK_CONF_DIR", str(folder))
        environment.setenv("TZ", "Asia/Kolkata")  # Java's zone must make no difference
        yield


def on_both_engines(folder, settings):
    """Two projects whose workspaces hold the same checked events. Spark's is in a folder named like a pattern."""
    projects = []
    for engine, workspace in (("duckdb", "duckdb"), ("spark", "spark's [new] {a,b} 100%")):
        (folder / f"{engine}.yaml").write_text(yaml.safe_dump(settings | {"engine": engine, "workspace": workspace}))
        if projects:
            shutil.copytree(projects[0].folder, folder / workspace)
        projects.append(project := Project.open(folder / f"{engine}.yaml"))
        for source in project.settings.sources:
            ingest(project, source)
        assert review(project)["blocked"] == []
    return projects


def attributed(project):
    return build(project, attribution_steps(project))


def derived(project):
    manifests = attributed(project)
    for feature in active_features(project):
        manifests += build(project, synthesis_steps(project, feature))
    manifests += build(
        project, [[examples_step(project, task, training_day(project))] for task in project.settings.tasks]
    )
    return manifests


def sorted_table(project, key):
    table = pq.ParquetFile(project.lake.storage.local(key)).read()
    return table.select(sorted(table.column_names)).sort_by(
        [(name, "ascending") for name in sorted(table.column_names)]
    )


def assert_equal_tables(make, on_duckdb, on_spark):
    """Returns the number of rows compared, by kind of step."""
    compared = {}
    for manifest, found in zip(make(on_duckdb), make(on_spark), strict=True):
        for key in (key for keys in manifest.files.values() for key in keys if key.endswith(".parquet")):
            ours, theirs = sorted_table(on_duckdb, key), sorted_table(on_spark, key)
            assert (theirs.schema.types, theirs.to_pylist()) == (ours.schema.types, ours.to_pylist()), key
            compared[manifest.kind] = compared.get(manifest.kind, 0) + len(ours)
        assert found == manifest
    return compared


def test_the_demo_gives_equal_tables(tmp_path):
    # Four days are the fewest on which a device reports its apps twice.
    settings = yaml.safe_load(write_logs(Scenario(days=4, impressions_per_day=2500), tmp_path).read_text())
    settings["synthesized"]["sql"] = {
        "habits": {"file": str(ROOT / "examples/sql_feature/click_habits.sql"), "key": "user"}
    }
    on_duckdb, on_spark = on_both_engines(tmp_path, settings)
    # A query takes Spark seconds, so it is given the earlier days, and runs each on the last.
    derived(on_duckdb)
    last = str(training_day(on_duckdb))
    shutil.copytree(
        on_duckdb.folder, on_spark.folder, ignore=shutil.ignore_patterns(last, "topics"), dirs_exist_ok=True
    )
    assert last not in on_spark.lake.keys("attributed/clicks") + on_spark.lake.keys("day_examples/default/ctr")
    compared = assert_equal_tables(derived, on_duckdb, on_spark)
    assert all(compared.values()), compared
    assert len([kind for kind in compared if kind.startswith("snapshots/")]) == 7
    assert {"attributed/clicks", "attributed/conversions", "examples/default/ctr", "examples/default/cvr"} <= {
        *compared
    }


def test_installs_without_a_click_id_go_to_the_same_last_click(tmp_path):
    settings = yaml.safe_load((ROOT / "examples/appsflyer.yaml").read_text())
    shutil.copytree(ROOT / "examples/appsflyer", tmp_path / "appsflyer")
    assert assert_equal_tables(attributed, *on_both_engines(tmp_path, settings))["attributed/conversions"] > 0


ROWS = pa.table(
    {
        "n": [1, 2, 7, -5, None],
        "x": [0.00015, 2.5, 1.005, -3.5, None],
        "s": [" Ünï|code ", "it's ${user.name}", "a\\b.c", "", None],
        "t": [datetime.fromisoformat(f"2026-03-0{day} 23:59:58.25") for day in (1, 2, 7, 8)] + [None],
    }
)
EXPRESSIONS = r"""
    n / 3; 1.0 / 3; n // 2; n % 3; x / (n - 1); ROUND(x); ROUND(x, 2); ROUND(x, 4); FLOOR(x); CEIL(x); SIGN(x)
    CAST(x AS INTEGER); CAST('9007199254740993' AS BIGINT); CAST(n > 1 AS INTEGER); TRY_CAST(s AS DOUBLE)
    POWER(2, n); LOG2(8); LOG(100); LN(1); SQRT(ABS(n)); GREATEST(n, 2); LEAST(n, 2); NULLIF(n, 2); IF(n > 1, 1, 0)
    LOWER(s); UPPER(s); TRIM(s); LENGTH(s); SUBSTRING(s, 2, 3); LEFT(s, 2); RIGHT(s, 2); REPLACE(s, '\', '/')
    s || 'x'; CONCAT(s, 'x'); CONCAT_WS('-', s, 'x'); SPLIT_PART(s, '|', 2); STARTS_WITH(s, 'a\'); CONTAINS(s, '.')
    s = 'it''s ${user.name}'; s LIKE 'a\b%'; REGEXP_MATCHES(s, '\w\.'); REGEXP_EXTRACT(s, '[a-z]+')
    REGEXP_REPLACE(s, '[a-z]', '_', 'g')
    EPOCH(t); YEAR(t); MONTH(t); DAY(t); HOUR(t); MINUTE(t); DAYOFWEEK(t); ISODOW(t); EXTRACT(dow FROM t)
    CAST(t AS DATE); DATE_TRUNC('hour', t); t + INTERVAL 2 SECOND; CAST(t AS DATE) - 1
    DATE_DIFF('day', t, TIMESTAMP '2026-03-09 00:00:01'); DATE_DIFF('hour', t, TIMESTAMP '2026-03-09 00:00:01')
    DATE_DIFF('week', t, DATE '2026-03-09'); DATE_DIFF('month', t, DATE '2026-04-01'); CAST(n * 0.5 AS INTEGER)
    ROW_NUMBER() OVER (ORDER BY n); RANK() OVER (ORDER BY n DESC); LAG(n) OVER (ORDER BY t); SUM(n) OVER (ORDER BY t)
"""
AGGREGATES = """
    COUNT(n); COUNT(DISTINCT s); COUNT_IF(n > 1); COUNT(*) FILTER (WHERE n > 1); SUM(n); AVG(n); AVG(n * 0.1); MEDIAN(n)
    QUANTILE_CONT(n, 0.25); ARG_MAX(s, n); ARG_MIN(s, n); BOOL_AND(n > 1); BOOL_OR(n > 1); ROUND(STDDEV(n), 9)
"""


def values_of(engine, expressions, order):
    engine.load("given", ROWS)
    listed = [expression.strip() for expression in re.split("[;\n]", expressions.strip())]
    columns = ", ".join(f"{expression} AS v{number}" for number, expression in enumerate(listed))
    return dict(zip(listed, engine.query(f"SELECT {columns} FROM given {order}").to_pydict().values(), strict=True))


@pytest.mark.parametrize(
    ("expressions", "order"), [(EXPRESSIONS, "ORDER BY n"), (AGGREGATES, "")], ids=["row", "group"]
)
def test_the_functions_of_sql_features_give_equal_values(make_project, expressions, order):
    project = make_project(SETTINGS | {"engine": "spark"})
    with project.duckdb() as duckdb, project.engine() as spark:
        assert values_of(spark, expressions, order) == values_of(duckdb, expressions, order)


def test_spark_and_arrow_read_each_encoding_that_duckdb_writes(make_project, tmp_path):
    """Small tables are all dictionaries, which would hide an encoding that a reader lacks."""
    project, path = make_project(SETTINGS | {"engine": "spark"}), tmp_path / "distinct.parquet"
    values = (
        "random() AS double, random()::FLOAT AS single, md5(n::TEXT) AS text, make_timestamp(n * 999983) AS time,"
        " (hash(n)::HUGEINT - (1::HUGEINT << 63))::BIGINT AS long, ((hash(n) >> 32)::BIGINT - 2147483648)::INT AS int"
    )
    with project.duckdb() as duckdb, project.engine() as spark:
        duckdb.write(f"SELECT n, {values} FROM range(30000) AS numbers(n)", path)
        spark.view("written", [path], {})
        assert spark.query("SELECT * FROM written ORDER BY n").to_pydict() == pq.read_table(path).to_pydict()
    (group,) = pq.read_metadata(path).to_dict()["row_groups"]
    assert not any(column["has_dictionary_page"] for column in group["columns"])


def test_spark_listens_on_loopback_alone(make_project):
    with make_project(SETTINGS | {"engine": "spark"}).engine() as spark:
        assert spark.rows("SELECT 1 AS one") == [{"one": 1}]
    (java,) = [child for child in psutil.Process().children() if child.name() == "java"]
    hosts = {found.laddr.ip.removeprefix("::ffff:") for found in java.net_connections() if found.status == "LISTEN"}
    assert hosts == {"127.0.0.1"}


@pytest.mark.parametrize("value", ["MAX(absent)", "MAX(CAST(site AS INTEGER))", "MAX(REGEXP_REPLACE(site, 'i', ''))"])
def test_a_faulty_sql_feature_gets_one_line(make_project, tmp_path, value):
    write_day(tmp_path, FIRST_DAY)
    feature = {"synthesized": {"sql": {"own": {"file": "own.sql", "key": "user"}}}, "engine": "spark"}
    project = make_project(SETTINGS | feature, {"own.sql": f"SELECT user_id, {value} AS v FROM impressions GROUP BY 1"})
    ingest(project, "impressions")
    review(project)
    with pytest.raises(InputError, match=r"own\.sql: the query failed for 2019-05-01: [^\n]{10,400}$"):
        build(project, synthesis_steps(project, "sql_own"))
