"""`init` on what jobs and attribution providers write."""

import gzip
import json
import uuid

import pytest

from installcast import Ranker
from installcast.config import load_settings
from installcast.ingest.preview import preview_sources
from installcast.ingest.proposal import propose_settings
from installcast.lake import Project
from installcast.schema.errors import InputError
from installcast.simulator import Scenario, VendorFeed, write_logs
from installcast.tasks.predict import score_file
from installcast.tasks.run import run
from tests.ingest.ingesting import log, parquet, row

JOBS = [uuid.uuid5(uuid.NAMESPACE_OID, str(number)) for number in (1, 2)]
ROWS = log(row("a", clicked=1), row("b", ad=8))


def propose(folder, files=None, *arguments):
    """The settings, once they are seen to work, and their text."""
    for name, content in (files or {}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    text = propose_settings([folder / each for each in arguments] or [folder])
    (folder / "proposed.yaml").write_text(text)
    assert all(each.usable and not each.bad_rows for each in preview_sources(Project.open(folder / "proposed.yaml")))
    return load_settings(folder / "proposed.yaml"), text


def test_the_vendor_feed_gets_the_roles_that_the_simulator_gives_it(tmp_path, caplog):
    scenario = Scenario(seed=1, days=2, impressions_per_day=3_000)
    true = load_settings(write_logs(scenario, tmp_path, vendor=VendorFeed(hours_per_file=12)))
    proposed, _ = propose(tmp_path)
    assert proposed.sources.keys() == true.sources.keys()
    for name, each in proposed.logs.named.items():
        assert (each.columns, each.marker) == (true.sources[name].columns, true.sources[name].marker)
    assert proposed.main_log.path == f"{tmp_path}/impressions/dt={{day}}/hour=*/*.snappy.parquet"
    assert proposed.logs.conversions.path == f"{tmp_path}/installs/installs_{{day}}_*.csv.gz"
    assert proposed.attribution.media_sources == ["example_network"]
    assert proposed.tables.users.joins in proposed.main_log.columns["user"]
    assert {"device.os", "device.model"} <= set(proposed.features.user)
    assert not {"device", "device.idfa", "device.gps_adid", "dt", "hour"} & proposed.features.sides.keys()
    assert "languages" in proposed.features.sides
    assert f"Left out {tmp_path}/truth/impressions" in caplog.text


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("dt=2026-03-0{n}/part-00000-{job}-c000.csv", "dt={day}/*.csv"),
        ("year=2026/month=3/day={n}/hour=7/000000_0", "{day}/hour=*/*"),
        ("2026/03/0{n}/10/stream-1-2026-03-0{n}-10-15-00-{job}", "{day}/*/stream-1-*"),
        ("20260309_101500_00042_abcde_{job}", "*"),
        ("dt=2026-03-0{n}/20260309_101500_00042_abcde_{job}", "dt={day}/*"),
        ("export-00000000000{n}.csv", "export-*.csv"),
        ("app{n}_2026-03-0{n}T090000_{job.hex}_x{n}.csv", "app*_{day}T*_x*.csv"),
        ("dt=2026-03-02/site={n}S/part-0.csv", "dt={day}/site=*/*.csv"),
        ("part-2026030{n}.csv", "part-{day}.csv"),
        ("{job.hex}-0.csv", "*.csv"),
    ],
)
def test_the_path_names_the_files_of_jobs_to_come(tmp_path, name, pattern):
    files = {f"export/{name.format(n=n, job=job)}": ROWS for n, job in enumerate(JOBS, 2)}
    assert propose(tmp_path, files)[0].main_log.path == f"{tmp_path}/export/{pattern}"


@pytest.mark.parametrize(("marked", "marker"), [((2, 3), "_SUCCESS"), ((2,), "_SUCCESS"), ((3,), None), ((), None)])
def test_a_marker_is_proposed_only_where_it_would_hide_no_older_day(tmp_path, marked, marker):
    files = {f"dt=2026-03-0{day}/part-00001-{JOBS[0]}.csv": ROWS for day in (2, 3)}
    files |= {f"dt=2026-03-0{day}/_SUCCESS": "" for day in marked}
    assert propose(tmp_path, files, *files)[0].main_log.marker == marker


def test_empty_parts_and_omitted_keys_do_not_split_a_log_and_partitions_are_features(tmp_path):
    records = [{"time": "2026-03-02 08:00:00", "clicked": n % 2, "ad": n % 3} for n in range(6)]
    parts = {"US": records, "DE": [records[0] | {"geo": {"city": "Bonn"}, "tags": ["a"]}], "FR": []}
    files = {
        f"dt=2026-03-02/country={country}/part-00000-{JOBS[0]}": gzip.compress(
            "\n".join(map(json.dumps, rows)).encode()
        )
        for country, rows in parts.items()
    }
    assert propose(tmp_path, files)[0].features.sides.keys() == {"ad", "country", "geo.city", "tags", "hour_of_day"}


def test_what_else_lies_in_the_folder_is_left_out_and_named(tmp_path, caplog):
    others = {"notes.txt": "to do\ncall back\n", "logo.png": b"\x89PNG\0\0", "backup/impressions.csv": "a,b\nx,y\n"}
    unnamed = {"README.md": "# Logs", "workspace/workspace.json": "{}", "_temporary/0/clicks.csv": ROWS}
    proposed, _ = propose(tmp_path, {"impressions.csv": ROWS} | others | unnamed)
    assert [source.path for source in proposed.sources.values()] == [f"{tmp_path}/impressions.csv"]
    assert [name for name in others | unnamed if name in caplog.text] == list(others)


def test_a_struct_is_learnt_by_its_members_beside_a_list_and_the_ranker_takes_the_same_row(tmp_path):
    devices = [{"os": ("ios", "android")[n % 2], "geo": {"city": f"c{n % 7}"}} for n in range(3000)]
    columns = {
        "clicked": [n % 5 == 0 or n % 6 == 2 for n in range(3000)],
        "device": devices,
        "tags": [["a"], []] * 1500,
    }
    proposed, text = propose(tmp_path, {"log.parquet": parquet(**columns)})
    assert proposed.features.sides == {"device.os": "user", "device.geo.city": "user", "tags": "other"}
    proposed.file.write_text(text + "crosses: {methods: []}\nrelease: {mlflow: false}\n")
    project = Project.open(proposed.file)
    assert run(project)["served"]
    ranker = Ranker(project)
    requests = ({"device": devices[row], "tags": columns["tags"][row]} for row in (0, 1))
    ios, android = (ranker.score({"features": features}).ads[0].pctr for features in requests)
    assert [ios, android] == pytest.approx(list(score_file(project, tmp_path / "log.parquet")["pctr"][:2]))
    assert (ios, android) == pytest.approx((7 / 15, 3 / 15), abs=0.04)


def test_the_user_is_the_id_that_the_provider_knows_and_the_network_the_one_with_our_clicks(tmp_path):
    clicks, installs = ["time,user_id,idfa,gaid,ad"], ["install_time,touch_time,media_source,idfa,gaid"]
    for n in range(30):
        ids = f"{uuid.UUID(int=n + 10)}," if n % 2 else f",{uuid.UUID(int=n + 10)}"
        clicks.append(f"2026-03-02 08:{n:02d}:00,account{n},{ids},{n % 3}")
        hour, network = ("10", "them") if n % 3 else ("08", "us")
        installs.append(f"2026-03-02 12:00:00,2026-03-02 {hour}:{n:02d}:01,{network},{ids.upper()}")
    proposed, text = propose(tmp_path, {"clicks.csv": "\n".join(clicks), "installs.csv": "\n".join(installs)})
    assert [each.columns["user"] for each in proposed.logs.named.values()] == [["idfa", "gaid"]] * 2
    assert proposed.attribution.media_sources == ["us"]
    assert "other networks:\n  #   them\n" in text


@pytest.mark.parametrize("names", [["ads.csv"], ["ads.csv", "users.csv"], ["a.csv", "b.csv"], ["installs.csv"]])
def test_with_no_log_of_impressions_or_clicks_that_is_what_is_said(tmp_path, names):
    with pytest.raises(InputError, match="a log is missing"):
        propose(tmp_path, {name: f"id,{name[0]},active\n1,x,1\n2,y,0\n" for name in names})


def test_a_folder_with_no_data_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no data files"):
        propose(tmp_path, {"_SUCCESS": ""})
