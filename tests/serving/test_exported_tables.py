import json
import subprocess
import sys
from datetime import datetime

import pytest

from examples import scorer
from installcast.schema.errors import InputError
from installcast.serving.export import export
from tests.serving.handmade import random_requests


def test_the_one_page_scorer_reproduces_the_samples_and_notices_a_changed_weight(market, tmp_path):
    market.challenge("global", {"challenger": 0.5})
    index = export(market.project, tmp_path / "out")
    command = [sys.executable, "-I", "-S", scorer.__file__, tmp_path / "out"]
    checked = subprocess.run(command, capture_output=True, text=True)
    assert (checked.returncode, checked.stdout.split()[0]) == (0, "200")
    index["models"][0]["intercept"] += 0.001
    (tmp_path / "out" / "export.json").write_text(json.dumps(index))
    assert subprocess.run(command, capture_output=True).returncode == 1


def test_the_tables_score_any_row_as_the_models_do(market, tmp_path):
    export(market.project, tmp_path / "out")
    index = json.loads((tmp_path / "out" / "export.json").read_text())
    for number, request in enumerate(random_requests(100)):
        ad = {"ad_id": f"ad{number * 3:03}", "seen": ("once", "never", None)[number % 3]}
        scores = scorer.score(tmp_path / "out", index, request | ad, datetime.fromisoformat(request["ts"]))
        pctr, pcvr = market.expected(request, [ad])
        assert scores == pytest.approx({"pctr": pctr[0], "pcvr": pcvr[0]}, rel=1e-12)


def test_an_export_overwrites_nothing(market, tmp_path):
    for taken in (tmp_path, tmp_path / "installcast.yaml", tmp_path / "no" / "parent"):
        with pytest.raises(InputError, match="new or empty folder"):
            export(market.project, taken)
