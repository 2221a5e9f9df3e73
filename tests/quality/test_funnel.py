"""Every conversion is accounted for, and a feed that would give wrong labels is stopped on its first day."""

import json
import uuid
from datetime import datetime, time, timedelta
from itertools import cycle

import pytest

from installcast.planner import attribution_steps, build
from installcast.quality import day_quality, stored_funnel
from installcast.reports import render_page
from tests.attribution.logs import attributed
from tests.commands.network import command
from tests.quality.reviewing import as_csv, day, failures, review

BY_ID = {"time": "at", "click_id": "click"}
BY_USER = {"time": "at", "user": "device", "app": "app"}
PROVIDER = BY_USER | {"touch_time": "touched", "touch_type": "touch", "media_source": "source"}


def clicks_of(number=0, rows=1500):
    """Two in five clicks are on iOS, and one in five of either platform's earns an install."""
    midnight = datetime.combine(day(number), time.min)
    return [
        {
            "click": f"C{number}x{row}",
            "at": midnight + timedelta(seconds=50 * row),
            "device": f"dev-{uuid.uuid5(uuid.NAMESPACE_OID, f'{number} {row}')}",
            "os": "ios" if row % 5 < 2 else "android",
            "site": f"site {row // 25 % 3}",
            "app": "chess",
        }
        for row in range(rows)
    ]


def installs_of(clicks):
    return [
        {key: click[key] for key in ("click", "device", "app")}
        | {"at": click["at"] + timedelta(minutes=10), "platform": click["os"], "touched": click["at"]}
        | {"touch": "click", "source": "ours", "other_id": ""}
        for row, click in enumerate(clicks)
        if row // 5 % 5 == 0
    ]


def on_ios(rows, **changes):
    """The rows, with those of iOS changed by functions of the row."""
    return [
        row | {key: change(row) for key, change in changes.items()} if "ios" in row.values() else row for row in rows
    ]


def without(rows, column):
    return [{key: cell for key, cell in row.items() if key != column} for row in rows]


@pytest.fixture
def reviewed(make_project):
    def make(clicks, installs, roles, **attribution):
        logs = {
            "clicks": {"path": "clicks.csv", "columns": BY_ID | BY_USER},
            "conversions": {"path": "installs.csv", "columns": roles},
        }
        settings = {"logs": logs, "features": {"user": ["os"], "supply": ["site"]}, "attribution": attribution}
        project = make_project(settings, {"clicks.csv": as_csv(clicks), "installs.csv": as_csv(installs)})
        review(project)
        return project

    return make


def test_each_conversion_has_one_status_and_the_credited_are_the_labels(reviewed):
    old, clicks = clicks_of(0, 10), clicks_of(2, 100)
    good = [row | {"kind": "install", "click": ""} for row in installs_of(clicks)]
    first, hours = good[0], timedelta(hours=1)
    others = {
        "organic": first | {"source": "Organic", "touched": ""},
        "other_network": first | {"source": "theirs"},
        "view_through": first | {"touch": "impression"},
        "other_event": first | {"kind": "purchase"},
        "duplicate": first | {"at": first["at"] + hours},
        "late": first | {"device": old[0]["device"], "touched": old[0]["at"]},
        "quarantined": first | {"touched": "soon"},
        "no_id": first | {"device": "\\N"},
        "unknown_click_id": first | {"click": "nobody's"},
        "no_click_of_user": first | {"device": "a stranger"},
        "no_click_at_touch_time": first | {"touched": first["touched"] + hours, "at": first["at"] + 2 * hours},
        "before_click": first | {"click": clicks[-1]["click"]},
        "click_not_logged": first | {"touched": first["touched"] - 3 * hours},
    }
    roles = PROVIDER | BY_ID | {"event": "kind"}
    rules = {"media_sources": ["Ours"], "conversion_window_days": 1}
    project = reviewed(old + clicks, [*good, *others.values()], roles, **rules)

    assert stored_funnel(project, day(0), day(2)).conversions == {"credited": 20} | dict.fromkeys(others, 1)
    build(project, attribution_steps(project))
    assert len(attributed(project, "conversions")) == 20


@pytest.mark.parametrize("roles", [BY_ID, BY_USER, PROVIDER])
def test_a_sound_feed_passes_although_one_site_never_converts(reviewed, roles):
    clicks = [row | {"site": "bots"} if number // 5 % 5 == 1 else row for number, row in enumerate(clicks_of())]
    project = reviewed(clicks, installs_of(clicks), roles)
    funnel = stored_funnel(project, day(0), day(0))
    assert (funnel.conversions, failures(project, day(0))) == ({"credited": 300}, {})
    assert [each.credited for each in funnel.segments if each.value == "bots"] == [0]


def test_organic_installs_that_nothing_marks_raise_nothing(reviewed):
    organic = [row | {"click": ""} for row in installs_of(clicks_of()) * 3]
    project = reviewed(clicks_of(), installs_of(clicks_of()) + organic, BY_ID)
    assert stored_funnel(project, day(0), day(0)).conversions == {"credited": 300, "no_id": 900}
    assert failures(project, day(0)) == {}


@pytest.mark.parametrize("keeps_platform", [True, False])
def test_ios_postbacks_with_no_click_id_block_the_first_day_and_are_named(reviewed, keeps_platform):
    keeps_its_id = cycle([True, False, False, False])
    installs = on_ios(installs_of(clicks_of()), click=lambda row: row["click"] * next(keeps_its_id))
    project = reviewed(clicks_of(), installs if keeps_platform else without(installs, "platform"), BY_ID)

    (reason,) = day_quality(project, day(0)).reasons
    assert reason.startswith("conversions: os = ios has 600 recent clicks and 30 conversions, where the field's other")
    worst = stored_funnel(project, day(0), day(0)).segments[0]
    assert (worst.missing, worst.unmatched) == (90, 90 if keeps_platform else None)
    assert project.lake.manifest("admitted/clicks", day(0)).files == {}


def test_a_small_segment_that_loses_its_installs_only_warns(reviewed):
    clicks = [row | {"os": "ios" if number % 10 == 0 else "android"} for number, row in enumerate(clicks_of())]
    project = reviewed(clicks, on_ios(installs_of(clicks), click=lambda row: ""), BY_ID)
    assert set(failures(project, day(0))) == {"conversions/segment_orphans"}


@pytest.mark.parametrize(
    ("roles", "changes", "hint"),
    [
        (BY_ID, {"click": lambda row: row["click"].lower()}, "with the ids of both logs in lower case"),
        (BY_USER, {"device": lambda row: row["device"].upper()}, "with the ids of both logs in lower case"),
        (BY_USER, {"device": lambda row: row["device"].replace("-", "")}, "without dashes"),
        (BY_ID, {"click": lambda row: "00" + row["click"]}, "without leading zeros"),
        (PROVIDER, {"other_id": lambda row: row["device"], "device": lambda row: ""}, "also listed 'other_id'"),
        (PROVIDER, {"app": lambda row: "id123"}, "if both logs named the app alike"),
        (PROVIDER, {"source": lambda row: "ours_ios"}, "if attribution.media_sources listed 'ours_ios'"),
        (
            PROVIDER,
            {key: lambda row, key=key: row[key] + timedelta(hours=2) for key in ("at", "touched")},
            "were 2 hours earlier",
        ),
    ],
)
def test_a_near_miss_blocks_and_says_what_would_match(reviewed, roles, changes, hint):
    project = reviewed(clicks_of(), on_ios(installs_of(clicks_of()), **changes), roles, media_sources=["ours"])
    (found,) = stored_funnel(project, day(0), day(0)).hints
    assert found.startswith("120 would match")
    assert hint in found
    assert any(found in reason for reason in day_quality(project, day(0)).reasons)


def test_advertising_ids_match_in_either_letter_case(reviewed):
    clicks = [row | {"device": row["device"].removeprefix("dev-")} for row in clicks_of()]
    project = reviewed(clicks, on_ios(installs_of(clicks), device=lambda row: row["device"].upper()), BY_USER)
    assert stored_funnel(project, day(0), day(0)).conversions == {"credited": 300}


def test_clicks_with_no_id_excuse_their_installs_and_are_counted(reviewed):
    blank = {"click": lambda row: "", "device": lambda row: ""}
    project = reviewed(on_ios(clicks_of(), **blank), on_ios(installs_of(clicks_of()), **blank), PROVIDER | BY_ID)
    funnel = stored_funnel(project, day(0), day(0))
    assert (funnel.conversions, funnel.clicks_without_id) == ({"credited": 180, "no_id": 120}, 600)
    (warning,) = failures(project, day(0)).values()
    assert warning.message.startswith("600 of 600 recent clicks with os = ios have no id")
    assert warning.severity == "warn"


def test_a_missing_day_of_clicks_does_not_block_the_day_after(reviewed):
    clicks = clicks_of(0, 200) + clicks_of(2, 200)
    delayed = [row | {"at": row["at"] + timedelta(days=1)} for row in installs_of(clicks_of(1, 200))]
    project = reviewed(clicks, installs_of(clicks) + delayed, PROVIDER, conversion_window_days=2)
    assert stored_funnel(project, day(2), day(2)).conversions == {"credited": 40, "click_not_logged": 40}
    assert day_quality(project, day(2)).reasons == []


def test_a_conversion_whose_click_arrives_a_day_later_is_credited_in_the_sum(make_project):
    clicks = [row | {"came": row["at"]} for row in clicks_of(rows=25)]
    clicks[0]["came"] += timedelta(days=1)
    installs = installs_of(clicks) + installs_of(clicks_of(1, 1))
    logs = {"clicks": {"path": "c.csv", "columns": BY_ID | {"arrival_time": "came"}}}
    logs["conversions"] = {"path": "i.csv", "columns": BY_ID}
    files = {"c.csv": as_csv(clicks), "i.csv": as_csv(installs)}
    project = make_project({"logs": logs, "features": {"user": ["os"]}}, files)
    review(project)
    assert stored_funnel(project, day(0), day(0)).conversions == {"credited": 4, "unknown_click_id": 1}
    assert stored_funnel(project, day(0), day(1)).conversions == {"credited": 5, "unknown_click_id": 1}


def test_installs_in_the_clicks_rows_are_counted_too(make_project):
    clicks = [row | {"done": ""} for row in clicks_of(rows=10)]
    clicks[0]["done"], clicks[1]["done"] = (clicks[0]["at"] + timedelta(days=days) for days in (0.1, 8))
    logs = {"clicks": {"path": "clicks.csv", "columns": {"time": "at", "conversion_time": "done"}}}
    project = make_project({"logs": logs, "features": {"user": ["os"]}}, {"clicks.csv": as_csv(clicks)})
    review(project)
    assert stored_funnel(project, day(0), day(8)).conversions == {"credited": 1, "late": 1}


def test_check_run_quality_and_the_report_all_show_the_funnel(make_project):
    installs = on_ios(installs_of(clicks_of()), click=lambda row: row["click"].lower())
    logs = {name: {"path": f"{name}/{{day}}.csv", "columns": BY_ID} for name in ("clicks", "conversions")}
    files = {f"clicks/{day(0)}.csv": as_csv(clicks_of()), f"conversions/{day(0)}.csv": as_csv(installs)}
    project = make_project({"logs": logs, "features": {"user": ["os"]}}, files)
    file, shown = project.settings.file, ("names a click that has not arrived", "os = ios", "120 would match")

    outputs = [command("check", file)[1]]
    assert project.lake.names() == []
    outputs += [command("run", file)[1], command("quality", file)[1], command("quality", file, "--day", day(0))[1]]
    outputs.append(render_page(project, f"quality/{day(0)}").html)
    assert [[text in output for text in shown] for output in outputs] == [[True] * 3] * 5
    for arguments in (("run", file), ("quality", file), ("quality", file, "--day", day(0))):
        funnel = json.loads(command(*arguments, "--json")[1])["funnel"]
        assert funnel["conversions"] == {"credited": 180, "unknown_click_id": 120}
