"""Seeded, unruly logs, attributed day by day, against a plain reference that sees them whole."""

from datetime import timedelta
from random import Random

import pytest

from tests.attribution.logs import CLICKS, CONVERSIONS, THREE_LOGS, at, event, joins, load, with_roles

SKEW = timedelta(seconds=300)
WINDOWS = {"click_window_days": 0.5, "conversion_window_days": 2}
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 3))]


def unruly(random, name, time, parent=None):
    """An event that is often late, on a coarse clock so that ties and exact boundaries are common."""
    delay = timedelta(hours=random.choice([0, 0, 0, 6, 30, 72]))
    return event(name, time, parent, time + delay, user=f"u{random.randrange(25)}", app=random.choice("xy"))


def parents_of(random, prefix):
    return [unruly(random, f"{prefix}{number}", at(2, 6 * random.randrange(12))) for number in range(200)]


def outcomes(random, prefix, parents, window_days):
    """None, one or several for each parent, inside and outside its window; some are sent twice or have no parent."""
    window = timedelta(days=window_days)
    lags = [-2 * SKEW, -SKEW, timedelta(), window / 4, window / 2, window, window + SKEW]
    made = [
        unruly(random, f"{prefix}{number}", parent["time"] + random.choice(lags), parent["id"])
        for number, parent in enumerate(random.choices([*parents, event("unknown", at(2))], k=300))
    ]
    return made + [row | {"arrived": row["arrived"] + timedelta(days=1)} for row in random.sample(made, 20)]


def first_arrivals(rows):
    return list({row["id"]: row for row in sorted(rows, key=lambda row: row["arrived"], reverse=True)}.values())


def joined(child, parent):
    example = parent.get("example", parent["id"])
    return child | {"arrived": max(child["arrived"], parent["arrived"]), "example": example}


def join_by_id(children, parents, window_days):
    return [
        joined(child, parent)
        for child in first_arrivals(children)
        for parent in parents
        if child["parent"] == parent["id"] and -SKEW <= child["time"] - parent["time"] <= timedelta(days=window_days)
    ]


def join_to_last_click(installs, clicks, window_days):
    for install in first_arrivals(installs):
        rivals = [
            click
            for click in clicks
            if (click["user"], click["app"]) == (install["user"], install["app"])
            and timedelta() <= install["time"] - click["time"] <= timedelta(days=window_days)
            and click["arrived"].date() <= install["arrived"].date()
        ]
        if rivals:
            yield joined(install, min(rivals, key=lambda click: (install["time"] - click["time"], click["id"])))


def first_of_each_example(rows):
    ordered = sorted(rows, key=lambda row: (row["arrived"], row["time"], row["id"]), reverse=True)
    firsts = {row["example"]: row for row in ordered}.values()
    assert len(firsts) > 30
    return sorted((row["id"], row["example"], row["arrived"].day) for row in firsts)


@pytest.mark.parametrize("seed", SEEDS)
def test_three_logs_join_as_the_reference_does(make_project, seed):
    random = Random(seed)
    shown = parents_of(random, "i")
    clicks = outcomes(random, "c", shown, 0.5)
    installs = outcomes(random, "v", clicks, 2)
    rows = {"impressions": shown, "clicks": clicks, "conversions": installs}
    project = load(make_project, THREE_LOGS, rows, attribution=WINDOWS)

    joined_clicks = join_by_id(clicks, shown, 0.5)
    assert joins(project, "clicks") == first_of_each_example(joined_clicks)
    assert joins(project, "conversions") == first_of_each_example(join_by_id(installs, joined_clicks, 2))


@pytest.mark.parametrize("seed", SEEDS)
def test_last_clicks_win_as_in_the_reference(make_project, seed):
    random, roles = Random(seed), {"user": "user", "app": "app"}
    logs = {
        "clicks": with_roles(CLICKS, impression_id=None, **roles),
        "conversions": with_roles(CONVERSIONS, click_id=None, **roles),
    }
    clicks = parents_of(random, "c")
    installs = outcomes(random, "v", clicks, 2)
    project = load(make_project, logs, {"clicks": clicks, "conversions": installs}, attribution=WINDOWS)
    assert joins(project, "conversions") == first_of_each_example(join_to_last_click(installs, clicks, 2))
