from dataclasses import replace

import pandas as pd
import pyarrow.parquet as pq
import pytest

from installcast.config import load_settings
from installcast.schema.errors import InputError
from installcast.simulator import Scenario, VendorFeed, read_truth, write_logs
from installcast.simulator.population import NO_ADVERTISING_ID
from tests.simulator.test_simulated_logs import contents

SCENARIO = Scenario(seed=1, days=4, impressions_per_day=5_000, history=False)
FEED = VendorFeed(hours_per_file=6)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_logs(SCENARIO, tmp_path_factory.mktemp("vendor"), vendor=FEED).parent


@pytest.fixture(scope="module")
def truth(folder):
    return read_truth(folder).to_pandas().set_index("impression_id")


@pytest.fixture(scope="module")
def clicks(folder):
    """Each click with its impression's device and app."""
    impressions = pq.read_table(folder / "impressions").flatten().to_pandas().drop_duplicates("impression_id")
    impressions["user"] = impressions["device.idfa"].fillna(impressions["device.gps_adid"])
    impressions["app"] = impressions["ad_id"].map(pd.read_csv(max((folder / "ads").iterdir()), index_col=0)["app"])
    clicks = pq.read_table(folder / "clicks").to_pandas()
    clicks["time"] = clicks["time"].dt.tz_localize(None)
    return clicks.merge(impressions[["impression_id", "user", "app"]])


@pytest.fixture(scope="module")
def export(folder):
    return pd.concat(pd.read_csv(file, dtype=str) for file in (folder / "installs").iterdir())


def test_the_marketplace_is_that_of_the_clean_feed(folder, tmp_path):
    clean = read_truth(write_logs(SCENARIO, tmp_path).parent)
    assert read_truth(folder).select(clean.column_names) == clean


def test_files_are_hourly_with_markers_and_empty_parts(tmp_path):
    settings = write_logs(replace(SCENARIO, days=1, impressions_per_day=500), tmp_path, vendor=VendorFeed())
    day = tmp_path / "impressions/dt=2026-03-02"
    assert sorted(path.name for path in day.iterdir()) == ["_SUCCESS", *(f"hour={hour:02d}" for hour in range(24))]
    assert pq.read_metadata(min((day / "hour=00").iterdir())).num_rows == 0
    rows = pq.read_table(day).to_pandas()
    assert (rows["arrived_at"].dt.hour == rows["hour"].astype(int)).all()
    assert load_settings(settings).main_log.columns["user"] == ["device.idfa", "device.gps_adid"]


def test_the_export_has_every_kind_of_row(export):
    kinds = export.fillna("").groupby(["Media Source", "Attributed Touch Type", "Event Name"]).size().index
    assert {
        ("example_network", "click", "install"),
        ("example_network", "click", "purchase"),
        ("example_network", "impression", "install"),
        ("rival_ads", "click", "install"),
        ("organic", "", "install"),
    } <= set(kinds)
    assert export.duplicated().any()
    assert (export["IDFA"].isna() == (export["Platform"] == "android")).all()
    assert (export["IDFA"].dropna() == export["IDFA"].dropna().str.upper()).all()


def test_the_truth_names_the_installs_that_the_files_let_one_credit(clicks, export, truth):
    ours = export[
        (export["Media Source"] == "example_network")
        & (export["Attributed Touch Type"] == "click")
        & (export["Event Name"] == "install")
    ].assign(user=lambda rows: rows["IDFA"].str.lower().fillna(rows["Advertising ID"]), app=lambda rows: rows["App ID"])
    by_id = clicks[clicks["click_id"].isin(ours["Sub Param 1"].dropna())]
    pairs = ours[ours["Sub Param 1"].isna() & (ours["user"] != NO_ADVERTISING_ID)].merge(clicks, on=["user", "app"])
    after_touch = (pairs["time"] - pd.to_datetime(pairs["Attributed Touch Time"])).dt.total_seconds()
    by_device = pairs[after_touch.between(-2, 0)]
    creditable = truth.index[truth["creditable_at"].dt.tz_localize(None) < SCENARIO.midnight(SCENARIO.days)]
    assert {*by_id["impression_id"], *by_device["impression_id"]} == set(creditable)
    assert len(by_id) > len(by_device) > 20
    no_ids = clicks["click_id"].isna() & (clicks["user"] == NO_ADVERTISING_ID)
    assert no_ids.any()
    assert (truth.loc[clicks["impression_id"], "matchable"].to_numpy() == ~no_ids).all()


def test_files_land_in_time_and_some_late(folder, tmp_path):
    def landed(day, hour):
        write_logs(SCENARIO, tmp_path, vendor=replace(FEED, until=SCENARIO.midnight(day) + hour * 3600))
        return contents(tmp_path)

    def exports(files):
        return sum(name.startswith("installs/installs_2026-03-03") for name in files)

    evening, night, next_night = landed(1, 20), landed(2, 3), landed(3, 3)
    assert "clicks/dt=2026-03-03/_SUCCESS" in night.keys() - evening.keys()
    assert (exports(night), exports(next_night)) == (1, 2)
    assert evening.items() < night.items() < next_night.items() < contents(folder).items()


def test_the_two_feeds_do_not_share_a_folder(folder):
    with pytest.raises(InputError, match="not from this scenario"):
        write_logs(SCENARIO, folder)
