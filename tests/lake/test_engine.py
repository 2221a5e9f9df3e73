import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.quality.reviewing import in_row_settings


def test_an_engine_inherits_nothing_from_the_one_before(make_project):
    project = make_project(in_row_settings())
    with project.duckdb() as engine:
        engine.define("rows_of_a_day", "SELECT 1 AS number")
        engine.connection.execute("SET preserve_insertion_order = true")
    with project.duckdb() as engine:
        settings = "SELECT current_setting('preserve_insertion_order') AS ordered, current_setting('TimeZone') AS zone"
        assert engine.rows(settings) == [{"ordered": False, "zone": "UTC"}]
        with pytest.raises(duckdb.CatalogException):
            engine.rows("FROM rows_of_a_day")


def test_each_engine_spills_into_its_own_scratch_folder(make_project):
    project = make_project(in_row_settings())
    for _ in range(2):
        with project.duckdb() as engine:
            engine.connection.execute("SET memory_limit = '8MB'; SET threads = 1")
            engine.connection.execute("CREATE TEMP TABLE big AS SELECT repeat('x', 500) || i FROM range(30000) t(i)")
            assert list((project.folder / "scratch").glob("*/duckdb_temp*"))
        assert not list((project.folder / "scratch").iterdir())


def test_a_view_joins_files_whose_columns_differ(make_project, tmp_path):
    pq.write_table(pa.table({"a": [1], "b": [2]}), tmp_path / "first")
    pq.write_table(pa.table({"c": [3], "a": [4]}), tmp_path / "second")
    with make_project(in_row_settings()).duckdb() as engine:
        engine.view("days", [tmp_path / "first", tmp_path / "second"], {"d": "VARCHAR"})
        rows = [list(row.items()) for row in engine.rows("FROM days ORDER BY a")]
    assert rows == [list(zip("abcd", cells, strict=True)) for cells in ([1, 2, None, None], [4, None, 3, None])]
