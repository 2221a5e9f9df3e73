import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from installcast.lake import Project, Step
from installcast.quality import check_step, day_quality, day_results, feature_check_step, history_step, trend
from tests.quality.reviewing import as_csv, day, day_files, failures, impressions, in_row_settings, ingest, review

ADS = as_csv([{"ad": f"{ad:03d}", "brand": ("acme", "<b>zeta</b>")[ad // 4]} for ad in range(8)])
TABLES = {"ads": {"path": "ads.csv", "key": "ad", "columns": {"advertiser": "brand"}}}


@pytest.fixture(scope="module")
def sound_days(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sound")
    files = day_files("impressions", [impressions(number) for number in range(3)]) | {"ads.csv": ADS}
    write(folder, files | {"installcast.yaml": yaml.safe_dump(in_row_settings(tables=TABLES))})
    review(Project.open(folder / "installcast.yaml"))
    return folder


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)


@pytest.fixture
def fourth_day(sound_days, tmp_path):
    def add(**changes):
        shutil.copytree(sound_days, tmp_path, dirs_exist_ok=True)
        write(tmp_path, {f"impressions/{day(3)}.csv": as_csv(impressions(3, **changes))})
        project = Project.open(tmp_path / "installcast.yaml")
        return project, review(project)["impressions", day(3)]

    return add


@pytest.mark.parametrize(
    ("changes", "blocks"),
    [
        ({"click_every": 0}, "ctr_break"),
        ({"click_every": 1}, "ctr_break"),
        ({"os": None}, "missing_column:os"),
        ({"os": lambda row: ""}, "emptied_column:os"),
    ],
)
def test_real_breakage_blocks(fourth_day, changes, blocks):
    project, admitted = fourth_day(**changes)
    assert admitted.facts["blocked"]
    assert failures(project, day(3))[f"impressions/{blocks}"].severity == "block"


@pytest.mark.parametrize(
    ("changes", "warnings"),
    [
        ({}, set()),
        ({"rows": 800, "hours": range(16)}, set()),
        ({"rows": 300}, {"volume"}),
        ({"click_every": 2}, {"ctr_swing"}),
        ({"extra": lambda row: "x"}, {"schema"}),
        ({"os": lambda row: ("iOS", "android")[row % 2]}, {"drift:os", "new_values:os", "near_misses:os"}),
        ({"os": lambda row: "android" if row % 20 else "ios"}, {"drift:os"}),
        ({"os": lambda row: ("ios", "android", "")[row % 3]}, {"empty_values:os"}),
        ({"user": lambda row: f"u{row}" if row % 2 else "00000000-0000-0000-0000-000000000000"}, {"anonymous_rows"}),
        (
            {"Partner Name": lambda row: ("mail", "news")[row % 2]},
            {"segment_volume:vertical sports", "drift:Partner Name"},
        ),
        ({"ad": lambda row: f"{row % 4:03d}"}, {"segment_volume:advertiser <b>zeta</b>", "drift:ad"}),
    ],
)
def test_changes_that_leave_labels_sound_only_warn(fourth_day, changes, warnings):
    project, admitted = fourth_day(**changes)
    assert not admitted.facts["blocked"]
    assert set(failures(project, day(3))) == {f"impressions/{warning}" for warning in warnings}


def test_near_misses_are_named_however_few_their_rows(fourth_day):
    project, _ = fourth_day(os=lambda row: {0: "IOS", 1: "an droid"}.get(row, ("ios", "android")[row % 2]))
    (result,) = failures(project, day(3)).values()
    assert (result.check, result.severity, result.observed) == ("near_misses", "warn", 2 / 1200)
    assert result.message.endswith("'IOS' for 'ios', 'an droid' for 'android'")


def test_near_misses_are_found_on_a_first_day(make_project):
    rows = impressions(0, os=lambda row: ("Paris", "Paris", "PARIS", "7", "7.0", "007")[row % 6])
    project = make_project(in_row_settings(), day_files("impressions", [rows]))
    review(project)
    assert failures(project, day(0))["impressions/near_misses:os"].message.endswith("value: 'PARIS' for 'Paris'")


def test_a_swing_states_observed_and_expected_and_enters_the_trend(fourth_day):
    project, _ = fourth_day(click_every=2)
    result = failures(project, day(3))["impressions/ctr_swing"]
    assert (result.observed, result.expected) == (0.5, 0.2)
    assert result.message == "600 clicks arrived for 1,200 impressions: a CTR of 50.000%, against a usual 20.000%"
    points = trend(project, "impressions", day(3), days=3)
    assert [(point.day, point.rows, point.ctr) for point in points] == [
        (day(1), 1200, 0.2),
        (day(2), 1200, 0.2),
        (day(3), 1200, 0.5),
    ]


def states(make_project, days):
    project = make_project(in_row_settings(), day_files("impressions", days))
    review(project)
    return [day_quality(project, day(number)).state for number in range(len(days))]


def test_a_partial_first_day_and_tiny_counts_raise_nothing(make_project):
    days = [impressions(0, 10, 2, range(23, 24)), impressions(1, 60, 20), impressions(2, 40, 0), impressions(3, 50, 4)]
    assert states(make_project, days) == ["passed"] * 4


def test_a_broken_first_day_does_not_block_the_sound_days_after_it(make_project):
    days = [impressions(0, click_every=1), impressions(1, click_every=20), impressions(2, click_every=20)]
    assert states(make_project, days) == ["passed", "warned", "passed"]


def test_an_outage_does_not_become_the_norm(make_project):
    days = [impressions(number, click_every=clicks) for number, clicks in enumerate([5, 0, 0, 0, 5])]
    assert states(make_project, days) == ["passed", "blocked", "blocked", "blocked", "passed"]


def test_results_do_not_depend_on_the_order_of_a_backfill(make_project, tmp_path):
    files = day_files("impressions", [impressions(0), impressions(1, click_every=0), impressions(2)])
    in_order = make_project(in_row_settings(workspace="in_order"), files)
    review(in_order)
    shutil.rmtree(tmp_path / "impressions")
    for name in reversed(files):
        shuffled = make_project(in_row_settings(workspace="shuffled"), {name: files[name]})
        review(shuffled, backwards=True)
    for kind in ("quality/impressions", "history/impressions", "admitted/impressions"):
        assert shuffled.lake.between(kind, day(0), day(2)) == in_order.lake.between(kind, day(0), day(2))
    assert [day_results(shuffled, day(each)) for each in range(3)] == [
        day_results(in_order, day(each)) for each in range(3)
    ]


def test_a_day_reads_nothing_outside_its_window(make_project, monkeypatch):
    days = [impressions(number, 24) for number in range(6)]
    project = make_project(in_row_settings(quality={"history_days": 2}), day_files("impressions", days))
    ingest(project)
    for number in range(6):
        project.lake.ensure(check_step(project, "impressions", day(number)))
    storage, listed = project.lake.storage, set()
    monkeypatch.setattr(storage, "keys", lambda prefix, keys=storage.keys: listed.add(prefix) or keys(prefix))
    for make in (check_step, history_step):
        project.lake.ensure(make(project, "impressions", day(4)))
    assert {prefix.rpartition("/")[2] for prefix in listed} == {str(day(2)), str(day(3)), str(day(4))}


def separate_logs(make_project, clicks_of):
    shown = [impressions(number, clicked=None) for number in range(3)]
    clicks = [[{"impression": row["id"], "time": row["time"]} for row in rows[::5]] for rows in shown]
    clicks[2] = clicks_of(clicks[2])
    settings = in_row_settings()
    del settings["logs"]["impressions"]["columns"]["clicked"]
    settings["logs"]["clicks"] = {
        "path": "clicks/{day}.csv",
        "columns": {"impression_id": "impression", "time": "time"},
    }
    project = make_project(settings, day_files("impressions", shown) | day_files("clicks", clicks))
    return project, review(project)["impressions", day(2)]


def test_orphan_clicks_warn_and_are_shown(make_project):
    project, admitted = separate_logs(
        make_project,
        lambda rows: rows + [row | {"impression": f"lost{number}"} for number, row in enumerate(rows[:60])],
    )
    (result,) = failures(project, day(2)).values()
    assert (result.check, result.observed, result.samples[0]["impression"][:4]) == ("orphans", 0.2, "lost")
    assert not admitted.facts["blocked"]


def test_clicks_that_cannot_be_joined_keep_the_impressions_out(make_project):
    _, admitted = separate_logs(
        make_project, lambda rows: [row | {"impression": f"x{row['impression']}"} for row in rows]
    )
    assert admitted.facts["reasons"] == ["clicks: 240 of 240 clicks (100.0%) name no impression that has arrived"]


def test_a_day_with_no_clicks_file_keeps_the_impressions_out(make_project):
    _, admitted = separate_logs(make_project, lambda rows: [])
    assert admitted.facts["reasons"][0].startswith("clicks: 0 clicks arrived for 1,200 impressions")


def test_clicks_before_their_impression_warn(make_project):
    project, _ = separate_logs(
        make_project, lambda rows: rows[:120] + [row | {"time": f"{day(2)} 01:00:00"} for row in rows[120:]]
    )
    assert failures(project, day(2))["clicks/time_order:impression time"].observed == 0.5


@pytest.mark.slow
def test_conversions_may_build_up_and_outlast_the_log_but_not_vanish(make_project):
    def installed(number, row):
        # Most installs come three or four days after the click, and none on the ninth day.
        arrives = number + (0 if row % 100 == 0 else 3 + row % 2)
        return f"{day(arrives)} 23:59:00" if row % 5 == 0 and arrives != 8 else ""

    days = [
        impressions(number, clicked=None, installed=lambda row, number=number: installed(number, row))
        for number in range(10)
    ]
    days.append(impressions(10, 50, hours=range(1), clicked=None, installed=lambda row: ""))
    roles = {"time": "time", "conversion_time": "installed"}
    settings = in_row_settings(logs={"clicks": {"path": "clicks/{day}.csv", "columns": roles}})
    project = make_project(settings, day_files("clicks", days))
    admitted = review(project)
    assert [key for key, manifest in admitted.items() if manifest.facts["blocked"]] == [("clicks", day(8))]
    assert failures(project, day(8))["clicks/cvr_break"].observed == 0


@pytest.mark.parametrize(
    ("scores", "warnings"),
    [
        ([0.1, 0.8] * 600, set()),
        ([0.1, 0.8] * 50, {"feature_coverage:snapshot"}),
        ([0.0, 0.0] * 300, {"feature_drift:s_score"}),
        ([0.1, 0.8, float("nan"), None] * 150, {"feature_values:s_score"}),
    ],
)
def test_a_snapshot_is_held_to_those_before_it(make_project, scores, warnings):
    project = make_project(in_row_settings())

    def snapshot(number, values):
        table = pa.table({"entity": [f"u{row}" for row in range(len(values))], "s_score": values})
        step = Step("snapshots/taste", str(day(number)), lambda output: pq.write_table(table, output.path("snapshot")))
        return project.lake.ensure(step)

    previous = [snapshot(number, [0.1, 0.8] * 300) for number in range(2)]
    project.lake.ensure(feature_check_step(project, "taste", snapshot(2, scores), previous))
    assert set(failures(project, day(2))) == {f"taste/{warning}" for warning in warnings}
