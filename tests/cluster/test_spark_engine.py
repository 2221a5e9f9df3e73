"""Spark in local mode against DuckDB."""

import os
import shutil
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from installcast.datasets import examples_step, training_day
from installcast.lake import Project
from installcast.schema.errors import InputError
from installcast.simulator import Scenario, write_logs
from installcast.tasks.check import review
from installcast.tasks.ingest import ingest
from installcast.tasks.planner import active_features, attribution_steps, build, synthesis_steps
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


def derived(project):
    """Build attribution, features and examples. Returns their manifests by name."""
    manifests = build(project, attribution_steps(project))
    for feature in active_features(project):
        manifests += build(project, synthesis_steps(project, feature))
    manifests += build(
        project, (examples_step(project, task, training_day(project)) for task in project.settings.tasks)
    )
    return {manifest.name: manifest for manifest in manifests}


def sorted_table(project, key):
    table = pq.ParquetFile(project.lake.storage.local(key)).read()
    return table.select(sorted(table.column_names)).sort_by(
        [(name, "ascending") for name in sorted(table.column_names)]
    )


def assert_equal_tables(on_duckdb, on_spark):
    """Returns the number of rows compared, by kind of step."""
    expected, found, compared = derived(on_duckdb), derived(on_spark), {}
    assert found.keys() == expected.keys()
    for name, manifest in expected.items():
        for key in (key for keys in manifest.files.values() for key in keys):
            ours, theirs = sorted_table(on_duckdb, key), sorted_table(on_spark, key)
            assert (theirs.schema.types, theirs.to_pylist()) == (ours.schema.types, ours.to_pylist()), key
            compared[manifest.kind] = compared.get(manifest.kind, 0) + len(ours)
        assert found[name] == manifest
    return compared


def test_the_demo_gives_equal_tables(tmp_path):
    # Four days are the fewest on which a device reports its apps twice.
    settings = yaml.safe_load(write_logs(Scenario(days=4, impressions_per_day=2500), tmp_path).read_text())
    settings["synthesized"]["sql"] = {
        "habits": {"file": str(ROOT / "examples/sql_feature/click_habits.sql"), "key": "user"}
    }
    compared = assert_equal_tables(*on_both_engines(tmp_path, settings))
    assert all(compared.values()), compared
    assert len([kind for kind in compared if kind.startswith("snapshots/")]) == 7
    assert {"attributed/clicks", "attributed/conversions", "examples/default/ctr", "examples/default/cvr"} <= {
        *compared
    }
