from datetime import date

import pandas as pd
import pytest

from installcast.registry import Challenger, Release, ReleaseLog, VerticalState
from installcast.schema.errors import InputError
from installcast.tasks.analyse import analyse, analysis_as_of
from tests.experiments.logged import admit, analysed, drawn, settings

pytestmark = pytest.mark.slow

BETTER = {"ctr": 0.36, "cvr": 0.39}


def lifts(comparison):
    return {lift.metric: lift for lift in comparison.lifts}


def test_a_bucket_that_is_better_all_round_is_promoted(make_project):
    project = admit(make_project(settings()), drawn(1, "control"), drawn(2, "it's new", **BETTER))
    (verdict,) = analyse(project)["verdicts"]
    assert (verdict["bucket"], verdict["verdict"]) == ("it's new", "promote")
    found = lifts(analysis_as_of(project).comparisons[0])
    true_lifts = {"spend": 0.2, "cpm": 0.2, "ctr": 0.2, "cvr": 0.3, "yield_rate": 0.56, "cpi": 1 / 1.3 - 1}
    for metric, lift in (true_lifts | {"happy_spend": 0.2}).items():
        assert found[metric].low < lift < found[metric].high < found[metric].low + 0.4
    assert (found["cpc"].lift, found["cpc"].direction) == (0, "unclear")


def test_better_cpm_and_cvr_do_not_save_a_bucket_that_leaves_advertisers_unhappy(make_project):
    (comparison,) = analysed(
        make_project(settings()), drawn(1, "control"), drawn(2, "b", price=1.4, **BETTER)
    ).comparisons
    assert [lifts(comparison)[metric].direction for metric in ("cpm", "cvr", "happy_spend")] == ["up", "up", "down"]
    assert comparison.verdict == "reject"
    assert comparison.reason.startswith("worse in happy spend -100.0%")


def test_a_gain_in_cpm_alone_is_not_enough(make_project):
    (comparison,) = analysed(make_project(settings()), drawn(1, "control"), drawn(2, "b", ctr=0.4)).comparisons
    assert comparison.verdict == "too_early"
    assert comparison.reason.startswith("no clear change yet in CVR")


def test_a_bucket_with_no_install_at_all_is_rejected(make_project):
    (comparison,) = analysed(make_project(settings()), drawn(1, "control"), drawn(2, "b", cvr=0)).comparisons
    assert comparison.verdict == "reject"
    assert lifts(comparison)["cpi"].lift is None


@pytest.mark.parametrize(
    ("changes", "verdict"), [(BETTER, "too_early"), ({"cvr": 0.1}, "too_early"), ({"ctr": 0.2}, "reject")]
)
def test_before_the_first_window_closes_only_lost_cpm_gives_a_verdict(make_project, changes, verdict):
    parts = drawn(1, "control", lag_days=5), drawn(2, "b", lag_days=5, **changes)
    analysis = analysed(make_project(settings()), *parts)
    assert analysis.comparisons[0].verdict == verdict
    assert ("window in 5.0 days" in analysis.comparisons[0].reason) == (verdict == "too_early")
    assert any("shorter than the conversion window" in note for note in analysis.notes)


def test_intervals_count_users_and_not_their_impressions(make_project):
    traffic = pd.concat([drawn(1, "control", users=500), drawn(2, "b", users=500)])
    traffic["clicked"] = traffic.groupby("user")["clicked"].transform("first")  # a user clicks always or never
    traffic["lag_days"] = traffic["lag_days"].where(traffic["clicked"])
    by_user = lifts(analysed(make_project(settings()), traffic).comparisons[0])["ctr"]
    by_row = lifts(analysis_as_of(make_project(settings(["user"]))).comparisons[0])["ctr"]
    assert (by_user.high - by_user.low) / (by_row.high - by_row.low) == pytest.approx(10**0.5, rel=0.3)


def test_an_uneven_split_withholds_the_verdict_until_the_settings_or_a_release_explain_it(make_project):
    project = admit(make_project(settings()), drawn(1, "control", users=4000), drawn(2, "b", users=1000, **BETTER))
    (comparison,) = analysis_as_of(project).comparisons
    assert (comparison.verdict, comparison.sample_ratio.observed_share) == ("too_early", 0.2)
    assert "sample ratio mismatch" in comparison.reason
    assert analyse(make_project(settings(shares={"control": 80, "b": 20})))["verdicts"][0]["verdict"] == "promote"

    release = Release(vertical="mail", version="1", day=date(2026, 2, 28), bundle="", evaluated="")
    state = VerticalState(challengers={"b": Challenger(release=release, share=0.2)})
    ReleaseLog(project.lake).change("mail", lambda _: state, action="challenge", version="1", actor="", reason="")
    assert analyse(project)["verdicts"][0]["verdict"] == "promote"


def test_a_small_bucket_is_not_less_happy_for_being_small(make_project):
    alike = {"campaigns": 400, "ctr": 0.2, "cvr": 0.2, "price": 0.4}
    parts = drawn(1, "control", users=9000, **alike), drawn(2, "b", users=1000, **alike)
    (comparison,) = analysed(make_project(settings(shares={"control": 9, "b": 1})), *parts).comparisons
    control, small = (row.happy_spend / row.spend for row in (comparison.control, comparison.treatment))
    assert small / control - 1 < -0.25
    assert lifts(comparison)["happy_spend"].lift == pytest.approx(0, abs=0.12)


def test_the_control_counts_only_where_and_while_the_bucket_served(make_project):
    before = drawn(1, "control", days=1, ctr=0.05)
    elsewhere = drawn(2, "control", days=3, ctr=0.05).assign(vertical="news")
    during = pd.concat([drawn(3, "control"), drawn(4, "b")]).eval("day = day + 1")
    anonymous = drawn(5, "control", users=500, ctr=0.9).assign(user=None).eval("day = day + 1")
    analysis = analysed(make_project(settings()), before, elsewhere, during, anonymous)
    (comparison,) = analysis.comparisons
    assert (comparison.first_day, comparison.last_day) == (date(2026, 3, 2), date(2026, 3, 3))
    assert lifts(comparison)["ctr"].lift == pytest.approx(0, abs=0.04)
    assert "5,000 impressions have no user or no bucket, and are left out of comparisons." in analysis.notes

    (later,) = analysis_as_of(make_project(settings(start="2026-03-03", window_days=1))).comparisons
    assert later.treatment.impressions == (during.query("bucket == 'b'")["day"] >= 2).sum()


def test_each_vertical_has_its_own_verdict(make_project):
    mail = drawn(1, "control"), drawn(2, "b", **BETTER)
    news = (part.assign(vertical="news") for part in (drawn(3, "control"), drawn(4, "b", cvr=0.2)))
    comparisons = analysed(make_project(settings()), *mail, *news).comparisons
    assert [each.vertical for each in comparisons] == [None, "mail", "news"]
    assert [each.verdict for each in comparisons[1:]] == ["promote", "reject"]
    assert [each.sample_ratio.treatment_users for each in comparisons] == [2000] * 3


def test_a_control_by_another_name_is_asked_for(make_project):
    analysis = analysed(make_project(settings()), drawn(1, "A", users=20), drawn(2, "B", users=20))
    assert analysis.notes == ["No bucket is named 'control'; set experiments.control to one of 'A', 'B'."]
    (comparison,) = analysis_as_of(make_project(settings(control="A"))).comparisons
    assert (comparison.bucket, comparison.verdict) == ("B", "too_early")
    assert {lift.low for lift in comparison.lifts} == {None}


def test_shares_must_include_the_control(make_project):
    with pytest.raises(InputError, match=r"experiments\.shares: give the share of the control"):
        make_project(settings(shares={"b": 0.1}))
