from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pytest

from installcast.config.release import Gates
from installcast.model import Field
from installcast.release.new_campaigns import new_campaigns
from installcast.tasks.monitor import monitor
from installcast.tasks.override import accept
from installcast.tasks.run import prepare, read_files
from tests.release.shop import DAYS, gate_result, retrain
from tests.release.test_gate_statistics import examples

FIELDS = [Field(name="campaign", column="campaign", side="demand")]


def judged(seed, erased_from=None, launches=3, accepted=None):
    """Twenty campaigns and `launches` more each day, with unlike rates. Half the last day's installs are due."""
    random, days = np.random.default_rng(seed), np.repeat(np.arange(10), 1500)
    campaign = random.integers(20 + launches * days)
    rates = np.minimum(0.1 * random.lognormal(0, 0.6, 60), 1)
    if erased_from:
        rates[20 + launches * (erased_from - 1) :] = 0
    seen = np.where(days == 9, 0.5, 1)
    installed = random.random(len(days)) < rates[campaign] * seen
    rows = examples(installed / seen, days=days, rows={"campaign": [f"c{each}" for each in campaign]})
    return new_campaigns("cvr", replace(rows, weights=seen), FIELDS, Gates(), accepted)


def test_sound_launches_pass_however_their_rates_differ():
    assert {judged(seed).outcome for seed in range(40)} == {"passed"}


def test_erased_installs_are_found_among_sound_launches_and_named():
    results = [judged(seed, erased_from=6) for seed in range(10)]
    assert {each.outcome for each in results} == {"failed"}
    assert results[0].reason.startswith("the new campaigns since 1970-01-07 (campaign c3")
    assert " and 0 conversions" in results[0].reason
    assert results[0].reason.endswith("their conversions are probably not being tracked")


def test_it_does_not_apply_without_launches_or_to_accepted_ones():
    assert judged(0, launches=0) is None
    assert judged(0, erased_from=6, accepted=date(1970, 1, 10)) is None


@pytest.mark.slow
def test_no_vertical_is_released_until_a_person_accepts_the_campaigns(project, folder):
    file = folder / "logs" / f"{DAYS[3]}.csv"
    rows = pd.read_csv(file)
    new = rows["ad"].isin([2, 5, 7])
    rows.assign(ad=rows["ad"] + 10 * new, got=rows["got"] * ~new).to_csv(file, index=False)
    read_files(project)
    prepare(project)
    (alert,) = monitor(project)["alerts"]
    assert f"new campaigns since {DAYS[3]} (ad 17, 15, 12)" in alert
    for vertical in ("global", "games"):
        record, decision = retrain(project, 3, vertical)
        assert (gate_result(record, "new_campaigns", "cvr").outcome, decision["action"]) == ("failed", "kept")
    accept(project, DAYS[3], actor="ops", reason="these promote a web shop")
    assert monitor(project)["alerts"] == []
    assert "new_campaigns" not in [each.gate for each in retrain(project, 3)[0].gate_results]
