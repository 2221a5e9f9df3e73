import gzip
import hashlib
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from installcast.ingest import part_writer
from installcast.ingest.layout import Layout
from tests.ingest.ingesting import HEADER, events, ingest, log, parquet, row, settings, stored

DAY, NEXT_DAY = "2026-03-02", "2026-03-03"


def counts(manifest):
    return tuple(manifest.facts[name] for name in ("read", "rows", "duplicates", "quarantined"))


def sound_rows(day, count=3):
    return [row(f"{day}-{number}", f"{day} 08:00:00", f"u{number}") for number in range(count)]


def test_bad_rows_are_quarantined_with_file_line_and_reason_and_all_rows_are_accounted_for(make_project):
    rows = [
        row("a", ad='"two\nlines"'),
        "",
        row("b", time="soon"),
        "c,2026-03-02 08:00:00",
        row("d") + ",extra",
        row("e", clicked="maybe"),
        row("a"),
        row("f", price="cheap"),
        row("g", time=""),
        row("h", time="2062-03-02 08:00:00"),
        *sound_rows(DAY, 200),
    ]
    project = make_project(settings("*.csv"), {"log.csv": "Report\n" + log(*rows)})
    (day,) = ingest(project)["impressions"].values()
    assert counts(day) == (209, 201, 1, 7)
    assert len(stored(project, [day], "event_id")) == 201
    found = stored(project, [day], "line", "file", "reason", "text", table="quarantine")
    assert [(line, file, reason.partition(";")[0]) for line, file, reason, _ in found] == [
        (6, "log.csv", "time 'soon' is not a time from 2000 to 2099"),
        (7, "log.csv", "the row has fewer cells than the header"),
        (8, "log.csv", "the row has more cells than the header"),
        (9, "log.csv", "clicked 'maybe' is not a label such as 1, 0, true or false"),
        (11, "log.csv", "price 'cheap' is not a number"),
        (12, "log.csv", "time is empty"),
        (13, "log.csv", "its day, 2062-03-02, is far from the other rows"),
    ]
    assert found[0][3] == row("b", time="soon")


def test_a_broken_json_line_is_quarantined(make_project):
    line = '{"id": "a", "time": 1772438400, "user": "u", "ad": 1, "price": 1, "clicked": 0}\n'
    project = make_project(settings("log.jsonl"), {"log.jsonl": line + "\n" + line[:20] + "\n"})
    day = ingest(project)["impressions"][DAY]
    assert (counts(day), day.facts["first_bad_row"]) == (
        (2, 1, 0, 1),
        "log.jsonl: line 3: the line is not a JSON object",
    )


def test_a_large_day_with_repeats_stores_its_other_rows_once(make_project, monkeypatch):
    monkeypatch.setattr(part_writer, "FEWEST_ROWS_SPLIT", 10)
    project = make_project(settings(), {"log.csv": log(*sound_rows(DAY, 20), row(f"{DAY}-4", user="again"))})
    day = ingest(project)["impressions"][DAY]
    assert counts(day) == (21, 20, 1, 0)
    assert stored(project, [day], "user_id") == sorted(f"u{number}" for number in range(20))
    copied = [path for path in project.lake.paths([day], "events") if "/data/events/" in str(path)]
    assert [pq.read_table(path)["user_id"].to_pylist() for path in copied] == [["u4"]]


def test_an_id_sent_again_on_a_later_day_or_a_file_sent_twice_counts_once(make_project):
    first = log(*sound_rows(DAY))
    files = {
        "1.csv": first,
        "1 (copy).csv": first,
        "2.csv": log(row(f"{DAY}-0", f"{NEXT_DAY} 01:00"), row("z", NEXT_DAY)),
    }
    days = ingest(make_project(settings("*.csv"), files))["impressions"]
    assert (counts(days[DAY]), counts(days[NEXT_DAY])) == ((6, 3, 3, 0), (2, 1, 1, 0))


def truncated(content):
    packed = gzip.compress(content.encode())
    return packed[: len(packed) // 2]


@pytest.mark.parametrize("pattern", ["{day}.*", "*.*"])
@pytest.mark.parametrize(
    ("suffix", "content", "cause"),
    [
        ("csv", HEADER + "\n", "it has a header but no rows"),
        ("csv.gz", truncated(log(*sound_rows(NEXT_DAY, 60_000))), "the gzip file is truncated or damaged"),
        ("csv.gz", gzip.compress(log(*sound_rows(NEXT_DAY, 60_000)).encode())[:-8], "the gzip file is truncated"),
        ("csv.gz", gzip.compress(log(*sound_rows(NEXT_DAY)).encode())[:-8] + bytes(8), "the gzip file is truncated or"),
        ("csv.zst", pa.compress(log(*sound_rows(NEXT_DAY)).encode(), "zstd", asbytes=True)[:-3], "the zstd file is"),
        ("parquet", parquet(id=["a"])[:-10], "it cannot be read"),
        ("csv", log(*sound_rows(NEXT_DAY)).replace("user", "usr"), "no column 'user', which logs.impressions.columns"),
    ],
    ids=[
        "header only",
        "half a gzip",
        "gzip with no end",
        "wrong checksum",
        "half a zstd",
        "half a Parquet",
        "renamed column",
    ],
)
def test_a_faulty_file_is_held_against_its_day_alone(make_project, pattern, suffix, content, cause):
    files = {f"logs/{DAY}.csv": log(*sound_rows(DAY)), f"logs/{NEXT_DAY}.{suffix}": content}
    days = ingest(make_project(settings(f"logs/{pattern}"), files))["impressions"]
    assert (days[DAY].facts["faults"], days[NEXT_DAY].facts["rows"]) == ([], 0)
    (fault,) = days[NEXT_DAY].facts["faults"]
    assert fault.startswith(f"{NEXT_DAY}.{suffix}: {cause}")


def test_correcting_a_file_changes_its_day_alone(make_project):
    before = ingest(make_project(settings(), {"log.csv": log(*sound_rows(DAY), *sound_rows(NEXT_DAY))}))["impressions"]
    after = ingest(make_project(settings(), {"log.csv": log(*sound_rows(DAY, 4), *sound_rows(NEXT_DAY))}))[
        "impressions"
    ]
    assert [day for day in before if before[day].digest != after[day].digest] == [DAY]


def test_a_file_that_is_removed_still_counts_and_one_that_is_renamed_counts_once(make_project, tmp_path):
    given = settings("*.csv", columns={"time": "time", "user": "user", "clicked": "clicked"})
    project = make_project(given, {"old.csv": log(*sound_rows(DAY)), "new.csv": log(*sound_rows(NEXT_DAY))})
    ingest(project)
    (tmp_path / "old.csv").unlink()
    (tmp_path / "new.csv").rename(tmp_path / "renamed.csv")
    assert len(events(project, "event_id")) == 6


def test_an_unchanged_file_is_neither_hashed_nor_read_again(make_project, tmp_path, monkeypatch):
    project = make_project(settings(), {"log.csv": log(*sound_rows(DAY))})
    before = ingest(project)
    monkeypatch.setattr(Layout, "open", None)
    with monkeypatch.context() as patch:
        patch.setattr(hashlib, "file_digest", None)
        assert ingest(project) == before
    os.utime(tmp_path / "log.csv", (0, 0))
    assert ingest(project) == before


def test_a_table_keeps_the_last_row_of_each_key(make_project):
    given = settings() | {"tables": {"ads": {"path": "ads.csv", "key": "ad"}}}
    project = make_project(given, {"log.csv": log(row()), "ads.csv": "ad,brand\n007,old\n7,other\n007,new\n,none\n"})
    assert events(project, "c_ad", "c_brand", stream="ads") == [("007", "new"), ("7", "other")]
