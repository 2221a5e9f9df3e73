"""Folders as Spark, Hive, Athena, BigQuery and Firehose write them."""

import json
import shutil
from datetime import date

import pytest

from installcast.ingest import find_files
from installcast.ingest.preview import preview_sources
from tests.ingest.ingesting import HEADER, events, ingest, log, parquet, row, settings

DAY = "2026-03-02"
NO_IDS = {"time": "time", "user": "user", "clicked": "clicked"}


def rows(hours, ad="007", each=1):
    return log(*(row(f"{h}-{n}", f"{DAY} {h:02d}:00:00", f"u{n}", ad) for h in hours for n in range(each)))


@pytest.mark.parametrize("path", ["log", "log/", "log/dt={day}", "log/dt={day}/", "log/dt={day}/*/*", "log/**/*"])
def test_a_folder_gives_its_data_and_nothing_that_jobs_leave_beside_it(make_project, path):
    beside = ("_SUCCESS", ".part-0.crc", "_committed_1", "q.csv.metadata", "part-9._COPYING_", "_temporary/0/part-0")
    files = {f"log/dt={DAY}/hour=01/{name}": "not a table" for name in beside} | {
        f"log/dt={DAY}/hour=01/part-0": rows([1]),
        f"log/dt={DAY}/hour=02/part-0": rows([2]),
        f"log/dt={DAY}/hour=03/part-0": "",
        f"log/dt={DAY}/hour=03/part-1": HEADER + "\n",
        f"log/dt={DAY}/hour=03/part-2.parquet": parquet(other=[]),
    }
    project = make_project(settings(path, columns=NO_IDS), files)
    assert len(set(events(project, "event_id"))) == 2
    assert ingest(project)["impressions"][DAY].facts["faults"] == []
    assert [preview.usable for preview in preview_sources(project)] == [1]


@pytest.mark.parametrize("folder", ["2026/03/02", "year=2026/month=3/day=2", "year=2026/month=03/day=02", "20260302"])
def test_a_day_may_be_spelt_by_folders(make_project, folder):
    project = make_project(settings("log/{day}/"), {f"log/{folder}/07/part-0": rows([7])})
    assert [file.day for file in find_files(project.settings, "impressions")] == [date(2026, 3, 2)]


def test_partition_columns_serve_as_features_and_as_the_time(make_project):
    given = settings("log", columns={"time": "dt", "clicked": "clicked"})
    ads = ("007", "S%C3%A3o%2FPaulo", "__HIVE_DEFAULT_PARTITION__")
    project = make_project(given, {f"log/dt={DAY}/ad={ad}/part-0": "price,clicked\n1,0\n\n,\n" for ad in ads})
    assert list(ingest(project)["impressions"]) == [DAY]
    assert events(project, "c_ad") == [None, "007", "São/Paulo"]


def test_a_partition_that_nothing_names_or_that_the_file_has_changes_no_row(make_project):
    digests = [
        ingest(make_project(settings(path), {path: rows([1])}))["impressions"][DAY].digest
        for path in ("log.csv", "hour=01/ad=other/log.csv")
    ]
    assert digests[0] == digests[1]


def test_a_key_that_a_json_part_leaves_out_is_empty(make_project):
    full = {"id": "a", "time": DAY, "user": "u", "ad": 7, "price": 1, "clicked": 0}
    files = {"log/0.json": json.dumps(full), "log/1.json": json.dumps({"id": "b", "time": DAY, "clicked": 1})}
    project = make_project(settings("log"), files)
    assert events(project, "event_id", "user_id", "c_ad") == [("a", "u", "7"), ("b", None, None)]
    assert ingest(project)["impressions"][DAY].facts["faults"] == []


def job(name, *parts):
    return {f"log/dt={DAY}/part-{number:05d}-{name}-c000.csv": part for number, part in enumerate(parts)}


def test_a_day_that_a_job_writes_again_counts_once_even_after_its_files_have_expired(make_project, tmp_path):
    given = settings("log/dt={day}", columns=NO_IDS)
    ingest(make_project(given, job("aaaa", rows(range(0, 24, 2)), rows(range(1, 24, 2)))))
    shutil.rmtree(tmp_path / "log")
    project = make_project(given, job("bbbb", *(rows(range(start, start + 8), "corrected") for start in (0, 8, 16))))
    assert events(project, "c_ad") == ["corrected"] * 24
    shutil.rmtree(tmp_path / "log")
    assert events(project, "c_ad") == ["corrected"] * 24


def test_jobs_that_add_to_a_day_all_count_even_where_read_files_are_deleted(make_project, tmp_path):
    given = settings("log/dt={day}", columns=NO_IDS)
    ingest(make_project(given, job("aaaa", rows([1, 3])) | job("bbbb", rows([2, 4]))))
    shutil.rmtree(tmp_path / "log")
    read_again = settings("log/dt={day}", columns=NO_IDS, separator=",")
    assert len(events(make_project(read_again, job("aaaa", rows([1, 3]))), "event_id")) == 4
    shutil.rmtree(tmp_path / "log")
    assert len(events(make_project(given, job("cccc", rows([5, 6]))), "event_id")) == 6


def test_small_files_that_are_merged_into_one_count_once(make_project, tmp_path):
    given = settings("log", columns=NO_IDS)
    ingest(make_project(given, {f"log/hour={h}/a.csv": rows([h], each=900 if h == 0 else 20) for h in range(5)}))
    shutil.rmtree(tmp_path / "log")
    merged = rows([0], each=900) + rows(range(1, 5), each=20).removeprefix(HEADER)
    assert len(events(make_project(given, {"log/all.csv": merged}), "event_id")) == 980
