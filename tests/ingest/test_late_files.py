"""What a night's run takes in besides its own day, and when a day is whole."""

from datetime import date

import pytest

from installcast.schema.errors import InputError
from installcast.tasks.arrival import find_logs, take_in
from installcast.tasks.ingest import ingest
from tests.ingest.ingesting import log, row, settings

MONDAY, TUESDAY = date(2026, 3, 2), date(2026, 3, 3)


def hours(day, *numbers, rows=20):
    return {
        f"log/dt={day}/hour={hour:02d}/part-0.csv": log(
            *(row(f"{day}-{hour}-{n}", f"{day} {hour}:00") for n in range(rows))
        )
        for hour in numbers
    }


def rows_of(project, day):
    return project.lake.manifest("events/impressions", day).facts["rows"]


def test_the_next_night_takes_in_late_and_changed_files_within_the_delay(make_project):
    given = settings("log/dt={day}") | {"attribution": {"max_delay_days": 3}}
    project = make_project(given, hours(MONDAY, 21, 22))
    take_in(project, "impressions", MONDAY, late=True)
    assert rows_of(project, MONDAY) == 40

    project = make_project(given, hours(MONDAY, 23) | hours(TUESDAY, 0) | hours(date(2026, 2, 27), 0))
    assert take_in(project, "impressions", TUESDAY, late=True)["days"] == ["2026-03-02", "2026-03-03"]
    assert (rows_of(project, MONDAY), project.lake.days("events/impressions")) == (60, [MONDAY, TUESDAY])

    project, wednesday = make_project(given, hours(MONDAY, 23, rows=25)), date(2026, 3, 4)
    assert find_logs(project, wednesday)["late"] == ["impressions"]
    take_in(project, "impressions", wednesday, late=True)
    assert (rows_of(project, MONDAY), find_logs(project, wednesday)["late"]) == (65, [])


@pytest.mark.parametrize(
    ("marker", "files"),
    [
        ("_SUCCESS", [f"log/dt={MONDAY}/_SUCCESS"]),
        ("done.txt", [f"log/dt={MONDAY}/done.txt"]),
        ("_SUCCESS", [f"log/dt={MONDAY}/hour={hour:02d}/_SUCCESS" for hour in range(24)]),
        ("hour=23/_SUCCESS", [f"log/dt={MONDAY}/hour=23/_SUCCESS"]),
        ("{day}.done", [f"log/{MONDAY}.done"]),
    ],
)
def test_a_day_is_awaited_and_not_read_until_its_marker_is_there(make_project, caplog, marker, files):
    given = settings("log/dt={day}", marker=marker)
    project = make_project(given, hours(MONDAY, 21) | dict.fromkeys(files[:-1], ""))
    assert (find_logs(project, MONDAY)["awaited"], ingest(project, "impressions")) == (["impressions"], {"files": 0})
    assert f"2026-03-02 of impressions is not read until it has its marker, {marker}" in caplog.text
    project = make_project(given, {files[-1]: "finished"})
    assert (find_logs(project, MONDAY)["awaited"], ingest(project, "impressions")) == ([], {"files": 1})


@pytest.mark.parametrize(("path", "cause"), [("log/", "put {day} in `path`"), ("{day}.csv", "share one folder")])
def test_a_marker_must_tell_the_days_apart(make_project, path, cause):
    with pytest.raises(InputError, match=cause):
        make_project(settings(path, marker="_SUCCESS"))
