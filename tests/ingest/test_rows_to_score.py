import pytest

from installcast.ingest import read_rows
from installcast.schema.errors import InputError
from tests.ingest.ingesting import CLEAN, HEADER, log, parquet, row, settings


def read(project, file):
    with project.duckdb() as engine:
        read_rows(project, engine, file, "given")
        return [tuple(each.values()) for each in engine.rows("SELECT row_number, c_ad FROM given ORDER BY 1")]


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("in.csv", log(row(ad="b"), row(ad="007", clicked="?"), "", row(ad="b")), {}),
        ("in.csv", "AD,price,user,time\n" + "".join(f"{ad},1,,2026-03-09\n" for ad in ("b", "007", "b")), {}),
        ("in.parquet", parquet(ad=["b", "007", "b"], price=[1] * 3, user=[1] * 3, time=[1772438400] * 3), {}),
        ("in.csv", "".join(row(ad=ad)[:-2] + "\n" for ad in ("b", "007", "b")), {"header": HEADER.split(",")}),
    ],
    ids=["repeats and unread outcomes", "no ids or outcomes", "another format", "no header and no outcomes"],
)
def test_every_row_is_kept_in_order(make_project, tmp_path, name, content, options):
    project = make_project(settings(**options), {name: content})
    assert read(project, tmp_path / name) == [(1, "b"), (2, "007"), (3, "b")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (log(row(), row(time="soon")), "in.csv: line 3: time 'soon' is not a time"),
        (log(row(), "a,b", row()), "in.csv: line 3: the row has fewer cells"),
        (CLEAN.replace("price", "prize"), "in.csv: no column 'price', which features.demand names; .* 'prize'"),
    ],
)
def test_a_row_is_never_dropped_since_scores_would_shift(make_project, tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read(make_project(settings(), {"in.csv": content}), tmp_path / "in.csv")
