from datetime import timedelta

import pytest

from installcast.config.quality import DEFAULT_RULES
from installcast.quality import Profile
from installcast.quality.lost_rows import measure_lost_rows, weekday_references
from tests.quality.reviewing import day, day_files, impressions, in_row_settings, review

WEEK = [4800] * 5 + [2400] * 2


def blocked(rows, clicks=None, last_hours=24):
    """The numbers of the days that fail, each seeing the days that its step would read."""
    hours = [[count // 24] * 24 for count in rows]
    hours[-1][last_hours:] = [0] * (24 - last_hours)
    profiles = {day(at): Profile(rows=sum(each), sampled=0, columns={}, hours=each) for at, each in enumerate(hours)}
    found = []
    for number, today in enumerate(profiles):
        recent = {today - timedelta(back) for back in range(8)}
        read = {each: profiles[each] for each in profiles.keys() & {*recent, *weekday_references(today, 7)}}
        counted = clicks and {day(at): {0: count} for at, count in enumerate(clicks) if day(at) in recent}
        found += [number for each in measure_lost_rows(DEFAULT_RULES, today, read, counted) if each.observed < each.low]
    return found


def test_quiet_weekends_pass_from_the_first_week_on():
    assert blocked(WEEK * 4, [rows // 10 for rows in WEEK * 4]) == []


@pytest.mark.parametrize("number", [7, 12, 14, 27])
def test_a_halved_day_is_blocked_on_any_weekday_and_no_later_day_is(number):
    rows = WEEK * 5
    rows[number] //= 2
    assert blocked(rows) == [number]


def test_a_lasting_fall_blocks_two_days():
    assert blocked(WEEK * 3 + [rows // 2 for rows in WEEK * 4]) == [21, 22]


def test_a_day_that_is_still_arriving_passes_unless_its_clicks_are_all_there():
    assert blocked([4800] * 9, [480] * 8 + [240], last_hours=12) == []
    assert blocked([4800] * 9, [480] * 9, last_hours=12) == [8]


def test_the_day_after_a_flood_of_rows_with_no_clicks_passes():
    assert blocked([4800, 4800, 4800, 14400, 4800], [480] * 5) == []


def test_impressions_that_were_lost_while_their_clicks_came_are_kept_out(make_project):
    days = [impressions(0), impressions(1), impressions(2, rows=480, click_every=2)]
    admitted = review(make_project(in_row_settings(), day_files("impressions", days)))["impressions", day(2)]
    assert admitted.facts["reasons"] == [
        "impressions: 480 rows arrived, against a usual 1,200, while its 240 clicks suggest 1,200"
    ]
