import json
import re

import numpy as np
import pandas as pd
import pytest
import yaml

from installcast.lake import Project
from installcast.registry import Origin, ReleaseLog
from installcast.release import model_record
from installcast.release.targets import target_change, target_of
from installcast.tasks.predict import score_file
from installcast.tasks.run import prepare, read_files
from tests.commands.network import command
from tests.release import shop

SETTINGS = {
    "logs": {
        "clicks": {"path": "clicks/{day}.csv", "columns": {"click_id": "id", "time": "time"}},
        "conversions": {"path": "events/{day}.csv", "columns": {"click_id": "id", "time": "time", "event": "event"}},
    },
    "features": {"demand": ["ad"]},
    "training": {"l2": [3]},
    "crosses": {"methods": []},
    "release": {"mlflow": False},
}


def configure(folder, **changes):
    (folder / "installcast.yaml").write_text(yaml.safe_dump(SETTINGS | changes))
    return Project.open(folder / "installcast.yaml")


def write_day(folder, day, rows=12_000):
    """A third of the installs are followed by a purchase."""
    random = np.random.default_rng(day.toordinal())
    ads = random.integers(6, size=rows)
    clicks = pd.DataFrame({"id": [f"{day}-{row}" for row in range(rows)], "time": f"{day} 12:00:00", "ad": ads})
    installs = clicks[random.random(rows) < 0.1 + 0.15 * ads][["id", "time"]]
    events = pd.concat([installs.assign(event="install"), installs[::3].assign(event="purchase")])
    for name, table in (("clicks", clicks), ("events", events)):
        (folder / name).mkdir(exist_ok=True)
        table.to_csv(folder / name / f"{day}.csv", index=False)


@pytest.mark.slow
def test_a_model_of_purchases_waits_for_a_person_who_is_told_what_bids_will_do(tmp_path):
    write_day(tmp_path, shop.DAYS[0])
    project, rows = configure(tmp_path), tmp_path / "clicks" / f"{shop.DAYS[0]}.csv"
    assert command("run", project.settings.file)[0] == 0
    installs, before = ReleaseLog(project.lake).champions()["global"], score_file(project, rows)["pcvr"].mean()

    write_day(tmp_path, shop.DAYS[1])
    project = configure(tmp_path, attribution={"conversion_event": "Purchase"})
    code, output, _ = command("run", project.settings.file)
    assert (code, ReleaseLog(project.lake).champions()["global"]) == (0, installs)
    assert "The CVR target has changed (conversion event: install, now purchase)" in output
    assert "still predicts the old CVR target" in output
    stored_earlier = installs.origins["cvr"].model_copy(update={"target": None})
    assert target_change(project, "cvr", stored_earlier) == "conversion event: install, now purchase"

    version = re.search(r"installcast promote CONFIG (\S+)", output)[1]
    assert "champion" not in {result.gate for result in model_record(project, version).gate_results}
    assert command("promote", project.settings.file, version, "--reason", "we bid for purchases")[0] == 0
    factor = score_file(project, rows)["pcvr"].mean() / before
    assert factor == pytest.approx(1 / 3, rel=0.1)
    assert float(re.search(r"about (\S+) times", output)[1]) == pytest.approx(factor, rel=0.1)
    summary = json.loads(command("run", project.settings.file, "--json")[1])
    assert (summary["alerts"], summary["models"][0]["release"]["action"]) == ([], "promoted")


@pytest.mark.slow
def test_a_new_target_becomes_neither_a_challenger_nor_a_first_champion_of_a_vertical(project, folder):
    shop.retrain(project, 2)
    changes = {"attribution": {"conversion_window_days": 3}, "release": {"promotion": "challenger"}}
    project = shop.configure(folder, **changes)
    read_files(project)
    prepare(project)
    (record, decision), (_, of_news) = (shop.retrain(project, 3, vertical) for vertical in ("global", "news"))
    assert (decision["action"], of_news["action"], list(record.target_changes)) == ("kept", "kept", ["cvr"])
    assert shop.gate_result(record, "champion", "ctr").outcome == "passed"


def with_conversions(**changes):
    return {"logs": SETTINGS["logs"] | {"conversions": SETTINGS["logs"]["conversions"] | changes}}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"attribution": {"conversion_event": "Install", "max_delay_days": 3, "video_formats": ["vast"]}}, None),
        (with_conversions(path="moved/{day}.csv"), None),
        ({"attribution": {"conversion_window_days": 30}}, "window in days: 7, now 30"),
        ({"attribution": {"media_sources": ["ours"]}}, "media sources: not set, now ours"),
        (with_conversions(where={"kind": ["paid"]}), "filter on conversions: not set, now kind in paid"),
    ],
)
def test_which_settings_define_the_target(tmp_path, changes, expected):
    target = target_of(configure(tmp_path).settings, "cvr")
    origin = Origin(version="first", day=shop.DAYS[0], split_seed=0, auc_floor=0.5, target=target)
    assert target_change(configure(tmp_path, **changes), "cvr", origin) == expected
