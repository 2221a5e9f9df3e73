import os
from datetime import datetime

import pyarrow as pa
import pytest

from installcast.schema.errors import InputError
from tests.ingest.ingesting import events, ingest, installcast, log, parquet, row, settings

MOMENT = datetime.fromisoformat("2026-03-14 15:30:00")


def times(make_project, spellings, **options):
    rows = [row(number, f'"{spelling}"') for number, spelling in enumerate(spellings)]
    return [
        time for _, time in events(make_project(settings(**options), {"log.csv": log(*rows)}), "event_id", "event_time")
    ]


@pytest.mark.parametrize(
    "spellings",
    [
        ["2026-03-14 15:30:00", "2026-03-14T15:30:00.000", "2026-03-14 15:30", "2026/03/14 15:30:00"],
        ["2026-03-14T15:30:00Z", "2026-03-14T17:30:00+02:00", "2026-03-14 10:30-0500", "2026-03-14 15:30:00 UTC"],
        ["1773502200", "1773502200000", "1773502200.0", "1773502200000000", "1773502200000000000"],
        ["14.03.2026 15:30", "14-Mar-26 15:30", "Mar 14, 2026 3:30 PM", "46095.6458333333"],
        ["3/14/2026 3:30:00 PM", "3/14/26 15:30"],
        ["14/03/2026 15:30", "14-03-2026 15:30:00"],
    ],
)
def test_spellings_of_one_moment(make_project, spellings):
    assert times(make_project, spellings) == [MOMENT] * len(spellings)


@pytest.mark.parametrize(
    ("format", "spelling"),
    [("%y%m%d%H%M", "2603141530"), ("%d %m %Y %H.%M %z", "14 03 2026 16.30 +0100"), ("%s", "1773502200")],
)
def test_a_stated_format(make_project, format, spelling):
    assert times(make_project, [spelling], time_format=format) == [MOMENT]


def test_a_wrong_format_names_the_setting(make_project):
    with pytest.raises(InputError, match=r"logs\.impressions\.time_format"):
        times(make_project, ["2603141530"], time_format="%Q")
    with pytest.raises(InputError, match=r"line 2: time '2026031415' .* logs\.impressions\.time_format"):
        times(make_project, ["2026031415"])


def test_ambiguous_day_and_month_name_the_setting(make_project):
    spellings = ["03/04/2026 10:00", "04/04/2026 10:00"]
    with pytest.raises(InputError, match=r"'03/04/2026 10:00' is ambiguous.* logs\.impressions\.time_format"):
        times(make_project, spellings)
    assert times(make_project, spellings, time_format="%d/%m/%Y %H:%M")[0] == datetime.fromisoformat("2026-04-03 10:00")


def test_one_telling_date_settles_the_order_of_a_small_file(make_project):
    assert [time.month for time in times(make_project, ["12/04/2026 10:00", "13/04/2026 10:00"])] == [4, 4]


def test_a_zone_applies_across_a_clock_change_but_not_to_offsets_or_epochs(make_project):
    spellings = [
        "2026-03-29 00:30:00",
        "2026-03-29 03:30:00",
        "2026-03-30 01:30:00",
        "2026-03-29T00:30:00Z",
        "1774744200",
    ]
    assert [f"{time:%d %H:%M}" for time in times(make_project, spellings, time_zone="Europe/Berlin")] == [
        *("28 23:30", "29 01:30", "29 23:30"),
        *("29 00:30", "29 00:30"),
    ]


def test_an_hour_that_comes_twice_or_never_loses_no_row(make_project):
    for spelling, utc in [("2026-10-25 02:30:00", "01:30"), ("2026-03-29 02:30:00", "01:30")]:
        assert [f"{time:%H:%M}" for time in times(make_project, [spelling], time_zone="Europe/Berlin")] == [utc]


def test_parquet_times_with_a_zone_ignore_the_setting(make_project):
    moments = {"a": pa.timestamp("ns", "Asia/Tokyo"), "b": pa.timestamp("ns")}
    cells = {"user": ["u"], "ad": ["1"], "price": [1], "clicked": [0]}
    files = {
        f"{id}.parquet": parquet(id=[id], time=pa.array([1773502200 * 10**9], kind), **cells)
        for id, kind in moments.items()
    }
    project = make_project(settings("*.parquet", time_zone="Europe/Berlin"), files)
    assert events(project, "event_id", "event_time") == [("a", MOMENT), ("b", MOMENT.replace(hour=14))]


def test_the_hosts_zone_changes_nothing(make_project):
    rows = row("a", "2026-03-14 00:30:00"), row("b", "2026-03-14T23:30:00+00:00"), row("c", "1773502200")
    project = make_project(settings(), {"log.csv": log(*rows)})
    shown = installcast("check", project.settings.file, env=os.environ | {"TZ": "Pacific/Kiritimati"}).stdout
    assert "2026-03-14 00:30   2026-03-14 23:30" in shown


def test_days_go_by_arrival_and_an_install_in_the_row_has_its_own(make_project):
    roles = {"time": "clicked", "arrival_time": "received", "conversion_time": "installed"}
    given = {"logs": {"clicks": {"path": "log.csv", "columns": roles}}, "features": {"demand": ["ad"]}}
    rows = "clicked,received,installed,ad\n2026-03-02 23:00,2026-03-03 01:00,2026-03-05 10:00,1\n2026-03-02 22:00,,,2\n"
    days = ingest(make_project(given, {"log.csv": rows}))
    assert {name: {day: each.facts["rows"] for day, each in found.items()} for name, found in days.items()} == {
        "clicks": {"2026-03-02": 1, "2026-03-03": 1},
        "conversions": {"2026-03-05": 1},
    }


@pytest.mark.parametrize(("path", "day"), [("*.csv", "undated"), ("{day}.csv", "2026-03-09")])
def test_a_log_with_no_time_is_undated_or_dated_by_its_path(make_project, path, day):
    project = make_project(settings(path, columns={"clicked": "clicked"}), {"20260309.csv": log(row(), row())})
    assert {key: each.facts["rows"] for key, each in ingest(project)["impressions"].items()} == {day: 2}


def installs(make_project, install_times):
    roles = {"time": "time", "conversion_time": "installed"}
    given = {"logs": {"clicks": {"path": "log.csv", "columns": roles}}, "features": {"demand": ["ad"]}}
    rows = "".join(f"2026-03-14 10:00,{time},1\n" for time in install_times)
    return ingest(make_project(given, {"log.csv": "time,installed,ad\n" + rows}))


def test_a_zero_time_is_no_install(make_project):
    days = installs(make_project, ["0", "1970-01-01 00:00:00", "0000-00-00 00:00:00", "NULL", "", MOMENT])
    assert [days[name]["2026-03-14"].facts["rows"] for name in ("clicks", "conversions")] == [6, 1]


def test_unreadable_install_times_stop_the_file_however_rare_installs_are(make_project):
    with pytest.raises(InputError, match=r"installed '2026031415' is not a time"):
        installs(make_project, [""] * 1000 + ["2026031415"] * 3)
