import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from installcast.config import load_settings
from installcast.schema.errors import InputError
from installcast.simulator import Marketplace, Scenario, Served, planted_crosses, read_truth, write_logs
from installcast.simulator.population import NO_ADVERTISING_ID
from installcast.simulator.topics import CATEGORIES

TINY = Scenario(days=4, impressions_per_day=3_000)
SCENARIO = Scenario(seed=1, days=12, impressions_per_day=6_000)
TIMES = ("served_at", "shown_at", "arrived_at", "time")


def read_log(folder, name):
    """All days of a log, each row with the date in its file's name."""
    days = []
    for path in sorted((folder / name).iterdir()):
        rows = pd.read_parquet(path) if path.suffix == ".parquet" else pd.read_csv(path, dtype={"event": str})
        days.append(rows.assign(file_date=path.name[:10]))
    log = pd.concat(days, ignore_index=True)
    for column in log:
        if column in TIMES:
            log[column] = pd.to_datetime(log[column], utc=True).dt.as_unit("s")
        elif column.endswith("_id"):
            log[column] = log[column].astype(str)
    return log


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_logs(SCENARIO, tmp_path_factory.mktemp("logs")).parent


@pytest.fixture(scope="module")
def logs(folder):
    names = ("impressions", "clicks", "conversions", "searches", "app_lists", "app_activity", "ads")
    return {name: read_log(folder, name) for name in names}


@pytest.fixture(scope="module")
def truth(folder):
    return read_truth(folder).to_pandas().set_index("impression_id")


@pytest.fixture(scope="module")
def hidden():
    """Each known user's traits and favourite category."""
    population = Marketplace(SCENARIO).population
    favourites = np.array(CATEGORIES)[population.interests.argmax(axis=1)]
    users = pd.DataFrame({**population.traits, "favourite": favourites}, index=population.ids.to_pylist())
    return users.drop(NO_ADVERTISING_ID)


@pytest.mark.parametrize("file_format", ["csv", "parquet"])
def test_more_days_leave_the_first_days_byte_identical(tmp_path, file_format):
    scenario = replace(TINY, file_format=file_format)
    short = contents(write_logs(replace(scenario, days=2), tmp_path / "short").parent)
    long = contents(write_logs(scenario, tmp_path / "long").parent)
    assert len(long) - len(short) == 2 * 8
    assert short == {name: long[name] for name in short}


def test_another_seed_gives_other_logs(tmp_path):
    first, second = (contents(write_logs(replace(TINY, seed=seed), tmp_path / str(seed)).parent) for seed in (0, 1))
    assert {name for name in first if first[name] == second[name]} == {"installcast.yaml", "truth/crosses.json"}


def test_leaving_out_history_changes_no_other_file(tmp_path):
    full = contents(write_logs(TINY, tmp_path / "full").parent)
    bare = contents(write_logs(replace(TINY, history=False), tmp_path / "bare").parent)
    assert {name for name in bare if bare[name] != full[name]} == {"installcast.yaml", "truth/scenario.json"}
    assert set(load_settings(tmp_path / "bare" / "installcast.yaml").logs.named) == {
        "impressions",
        "clicks",
        "conversions",
    }


def test_parquet_holds_the_same_rows_as_csv(tmp_path):
    for file_format in ("csv", "parquet"):
        write_logs(replace(TINY, file_format=file_format), tmp_path / file_format)
    for name in ("impressions", "clicks", "conversions", "searches", "app_lists", "app_activity"):
        pd.testing.assert_frame_equal(read_log(tmp_path / "csv", name), read_log(tmp_path / "parquet", name))


def test_a_day_of_several_chunks_is_one_readable_file(tmp_path, monkeypatch):
    for module in ("logs", "files"):
        monkeypatch.setattr(f"installcast.simulator.{module}.CHUNK_ROWS", 700)
    write_logs(replace(TINY, days=2), tmp_path)
    served = read_truth(tmp_path).to_pandas()
    assert len(served) == served.impression_id.nunique() == 6_000
    logged = set(read_log(tmp_path, "impressions").impression_id)
    assert logged <= set(served.impression_id)
    assert len(logged) > 5_950


def test_a_single_impression_a_day_still_gives_every_file(tmp_path):
    write_logs(Scenario(days=2, impressions_per_day=1), tmp_path)
    assert len(read_truth(tmp_path)) == 2
    assert "conversion_id" in read_log(tmp_path, "conversions")


def test_settings_load_and_name_only_columns_that_exist(folder):
    settings = load_settings(folder / "installcast.yaml")
    headers = {
        name: set(pd.read_csv(folder / source.path.format(day=SCENARIO.start), nrows=0))
        for name, source in settings.sources.items()
    }
    assert len(headers) == 9
    for name, source in settings.sources.items():
        assert set(source.columns.values()) <= headers[name]
    joined = headers["impressions"].union(*(headers[name] for name in settings.tables.named), ["hour_of_day"])
    synthesized = settings.synthesized
    assert len(settings.features.sides) == 30
    assert {*settings.features.sides, *synthesized.ad_interests.text, synthesized.lookalikes.segments} <= joined
    crosses = json.loads((folder / "truth" / "crosses.json").read_text())
    assert crosses == planted_crosses(SCENARIO)
    assert {field for cross in crosses for field in cross["fields"]} <= set(settings.features.sides)


@pytest.mark.parametrize(
    ("name", "happened"), [("impressions", "shown_at"), ("clicks", "time"), ("conversions", "time")]
)
def test_events_lie_in_the_file_of_their_arrival_and_some_are_late_or_repeated(logs, name, happened):
    log = logs[name]
    assert (log.arrived_at.dt.date.astype(str) == log.file_date).all()
    assert log.file_date.max() == str(SCENARIO.date(SCENARIO.days - 1))
    assert (log.arrived_at >= log[happened]).all()
    assert 0 < (log.arrived_at.dt.date > log[happened].dt.date).mean() < 0.15
    assert 0 < log.iloc[:, 0].duplicated().mean() < 0.03


def test_logged_installs_are_exactly_the_true_ones_that_arrived_in_time(logs, truth):
    installs = logs["conversions"].query("event == 'install'")
    assert installs.conversion_id.nunique() > installs.click_id.nunique()
    end = pd.Timestamp(SCENARIO.date(SCENARIO.days), tz="UTC")
    arrived = truth[truth.install_arrived_at < end]
    assert 500 < len(arrived) < truth.installed_at.count()
    first = installs.groupby(installs.click_id.str[:-1] + "0")[["time", "arrived_at"]].min()
    assert first.time.to_dict() == arrived.installed_at.to_dict()
    assert first.arrived_at.to_dict() == arrived.install_arrived_at.to_dict()


def test_purchases_follow_installs(logs, truth):
    purchases = logs["conversions"].query("event == 'purchase'")
    installed_at = truth.installed_at[purchases.click_id.str[:-1] + "0"]
    assert len(purchases) > 50
    assert (purchases.time.to_numpy() > installed_at.to_numpy()).all()
    assert 0 < truth.purchased.sum() == (truth.purchased & truth.converted).sum()


def test_a_video_is_paid_for_its_completed_view_and_not_its_clicks(logs, truth):
    formats = logs["ads"].drop_duplicates("ad_id")[["ad_id", "format"]]
    clicks = logs["clicks"].merge(logs["impressions"][["impression_id", "ad_id", "shown_at"]]).merge(formats)
    assert (clicks.time >= clicks.shown_at).all()
    kinds = clicks.groupby(["format", "event"]).spend
    assert set(kinds.groups) == {("text", "click"), ("video", "click"), ("video", "completed_view")}
    assert kinds.max()["video", "click"] == 0
    paid = clicks[(clicks.format == "text") | (clicks.event == "completed_view")]
    assert (paid.spend > 0).all()
    assert truth.clicked[paid.impression_id].all()
    assert paid.impression_id.nunique() > 0.99 * truth.clicked.sum()


def test_every_ad_is_in_its_days_catalogue_and_campaigns_launch_daily(logs):
    impressions, ads = logs["impressions"], logs["ads"]
    shown = set(zip(impressions.served_at.dt.date.astype(str), impressions.ad_id, strict=True))
    assert shown <= set(zip(ads.file_date, ads.ad_id, strict=True))
    assert (ads.groupby("file_date").campaign.nunique().diff().dropna() > 0).all()
    assert set(ads.pricing_type) == {"CPC", "CPCV", "oCPC", "oCPCV"}
    assert (ads.bid.isna() == ads.pricing_type.str.startswith("o")).all()
    assert ((ads.format == "video") == ads.pricing_type.str.endswith("V")).all()


def test_users_have_a_history_except_the_anonymous(folder, logs):
    counts = logs["impressions"].user_id.value_counts()
    assert 0.01 < counts.pop(NO_ADVERTISING_ID) / counts.sum() < 0.05
    assert counts.median() > 20
    known = set(pd.read_csv(folder / "users.csv").user_id)
    assert NO_ADVERTISING_ID not in known
    for users in (counts.index, *(logs[name].user_id for name in ("searches", "app_lists", "app_activity"))):
        assert set(users) <= known


def test_app_lists_include_what_ads_installed(logs, truth):
    lists = logs["app_lists"]
    assert not lists.duplicated(["user_id", "time", "app"]).any()
    apps = logs["ads"].drop_duplicates("ad_id")[["ad_id", "app"]]
    installs = logs["impressions"].join(truth.installed_at.dropna(), on="impression_id", how="inner").merge(apps)
    reports = installs.merge(lists[["user_id", "time"]].drop_duplicates(), on="user_id")
    reports = reports.merge(lists[["user_id", "time", "app"]], how="left", indicator="listed")
    listed, age = reports.listed == "both", reports.time - reports.installed_at
    assert listed[age.between(pd.Timedelta(0), pd.Timedelta(days=3))].mean() > 0.9
    assert listed[age < pd.Timedelta(0)].mean() < 0.1


def test_history_shows_the_hidden_traits(folder, logs, hidden):
    activity = logs["app_activity"]
    assert activity.user_id.value_counts().corr(hidden.engaged) > 0.7
    assert (activity.category == activity.user_id.map(hidden.favourite)).mean() > 0.3
    lists = logs["app_lists"]
    first_seen = lists.groupby(["user_id", "app"]).time.transform("min")
    new_apps = lists[(lists.time == first_seen) & (first_seen > lists.groupby("user_id").time.transform("min"))]
    assert new_apps.user_id.value_counts().corr(hidden.installer) > 0.5
    searches = logs["searches"]
    assert searches.groupby("user_id").monetized.mean().corr(hidden.buyer) > 0.4
    assert searches[searches["query"].str.contains("sudoku")].user_id.map(hidden.favourite).mode()[0] == "puzzle"
    segments = pd.read_csv(folder / "users.csv", index_col="user_id").segments.fillna("")
    assert segments.str.contains("online_shopper").corr(hidden.buyer) > 0.4


def test_another_ad_server_can_fill_the_logs(tmp_path):
    def always_the_first_ad(market, requests):
        ones = np.ones(len(requests))
        return Served(np.zeros(len(requests), dtype=int), 0.25 * ones, pa.repeat("mine", len(requests)), 0.1 * ones)

    write_logs(TINY, tmp_path, always_the_first_ad)
    impressions = read_log(tmp_path, "impressions")
    assert (set(impressions.ad_id), set(impressions.bucket)) == ({"ad0"}, {"mine"})
    assert read_log(tmp_path, "clicks").spend.max() == 0.25


def test_a_folder_is_extended_with_its_settings_kept(tmp_path):
    settings = write_logs(replace(TINY, days=2), tmp_path)
    settings.write_text("edited")
    write_logs(TINY, tmp_path)
    assert settings.read_text() == "edited"
    assert len(read_truth(tmp_path)) == 12_000


def test_other_logs_are_never_overwritten(tmp_path):
    write_logs(TINY, tmp_path / "simulated")
    (tmp_path / "real").mkdir()
    (tmp_path / "real" / "users.csv").write_text("user_id\n007\n")
    before = contents(tmp_path)
    for name in ("simulated", "real"):
        with pytest.raises(InputError, match="use another folder"):
            write_logs(replace(TINY, seed=5), tmp_path / name)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    "change", [{"days": 0}, {"seed": -1}, {"impressions_per_day": 10**9}, {"file_format": "xlsx"}], ids=str
)
def test_an_impossible_scenario_is_refused(change):
    with pytest.raises(InputError, match=r"cannot .*: give"):
        Scenario(**change)
