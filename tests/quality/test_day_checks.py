import subprocess
import sys

import pytest

from installcast.quality import admission_step, day_quality, day_results, profiling
from installcast.schema.errors import InputError, NotReadyError
from tests.quality.reviewing import as_csv, day, day_files, failures, impressions, in_row_settings, ingest, review


def one_day(make_project, rows, **quality):
    project = make_project(in_row_settings(quality=quality), day_files("impressions", [rows]))
    return project, review(project)["impressions", day(0)]


def test_a_sound_day_is_admitted_without_copying_its_rows(make_project):
    project, admitted = one_day(make_project, impressions(0))
    assert (admitted.facts["blocked"], admitted.facts["rows"]) == (False, 1200)
    assert admitted.files["events"] == project.lake.manifest("events/impressions", day(0)).files["events"]
    assert day_quality(project, day(0)).state == "passed"
    (report,) = day_results(project, day(0))
    assert report.profile.hours == [50] * 24
    assert report.profile.segments == {"vertical": {"mail": 400, "news": 400, "sports": 400}}
    assert report.profile.columns["c_os"].common == {"android": 600, "ios": 600}


@pytest.mark.parametrize(("rows", "bad", "blocked"), [(1200, 12, False), (1200, 240, True), (10, 1, False)])
def test_quarantine_blocks_only_when_heavy_beyond_noise(make_project, rows, bad, blocked):
    project, admitted = one_day(make_project, impressions(0, rows, clicked=lambda row: "maybe" if row < bad else 0))
    assert admitted.facts["blocked"] is blocked
    assert bool(admitted.files.get("events")) is not blocked
    warning = failures(project, day(0))["impressions/bad_rows"]
    assert warning.observed == bad / rows
    assert (warning.samples[0]["line"], "maybe" in warning.samples[0]["text"]) == ("2", True)
    assert ["line 2" in reason for reason in admitted.facts["reasons"]] == ([True] if blocked else [])


def test_a_header_only_file_blocks_its_day_and_no_other(make_project):
    files = day_files("impressions", [impressions(0)])
    files[f"impressions/{day(1)}.csv"] = as_csv(impressions(1)).splitlines()[0]
    admitted = review(make_project(in_row_settings(), files))
    assert not admitted["impressions", day(0)].facts["blocked"]
    (reason,) = admitted["impressions", day(1)].facts["reasons"]
    assert "no rows" in reason


def test_duplicates_warn(make_project):
    project, admitted = one_day(make_project, impressions(0) + impressions(0)[:300])
    assert failures(project, day(0))["impressions/duplicates"].observed == 0.2
    assert admitted.facts["rows"] == 1200


@pytest.mark.parametrize("declared", [False, True])
def test_a_placeholder_warns_until_it_is_declared(make_project, declared):
    settings = in_row_settings()
    settings["logs"]["impressions"]["placeholder_users"] = ["a99f214a"] * declared
    rows = impressions(0, user=lambda row: "a99f214a" if row % 100 < 87 else f"u{row}")
    project = make_project(settings, day_files("impressions", [rows]))
    review(project)
    found = failures(project, day(0))
    assert list(found) == ([] if declared else ["impressions/placeholder_ids:user"])
    assert all(result.observed == 0.87 and "'a99f214a'" in result.message for result in found.values())


def test_rows_that_precede_their_serving_are_shown(make_project):
    settings = in_row_settings()
    settings["logs"]["impressions"]["columns"]["serve_time"] = "served"
    rows = impressions(0, served=lambda row: f"{day(0)} {'12' if row < 60 else '00'}:00:00")
    project = make_project(settings, day_files("impressions", [rows]))
    review(project)
    result = failures(project, day(0))["impressions/time_order"]
    assert result.observed == 0.05
    assert (len(result.samples), result.samples[0]["served"]) == (5, f"{day(0)} 12:00:00")


@pytest.mark.parametrize(
    ("check", "state"),
    [({"severity": "block"}, "blocked"), ({"severity": "off"}, "passed"), ({"limit": 0.3}, "passed")],
)
def test_settings_change_severities_and_limits(make_project, check, state):
    project, _ = one_day(make_project, impressions(0) + impressions(0)[:300], checks={"duplicates": check})
    assert day_quality(project, day(0)).state == state


@pytest.mark.parametrize(
    ("checks", "message"),
    [
        ({"volum": {"limit": 3}}, "quality.checks.volum: unknown check; the nearest valid name is 'volume'"),
        ({"volume": {"limit": 0.5}}, "quality.checks.volume.limit: this limit is a factor"),
        ({"quarantine": {"limit": 5}}, "quality.checks.quarantine.limit: this limit is a share"),
        ({"schema": {"limit": 1}}, "no limit"),
    ],
)
def test_wrong_check_settings_are_refused(make_project, checks, message):
    with pytest.raises(InputError, match=message):
        make_project(in_row_settings(quality={"checks": checks}))


def test_users_expectations_see_text_and_numbers_by_their_own_names(make_project):
    expectations = [
        {"type": "expect_column_values_to_be_in_set", "kwargs": {"column": "ad", "value_set": ["000", "001", "007"]}},
        {"type": "expect_column_values_to_be_between", "kwargs": {"column": "ad", "max_value": 6, "mostly": 0.8}},
        {"type": "expect_column_mean_to_be_between", "kwargs": {"column": "ad", "min_value": 4}, "severity": "block"},
        {"type": "expect_column_values_to_be_unique", "kwargs": {"column": "id"}},
        {"type": "expect_column_values_to_match_regex", "kwargs": {"column": "partner name", "regex": "^[a-z]+$"}},
        {"type": "expect_column_pair_values_to_be_equal", "kwargs": {"column_A": "os", "column_B": "os"}},
        {"type": "expect_column_to_exist", "kwargs": {"column": "oss"}},
    ]
    project, admitted = one_day(make_project, impressions(0), expectations=expectations)
    found = failures(project, day(0))
    assert {key: result.observed for key, result in found.items()} == {
        "impressions/expect_column_mean_to_be_between:ad": 3.5,
        "impressions/expect_column_values_to_be_in_set:ad": 5 / 8,
        "impressions/expect_column_to_exist:oss": None,
    }
    shown = [row["ad"] for row in found["impressions/expect_column_values_to_be_in_set:ad"].samples]
    assert len(shown) == 5
    assert not {"000", "001", "007"} & set(shown)
    assert "observed 3.5" in admitted.facts["reasons"][0]


@pytest.mark.parametrize(
    ("expectation", "message"),
    [
        ({"type": "expect_column_values_to_be_uniq"}, r"0\.type: .* 'expect_column_values_to_be_unique'"),
        ({"kwargs": {"column": "os", "colour": "red"}}, r"0\.kwargs: .*colour"),
        ({"kwargs": {"column": "os", "row_condition": "1"}}, r"0\.kwargs\.row_condition"),
        ({"log": "impression"}, r"0\.log: .* 'impressions'"),
    ],
)
def test_a_wrong_expectation_names_its_key(make_project, expectation, message):
    sound = {"type": "expect_column_values_to_be_unique", "kwargs": {"column": "os"}}
    with pytest.raises(InputError, match=message):
        one_day(make_project, impressions(0), expectations=[sound | expectation])


def test_a_large_day_is_counted_whole_and_sampled_for_distributions(make_project, monkeypatch):
    monkeypatch.setattr(profiling, "SAMPLE_SIZE", 300)
    project, _ = one_day(make_project, impressions(0))
    profile = day_results(project, day(0))[0].profile
    assert (profile.rows, profile.columns["c_os"].filled, profile.segments["vertical"]["mail"]) == (1200, 1200, 400)
    assert 240 < profile.sampled == sum(profile.columns["c_os"].common.values()) < 360


def test_an_unchecked_day_cannot_be_admitted(make_project):
    project = make_project(in_row_settings(), day_files("impressions", [impressions(0)]))
    ingest(project)
    with pytest.raises(NotReadyError):
        project.lake.ensure(admission_step(project, "impressions", day(0)))


def test_checking_a_day_does_not_import_great_expectations(make_project):
    config = make_project(in_row_settings(), day_files("impressions", [impressions(0)])).settings.file
    script = f"""
import sys
from installcast.lake import Project
from installcast.tasks import check, ingest
ingest.ingest(project := Project.open({str(config)!r}), "impressions")
print(check.review(project)["blocked"], "great_expectations" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[] False\n"
