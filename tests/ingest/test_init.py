import csv
import json
import random
import shutil

import pytest
import yaml

from installcast.config import load_settings
from installcast.ingest.preview import preview_sources
from installcast.ingest.proposal import propose_settings
from installcast.lake import Project
from installcast.schema.errors import InputError
from tests.ingest.ingesting import installcast, log, row, settings
from tests.ingest.test_provider_exports import EXAMPLES
from tests.quality.reviewing import as_csv


@pytest.fixture
def propose(tmp_path):
    """Propose settings for files, given by path or as {name: rows}, and see that they work as they are."""

    def propose(*paths, **written):
        for name, rows in written.items():
            (tmp_path / f"{name}.csv").write_text(rows if isinstance(rows, str) else as_csv(rows))
        files = [*paths, *(tmp_path / f"{name}.csv" for name in written)]
        (tmp_path / "settings.yaml").write_text(propose_settings(files))
        assert all(not trial.bad_rows for trial in preview_sources(Project.open(tmp_path / "settings.yaml")))
        return load_settings(tmp_path / "settings.yaml")

    return propose


def shown(count=400):
    draw = random.Random(0)
    return [
        {
            "Request ID": f"r{draw.getrandbits(64):x}",
            "Date": "2026-03-14",
            "When": f"2026-03-14 {number % 24:02d}:{number % 60:02d}:00",
            "Device IFA": f"u{draw.randrange(150)}",
            "creative": draw.randrange(40),
            "Geo": draw.choice(["NA", "NO", "US"]),
            "floor": round(draw.random(), 3),
        }
        for number in range(count)
    ]


def test_columns_that_leak_or_come_too_late_are_left_out(propose):
    later = [
        {
            "Was Clicked": number % 5 == 0,
            "Ad Position": number % 3,
            "x7": number if number % 5 == 0 else "",
            "id": number,
        }
        for number in range(400)
    ]
    proposed = propose(export=[known | more for known, more in zip(shown(), later, strict=True)])
    assert proposed.main_log.columns == {
        "time": "When",
        "user": "Device IFA",
        "clicked": "Was Clicked",
        "ad": "creative",
    }
    assert proposed.features.sides == {"creative": "demand", "Geo": "user", "hour_of_day": "context", "floor": "other"}
    assert proposed.features.numeric == ["floor"]


def test_separate_logs_and_a_table_are_joined_by_their_values(propose):
    impressions = shown()
    clicks = [
        {"id": f"c{number}", "auction_id": each["Request ID"], "ts": each["When"]}
        for number, each in enumerate(impressions[::4])
    ]
    installs = [{"sub_id": each["id"], "ts": each["ts"]} for each in clicks[::4]]
    creatives = [{"id": number, "genre": number % 3} for number in range(40)]
    proposed = propose(impressions=impressions, clicks=clicks, installs=installs, creatives=creatives)
    assert proposed.logs.impressions.columns["impression_id"] == "Request ID"
    assert proposed.logs.clicks.columns == {"time": "ts", "click_id": "id", "impression_id": "auction_id"}
    assert proposed.logs.conversions.columns == {"time": "ts", "click_id": "sub_id"}
    assert (proposed.tables.ads.key, proposed.tables.ads.joins) == ("id", "creative")
    assert proposed.features.demand == ["creative", "genre"]


def test_a_tiny_log_with_no_time_user_or_telling_names(propose):
    proposed = propose(train='a: b;"#{c}";y\nx;1,5;1\nz;2,5;0\n')
    assert (proposed.main_log.columns, proposed.main_log.decimal) == ({"clicked": "y"}, ",")
    assert proposed.features.other == ["a: b", "#{c}"]


def test_a_row_of_units_and_grouped_thousands_do_not_mislead(tmp_path):
    rows = [
        "ad;price;clicked",
        ";(EUR);(flag)",
        *(f"{n % 3};{'1.234,5' if n % 2 else '0,5'};{n % 2}" for n in range(2000)),
    ]
    (tmp_path / "log.csv").write_text("\n".join(rows))
    proposed = yaml.safe_load(propose_settings([tmp_path / "log.csv"]))["logs"]["impressions"]
    assert (proposed["columns"]["clicked"], proposed["decimal"]) == ("clicked", ",")


def test_daily_files_become_one_pattern(propose, tmp_path):
    days = {f"log_2026-03-0{day}": log(row("a", clicked=1), row("b", ad=8)) for day in (2, 3)}
    assert propose(**days).main_log.path == f"{tmp_path}/log_{{day}}.csv"


@pytest.mark.parametrize("provider", ["appsflyer", "adjust"])
def test_the_providers_exports_are_recognised(propose, provider):
    proposed, example = propose(EXAMPLES / provider), load_settings(EXAMPLES / f"{provider}.yaml")
    assert proposed.logs.clicks.columns["user"] == example.logs.clicks.columns["user"]
    assert proposed.logs.conversions.columns == example.logs.conversions.columns
    assert proposed.attribution.media_sources[0] == example.attribution.media_sources[0]


def test_a_log_with_no_outcome_is_refused(propose):
    with pytest.raises(InputError, match="no column says whether a row led to a click"):
        propose(impressions=shown(20))


def test_check_shows_counts_and_bad_rows_and_stores_nothing(make_project):
    project = make_project(settings(), {"log.csv": log(row("a", clicked=1), row("b"), row("c", time="soon"))})
    outcome = installcast("check", project.settings.file)
    assert outcome.returncode == 0
    assert "impressions 1 log.csv 2 1 2026-03-02 08:00 2026-03-02 08:00 1 clicked" in " ".join(outcome.stdout.split())
    assert "would be quarantined: log.csv: line 4: time 'soon'" in outcome.stdout
    assert project.lake.storage.keys("manifests") == []


def test_too_many_verticals_are_refused_from_the_first_rows(make_project):
    given = settings(columns={"clicked": "clicked", "vertical": "ad"})
    with pytest.raises(InputError, match=r"columns\.vertical: more than 100 verticals"):
        preview_sources(make_project(given, {"log.csv": log(*(row(ad=number) for number in range(101)))}))


@pytest.mark.parametrize("name", ["talkingdata", "avazu", "criteo", "open_bandit"])
def test_the_real_logs_examples_pass_check(real_logs, tmp_path, name):
    example = yaml.safe_load((EXAMPLES / f"{name}.yaml").read_text().replace("../../shared/data", str(real_logs)))
    (tmp_path / "settings.yaml").write_text(yaml.safe_dump(example))
    assert all(each.usable and not each.bad_rows for each in preview_sources(Project.open(tmp_path / "settings.yaml")))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "column", "rows", "left_out"),
    [
        ("talkingdata_clicks.csv.gz", "pcvr", 100_000, {"attributed_time", "is_attributed"}),
        ("avazu_impressions.csv.gz", "pctr", 24_999, {"id", "click"}),
        ("criteo_impressions.tsv.gz", "pctr", 10_000, {"column_1"}),
    ],
)
def test_init_run_and_predict_work_on_real_logs_with_no_edit(real_logs, tmp_path, file, column, rows, left_out):
    shutil.copy(real_logs / file, tmp_path)
    (tmp_path / "settings.yaml").write_text(installcast("init", file, cwd=tmp_path).stdout)
    assert not left_out & load_settings(tmp_path / "settings.yaml").features.sides.keys()
    outcome = installcast("run", "settings.yaml", "--json", cwd=tmp_path)
    assert (outcome.returncode, json.loads(outcome.stdout)["blocked"]) == (0, [])
    assert installcast("predict", "settings.yaml", file, "--output", "out.csv", cwd=tmp_path).returncode == 0
    scores = [float(each[column]) for each in csv.DictReader((tmp_path / "out.csv").read_text().splitlines())]
    assert len(scores) == rows
    assert 0 < min(scores) < max(scores) < 1
