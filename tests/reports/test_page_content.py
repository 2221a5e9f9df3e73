"""Each page says what is stored."""

import shutil
from datetime import UTC, date, datetime

import pytest
import yaml

from installcast.crosses import Entry, Pool, ValuePair
from installcast.crosses.pool import POOLS
from installcast.experiments import latest_analysis
from installcast.lake import Project, Step
from installcast.quality import accept, withdraw
from installcast.registry import ReleaseLog
from installcast.release import model_records
from installcast.release.manual import change_manually
from installcast.release.records import MONITORING, GateResult, MonitoringResult
from installcast.reports import charts
from installcast.reports.formats import change, number, percent
from installcast.reports.gate_ranges import gate_ranges
from installcast.tasks.arrival import take_in
from installcast.tasks.check import review
from installcast.tasks.run import run
from tests.reports.reading import BROKEN_DAY, DAYS, MARKUP, Read, read

BARE = {"logs": {"clicks": {"path": "clicks.csv", "columns": {"converted": "hit"}}}, "features": {"demand": ["ad"]}}
DATED = BARE | {"logs": {"clicks": {"path": "{day}.csv", "columns": {"converted": "hit"}}}}


@pytest.fixture
def copy(project, tmp_path):
    shutil.copytree(project.settings.file.parent, tmp_path / "copy")
    return Project.open(tmp_path / "copy" / "installcast.yaml")


def store(project, kind, facts):
    project.lake.ensure(Step(kind, str(DAYS[-1]), lambda output: output.facts.update(facts)))


def calendar(page):
    return {link["href"][-10:]: link["class"] for link in page.all("a") if link.get("class", "").startswith("day")}


def global_model(project):
    return model_records(project, "global")[0]


def test_the_overview_leads_with_the_blocked_day_and_names_the_champion(project):
    page = read(project, "")
    assert "days are blocked 2024-03-05 · Some rows of impressions cannot be read (impressions: 300 of" in page.text
    assert "Logs are missing 2024-03-06" in page.text
    assert "Mon 4 Mar 2024 to Sun 10 Mar 2024" in page.text
    since = ReleaseLog(project.lake).serving_since()["global"]
    assert list(calendar(page)) == list(map(str, DAYS))
    assert [day for day, state in calendar(page).items() if state == "day blocked"] == [str(BROKEN_DAY)]
    assert "6 Mar no logs" in page.text
    assert f"global {global_model(project).version} Fri 8 Mar 2024 {since:%Y-%m-%d %H:%M}" in page.text


def test_the_calendar_pages_through_a_long_history(make_project):
    days = ["2024-01-01", "2024-02-07", "2024-03-01"]
    project = make_project(DATED, {f"{day}.csv": "ad,hit\na,0\nb,1\n" for day in days})
    take_in(project, "clicks")
    newest = read(project, "")
    assert list(calendar(newest)) == days[1:]
    assert "./overview/2024-02-04" in [link["href"] for link in newest.all("a")]
    assert list(calendar(read(project, "overview/2024-01-07"))) == days[:1]
    assert "No days in these weeks" in read(project, "overview/2001-01-01").text


def test_a_blocked_day_shows_observed_against_allowed_and_sample_rows(project):
    text = read(project, f"quality/{BROKEN_DAY}").text
    assert "Blocked: this day is kept out of training" in text
    assert text.index("blocks Quarantine") < text.index("warns Bad rows")
    assert "Observed 20% Allowed at most" in text
    assert f"Sample rows file line reason text {BROKEN_DAY}.csv 2 time '{MARKUP}'" in text


def test_an_override_is_shown_as_applied_only_after_a_run_and_stays_listed_once_withdrawn(copy):
    def text():
        return read(copy, f"quality/{BROKEN_DAY}").text

    entry = accept(copy, BROKEN_DAY, actor="ops", reason=MARKUP)
    assert "Accepted: this day is still kept out, until the next run" in text()
    assert "An override has not been applied yet 2024-03-05" in read(copy, "").text
    review(copy)
    assert "Accepted: this day is used" in text()
    assert f"{entry.recorded_at:%Y-%m-%d %H:%M} {BROKEN_DAY} impressions/quarantine ops {MARKUP} Withdraw" in text()
    assert calendar(read(copy, ""))[str(BROKEN_DAY)] == "day accepted"

    withdraw(copy, entry.number, actor="ops", reason="a mistake")
    assert "Blocked: this day is still used, until the next run" in text()
    review(copy)
    assert "Blocked: this day is kept out of training" in text()
    assert f"{MARKUP} withdrawn 2. withdraw" in text()


def test_a_saved_page_has_its_time_and_commands_that_run_as_they_stand(project):
    text = read(project, f"quality/{BROKEN_DAY}", standalone=True).text
    assert f"Saved on {datetime.now(UTC):%Y}" in text
    assert f"installcast accept {project.settings.file} --day {BROKEN_DAY}" in text
    assert "CONFIG" not in read(project, "").text


def test_a_release_that_keeps_a_tasks_old_model_describes_that_one(copy):
    old = global_model(copy)
    discarded = old.candidate.tasks["ctr"].model_copy(update={"weights": 987_654, "crosses": []})
    version = f"{old.version[:-8]}00000000"
    origins = old.release.origins | {"cvr": old.release.origins["cvr"].model_copy(update={"version": version})}
    release = old.release.model_copy(update={"version": version, "origins": origins})
    candidate = old.candidate.model_copy(update={"tasks": old.candidate.tasks | {"ctr": discarded}})
    new = old.model_copy(update={"version": version, "release": release, "candidate": candidate})
    settings = copy.lake.manifest("gates", old.version).settings
    copy.lake.ensure(Step("gates", version, lambda out: out.facts.update(new.model_dump(mode="json")), (), settings))
    assert "not serving The champion changed after the gates" in read(copy, f"model/{version}").text
    change_manually(copy, "promote", "global", version, "kim", "a test")

    text = read(copy, f"model/{version}").text
    assert f"CTR model kept from {old.version}" in text
    assert "Its own CTR model was not accepted" in text
    assert "987,654" not in text
    assert "CTR of global 1 cross " in read(copy, "crosses").text.partition("for the next training")[0]
    assert "not serving It was replaced" in read(copy, f"model/{old.version}").text


def test_a_gate_that_passes_with_its_estimate_outside_the_limit_is_drawn_so(project):
    wide = GateResult(gate="bias", task="ctr", outcome="passed", value=0.73, interval=(0.5, 1), limit="", reason="")
    ((_, drawn),) = gate_ranges(project, global_model(project).model_copy(update={"gate_results": [wide]}))
    assert drawn.beyond
    assert drawn.interval[0] < drawn.value < drawn.allowed[0] < drawn.interval[1] < drawn.allowed[1]


def test_a_model_shows_each_gate_and_both_steps(project):
    record = global_model(project)
    page = read(project, f"model/{record.version}")
    assert "and is the champion" in page.text
    assert all(f"{gate.outcome} {gate.reason} {gate.limit}" in page.text for gate in record.gate_results)
    for facts in record.candidate.model_dump()["tasks"].values():
        assert f"step 1 alone {facts['step_1']['log_loss']:.4f} {facts['step_1']['auc']:.4f}" in page.text
        assert f"Gate rows {facts['test']['log_loss']:.4f} {facts['test']['auc']:.4f}" in page.text
        known = facts["users"]["known"]
        assert f"Known {known['share']:.1%} {known['log_loss']:.4f}" in page.text
    assert len(page.all("svg")) == 7  # calibration, steps and tuning for each task, and the N1 curve


def test_a_jointly_fitted_model_shows_its_terms_and_what_was_left_out(copy):
    settings = yaml.safe_load(copy.settings.file.read_text())
    copy.settings.file.write_text(yaml.safe_dump(settings | {"training": {"min_examples": 300, "max_rank": 0}}))
    project = Project.open(copy.settings.file)
    (version,) = (model["version"] for model in run(project)["models"] if model["vertical"] == "global")
    text = read(project, f"model/{version}").text
    assert "Factors left out training.max_rank is 0" in text.replace("`", "")
    assert "ad \N{MULTIPLICATION SIGN} site" in text
    assert "step 1 alone 0" not in text


def test_an_alert_on_a_champion_is_on_the_overview_and_on_its_page(copy):
    record = global_model(copy)
    gate = GateResult(gate="bias", task="ctr", outcome="failed", limit="1.2", reason="it expects twice the positives")
    metrics = record.candidate.model_dump()["tasks"]["ctr"]["test"]
    result = MonitoringResult(
        day=DAYS[-1], vertical="global", version=record.version, task="ctr", metrics=metrics, gate_results=[gate]
    )
    store(copy, MONITORING.path(), {"results": [result.model_dump(mode="json")]})
    assert "badly on new traffic CTR of global · On 2024-03-08, it expects twice" in read(copy, "").text
    assert "bias it expects twice the positives" in read(copy, f"model/{record.version}").text


def test_crosses_show_their_gain_and_strongest_values(make_project):
    project = make_project(BARE | {"features": {"demand": ["ad"], "supply": ["site"]}})
    strongest = (ValuePair(values=(MARKUP, "news"), weight=0.75, rows=1200),)
    gain = {"gain": 0.012, "gain_low": 0.008, "gain_high": 0.016}
    entry = Entry(vertical="global", task="cvr", fields=("ad", "site"), source="mlp", strongest=strongest, **gain)
    pool = Pool(version="p1", day=DAYS[-1], searched={"cvr": ("global",)}, entries=(entry,))
    store(project, POOLS.path(), pool.model_dump(mode="json"))
    page = read(project, "crosses")
    assert f"site mlp 1.2% ad site Log odds Rows {MARKUP} news +0.75 1,200" in page.text
    assert len(page.all("svg")) == 1


def test_an_experiment_shows_its_verdict_and_a_campaign_by_its_name(project):
    page, analysis = read(project, "experiments"), latest_analysis(project)
    largest = analysis.campaigns[0]
    assert f"Too early to judge test {MARKUP}" in page.text
    assert f"campaign 5 {MARKUP} {largest.impressions:,} {largest.clicks:,} {largest.installs:,}" in page.text
    (happy,) = (lift for lift in analysis.comparisons[0].lifts if lift.metric == "happy_spend")
    assert happy.treatment / happy.control - 1 == pytest.approx(happy.lift)
    assert f"{number(1000 * happy.control)} {number(1000 * happy.treatment)} {change(happy.lift)}" in page.text
    assert "was planned" not in page.text
    assert f"Happy spend {analysis.overall.happy_spend:.2f}" in page.text
    assert len(page.all("svg")) == 4  # the lifts, two histograms and the lag curve


@pytest.mark.parametrize(
    ("route", "heading"),
    [
        ("", "No logs have been read yet"),
        ("quality", "No day has been checked yet"),
        ("models", "No candidate has been through the gates yet"),
        ("crosses", "No search has been made yet"),
        ("experiments", "No traffic has been analysed yet"),
    ],
)
def test_a_new_workspace_says_what_comes_next(make_project, route, heading):
    assert heading in read(make_project(BARE), route).text


def test_a_log_with_no_time_has_its_one_page(make_project):
    project = make_project(BARE, {"clicks.csv": "ad,hit\na,0\nb,1\n"})
    take_in(project, "clicks")
    overview = read(project, "")
    assert "./quality/undated" in [link["href"] for link in overview.all("a")]
    assert "Quality of the undated log Passed" in read(project, "quality/undated").text


def test_one_wild_day_is_labelled_and_does_not_set_the_scale():
    rates = {date(2024, 3, day): rate for day, rate in enumerate([0.1, 0.1, 7.5, None, 0.1], start=1)}
    labels = Read(charts.by_day(rates, percent)).text.split()
    assert "750%" in labels
    assert max(float(label[:-1]) for label in labels if label.endswith("%") and label != "750%") < 50
