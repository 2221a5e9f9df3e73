"""`simulate --feed vendor`, `init` and `run`, with no edit."""

import json

import pytest

from installcast.lake import Project
from installcast.simulator import Scenario, VendorFeed, write_logs
from tests.ingest.ingesting import installcast
from tests.simulator.vendor_truth import creditable_impressions, credited_impressions, pcvr_over_truth

pytestmark = pytest.mark.slow

SCENARIO = Scenario(seed=1, days=9, impressions_per_day=12_000, history=False)


def test_champions_credit_the_true_installs_and_are_calibrated_on_each_platform(tmp_path):
    write_logs(SCENARIO, tmp_path, vendor=VendorFeed(hours_per_file=8))
    (tmp_path / "proposed.yaml").write_text(installcast("init", ".", cwd=tmp_path).stdout)
    outcome = installcast("run", "proposed.yaml", "--json", cwd=tmp_path)
    assert outcome.returncode == 0, outcome.stderr
    assert json.loads(outcome.stdout)["blocked"] == []
    project = Project.open(tmp_path / "proposed.yaml")
    assert credited_impressions(project) == creditable_impressions(tmp_path, SCENARIO.midnight(SCENARIO.days))
    assert pcvr_over_truth(project, tmp_path) == pytest.approx({"android": 1, "ios": 1}, abs=0.1)
