import pytest

from tests.attribution.logs import (
    CLICKS,
    CONVERSIONS,
    IMPRESSIONS,
    THREE_LOGS,
    at,
    attributed,
    event,
    joins,
    load,
    march,
    with_roles,
)

NO_ADVERTISING_ID = "00000000-0000-0000-0000-000000000000"


def test_outcomes_join_within_their_windows_and_inherit_the_impression(make_project):
    project = load(
        make_project,
        THREE_LOGS,
        {
            "impressions": [event(name, at(1), user=f"user {name}", ad=f"ad {name}") for name in "abcde"],
            "clicks": [
                event("just in time", at(2), "a"),
                event("too late", at(2, seconds=1), "b"),
                event("clock behind", at(1, seconds=-300), "c"),
                event("too early", at(1, seconds=-301), "d"),
                event("orphan", at(1), "unknown"),
            ],
            "conversions": [
                event("last second", at(9), "just in time"),
                event("expired", at(8, seconds=-299), "clock behind"),
                event("of a click that does not count", at(3), "too late"),
            ],
        },
    )
    assert joins(project, "clicks") == [("clock behind", "c", 1), ("just in time", "a", 2)]
    (install,) = attributed(project, "conversions")
    assert (install["event_id"], install["day"], install["parent_time"]) == ("last second", march(9), at(2))
    assert (install["user_id"], install["c_ad"], install["serve_time"]) == ("user a", "ad a", at(1))


def test_a_second_click_or_an_install_under_a_new_id_counts_once(make_project):
    clicks = [event("first", at(1, 13), "a"), event("first", at(1, 13), "a", at(2)), event("second", at(2, 1), "a")]
    installs = [event("install", at(3), "second"), event("resent", at(3), "second", at(5)), event("x", at(4), "first")]
    rows = {"impressions": [event("a", at(1))], "clicks": clicks, "conversions": installs}
    project = load(make_project, THREE_LOGS, rows)
    assert joins(project, "clicks") == [("first", "a", 1)]
    assert joins(project, "conversions") == [("install", "a", 3)]


def test_a_join_is_stored_on_the_day_when_its_last_side_arrives(make_project):
    rows = {
        "impressions": [
            event("late", at(1), arrived=at(4)),
            event("prompt", at(1)),
            event("night", at(2, 0), None, at(6)),
        ],
        "clicks": [
            event("waits", at(1, 13), "late"),
            event("comes late", at(1, 13), "prompt", at(3)),
            event("clock behind", at(2, 0, -60), "night"),
        ],
        "conversions": [event("waits too", at(2), "waits"), event("reported late", at(2), "comes late", at(20))],
    }
    project = load(make_project, THREE_LOGS, rows)
    assert joins(project, "clicks") == [("clock behind", "night", 6), ("comes late", "prompt", 3), ("waits", "late", 4)]
    assert joins(project, "conversions") == [("reported late", "prompt", 20), ("waits too", "late", 4)]


def test_an_event_later_than_the_longest_delay_is_not_joined(make_project):
    clicks = [event("kept", at(1), "a", at(4)), event("lost", at(1), "b", at(5))]
    logs, rows = {"impressions": IMPRESSIONS, "clicks": CLICKS}, [event("a", at(1)), event("b", at(1))]
    project = load(make_project, logs, {"impressions": rows, "clicks": clicks}, attribution={"max_delay_days": 2})
    assert joins(project, "clicks") == [("kept", "a", 4)]


def test_outcomes_in_the_impressions_row_become_events_at_their_own_times(make_project):
    logs = {"impressions": with_roles(IMPRESSIONS, clicked="hit", click_time="hit_at", conversion_time="install_at")}
    rows = [
        event("seen", at(1), hit=0),
        event("clicked", at(1, 23), hit=1, hit_at=at(2, 1)),
        event("installed", at(1), hit=1, hit_at=at(1, 13), install_at=at(5)),
        event("installed too late", at(1), hit=1, hit_at=at(1, 13), install_at=at(9)),
    ]
    project = load(make_project, logs, {"impressions": rows})
    assert [join[1:] for join in joins(project, "clicks")] == [
        ("clicked", 2),
        ("installed", 1),
        ("installed too late", 1),
    ]
    assert [join[1:] for join in joins(project, "conversions")] == [("installed", 5)]


def test_an_install_in_the_clicks_row_arrives_at_its_own_time(make_project):
    logs = {"clicks": with_roles(CLICKS, impression_id=None, converted="won", conversion_time="won_at")}
    rows = [event("no", at(1), won=0), event("timed", at(1), won=1, won_at=at(3)), event("untimed", at(2), won=1)]
    project = load(make_project, logs, {"clicks": rows})
    assert [join[1:] for join in joins(project, "conversions")] == [("timed", 3), ("untimed", 2)]


def test_a_conversion_with_no_click_id_goes_to_the_users_last_click_on_that_app(make_project):
    roles = {"user": "user", "app": "app"}
    logs = {
        "clicks": with_roles(CLICKS, impression_id=None, **roles),
        "conversions": with_roles(CONVERSIONS, click_id=None, touch_time="touched", **roles),
    }
    clicks = [
        event("older", at(1), app="chess"),
        event("last", at(2), app="chess"),
        event("not yet reported", at(2, 18), arrived=at(5), app="chess"),
        event("another app", at(2, 20), app="tanks"),
        event("another user", at(2, 20), user="bob", app="chess"),
        event("afterwards", at(3, 13), app="chess"),
        event("nobody", at(2), user=NO_ADVERTISING_ID, app="chess"),
    ]
    installs = [
        event("paid", at(3), app="chess", touched=at(2)),
        event("organic", at(3), app="tanks"),
        event("anonymous", at(3), user=NO_ADVERTISING_ID, app="chess", touched=at(2)),
        event("expired", at(10), user="bob", app="chess", touched=at(2, 20)),
    ]
    project = load(make_project, logs, {"clicks": clicks, "conversions": installs})
    assert joins(project, "conversions") == [("paid", "last", 3)]


def test_a_videos_outcome_is_its_completed_view(make_project):
    logs = {"impressions": with_roles(IMPRESSIONS, ad_format="format"), "clicks": with_roles(CLICKS, event="kind")}
    shown = [
        event(name, at(1), format=name.split()[0]) for name in ("Video watched", "video tapped", "text 1", "text 2")
    ]
    clicks = [
        event("tap before the end", at(1, 12, 5), "Video watched", kind="click"),
        event("end", at(1, 12, 30), "Video watched", kind="completed_view"),
        event("tap", at(1, 13), "video tapped", kind="click"),
        event("click", at(1, 13), "text 1", kind="click"),
        event("stray", at(1, 13), "text 2", kind="completed_view"),
    ]
    project = load(make_project, logs, {"impressions": shown, "clicks": clicks})
    assert joins(project, "clicks") == [("click", "text 1", 1), ("end", "Video watched", 1)]


@pytest.mark.parametrize(("named", "expected"), [(None, [("1", "a", 2), ("2", "b", 2)]), ("purchase", [("3", "b", 3)])])
def test_a_named_event_can_be_the_conversion(make_project, named, expected):
    logs = {"clicks": with_roles(CLICKS, impression_id=None), "conversions": with_roles(CONVERSIONS, event="kind")}
    events = [("1", 2, "a", "install"), ("2", 2, "b", "Install"), ("3", 3, "b", "Purchase"), ("4", 4, "b", "purchase")]
    rows = {
        "clicks": [event("a", at(1)), event("b", at(1))],
        "conversions": [event(name, at(day), click, kind=kind) for name, day, click, kind in events],
    }
    assert joins(load(make_project, logs, rows, attribution={"conversion_event": named}), "conversions") == expected


PROVIDER_LOGS = {
    "clicks": with_roles(CLICKS, impression_id=None, user="user"),
    "conversions": with_roles(
        CONVERSIONS, user="user", touch_time="touched", touch_type="touch", media_source="source"
    ),
}


def test_the_click_that_the_provider_credits_wins_and_no_other_touch_earns_one(make_project):
    users = ("paid", "viewed", "elsewhere", "organic", "by id")
    clicks = [event(f"{user} {hour}", at(1, hour), user=user) for user in users for hour in (3, 9)]
    ours = {"touched": at(1, 3, 2), "touch": "click", "source": "Us"}
    installs = [
        event("paid", at(1), user="paid", **ours),
        event("viewed", at(1), user="viewed", **ours | {"touch": "impression"}),
        event("elsewhere", at(1), user="elsewhere", **ours | {"source": "them"}),
        event("organic", at(1), user="organic", source="Organic"),
        event("by id", at(1), "by id 9", user="by id", **ours),
        event("no such click", at(1), user="organic", **ours | {"touched": at(1, 5)}),
    ]
    rows = {"clicks": clicks, "conversions": installs}
    project = load(make_project, PROVIDER_LOGS, rows, attribution={"media_sources": ["us"]})
    assert joins(project, "conversions") == [("by id", "by id 9", 1), ("paid", "paid 3", 1)]


def test_a_credited_click_that_arrives_after_its_install_earns_it_once(make_project):
    clicks = [event("late", at(1, 3), arrived=at(2)), event("later", at(1, 3, 1), arrived=at(3))]
    installs = [event("install", at(1), touched=at(1, 3, 1), touch="click", source="us")]
    project = load(make_project, PROVIDER_LOGS, {"clicks": clicks, "conversions": installs})
    assert joins(project, "conversions") == [("install", "late", 2)]


def test_ids_join_in_any_spelling_and_from_the_first_filled_column(make_project):
    idfa, roles = "6d92078a-8246-4ba4-ae5b-76104861e7dc", {"user": ["idfa", "gaid"]}
    logs = {
        "impressions": with_roles(IMPRESSIONS, **roles),
        "clicks": CLICKS,
        "conversions": with_roles(CONVERSIONS, app="app", **roles),
    }
    rows = {
        "impressions": [
            event("1.0", at(1), idfa=idfa, gaid=None, ad="5.0"),
            event("2", at(1), idfa=NO_ADVERTISING_ID, gaid="7", ad="5"),
            event("3", at(1), idfa="\\N", gaid="NULL", ad="5"),
        ],
        "clicks": [event(f"{number}.00", at(1), number) for number in (1, 2, 3)],
        "conversions": [
            event("upper", at(2), idfa=idfa.upper(), gaid=None, app="40"),
            event("float", at(2), "NULL", idfa=None, gaid="7.0", app="40.0"),
            event("nobody", at(2), idfa="\\N", gaid="NULL", app="40"),
            event("zeros", at(2), "003", idfa=None, gaid=None, app="40"),
        ],
    }
    ads = {"path": "ads.csv", "key": "ad", "columns": {"app": "app"}}
    files = {"ads.csv": "ad,app\n5.00,40\n"}
    project = load(lambda settings, written: make_project(settings, written | files), logs, rows, tables={"ads": ads})
    assert joins(project, "conversions") == [("float", "2", 2), ("upper", "1", 2)]
