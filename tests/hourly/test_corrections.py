"""What is learnt from a morning's rows, and what is not."""

from dataclasses import replace
from datetime import datetime

import numpy as np
import pyarrow as pa
import pytest

from installcast.attribution import AppLags, LagCurve
from installcast.hourly.gates import half_delivered_hours
from installcast.hourly.rows import Rows, lag_trust
from installcast.hourly.step import fit_and_gate
from installcast.metrics import sigmoid
from installcast.model import Field, Model, Vocabulary
from installcast.registry.updates import Group, UpdateParams
from installcast.schema.days import parse_hour
from installcast.schema.errors import InputError

ROWS, KNOWN, NEW = 60_000, 20, 6
FIELD = Field(name="campaign", column="c_campaign", side="demand")
NAMES = pa.array([f"c{number}" for number in range(KNOWN + NEW)])
CHAMPION = Model((FIELD,), (), {"campaign": Vocabulary.learn(NAMES[:KNOWN], 1)}, (0, 0), ())
GROUP = Group(task="ctr", verticals=["global"], since="2021-03-04", fields=[FIELD], lookups=[], matchable="TRUE")
PARAMS = UpdateParams(
    **{"hour": "2021-03-04T12:00", "champions": {}, "groups": [GROUP], "vertical": None, "lookups": []},
    **{"max_negatives": ROWS, "confidence": 0.99, "min_positives": 30, "max_bias": 1.5},
)
LIFTS = np.append(np.zeros(KNOWN), np.linspace(-0.8, 0.8, NEW))
RANDOM = np.random.default_rng(0)
CAMPAIGNS, HOURS = RANDOM.integers(KNOWN + NEW, size=ROWS), RANDOM.integers(12, size=ROWS)
DRAWS, COINS = RANDOM.random((2, ROWS))


def morning(lifts=LIFTS[CAMPAIGNS], lost=False):
    labels = (sigmoid(-2 + lifts) > DRAWS) & ~np.asarray(lost)
    values = pa.table({FIELD.column: NAMES.take(CAMPAIGNS)})
    return Rows(values, np.full(ROWS, -2.0), labels.astype(float), *np.ones((2, ROWS)), HOURS, np.arange(ROWS))


def learn(rows):
    result, model = fit_and_gate(PARAMS, GROUP, rows, {}, [CHAMPION])
    return result, model and model.margins(pa.table({FIELD.column: NAMES}))


def test_new_campaigns_get_their_own_rates_and_known_ones_keep_theirs():
    result, corrections = learn(morning())
    assert (result.outcome, result.left_out, result.alert) == ("passed", (), None)
    assert corrections[KNOWN:] == pytest.approx(LIFTS[KNOWN:], abs=0.15)
    assert corrections[:KNOWN] == pytest.approx(0, abs=0.07)


def test_a_loss_of_clicks_too_small_to_prove_lowers_no_score():
    result, corrections = learn(morning(lost=COINS < 0.15))
    assert result.left_out == ()
    assert (corrections - LIFTS).mean() == pytest.approx(0, abs=0.03)


@pytest.mark.parametrize("share", [0.5, 1])
def test_hours_that_lost_their_clicks_are_left_out_with_an_alert(share):
    result, corrections = learn(morning(lost=(HOURS >= 7) & (share > COINS)))
    assert result.rows == np.count_nonzero(HOURS < 7)
    assert "5 hours from 1970-01-01T07 to 1970-01-01T11" in result.left_out[0]
    assert "clicks came where" in result.alert
    assert corrections == pytest.approx(LIFTS, abs=0.2)


def test_a_morning_with_no_clicks_gives_no_update():
    result, corrections = learn(morning(lost=True))
    assert (result.outcome, corrections) == ("insufficient", None)
    assert "0 clicks came" in result.alert


def test_a_campaign_whose_tracking_is_broken_is_not_corrected():
    result, corrections = learn(morning(lost=CAMPAIGNS == 3))
    assert result.left_out[0].startswith("campaign 'c3': no clicks came")
    assert corrections[3] == 0


def test_small_new_campaigns_that_all_lack_clicks_are_not_corrected():
    rows = morning(lost=CAMPAIGNS >= KNOWN).take((CAMPAIGNS < KNOWN) | (COINS < 0.02))
    result, corrections = learn(rows)
    assert "and 3 more" in result.left_out[0]
    assert corrections[KNOWN:].tolist() == [0] * NEW


def test_corrections_that_do_harm_on_the_newest_hours_are_refused():
    result, corrections = learn(morning(np.where(HOURS < 8, 1, -1) * LIFTS[CAMPAIGNS]))
    assert (result.outcome, corrections) == ("failed", None)
    assert result.alert.startswith("the update is refused")


def test_rows_whose_outcomes_are_partly_still_to_come_lower_no_score():
    seen = np.where(CAMPAIGNS >= KNOWN, 0.3, 1)
    rows = morning(lost=seen < COINS)
    _, corrections = learn(replace(rows, labels=rows.labels / seen, weights=seen))
    assert corrections[KNOWN:].mean() == pytest.approx(0, abs=0.12)


def test_an_hour_is_half_delivered_only_on_evidence():
    counts = [(4, 2), (400, 200), (400, 40)]
    hours = [{"hour": hour, "clicks": clicks, "orphans": orphans} for hour, (clicks, orphans) in enumerate(counts)]
    assert list(half_delivered_hours(hours, PARAMS)) == [1]


@pytest.mark.parametrize("text", ["2021-03-04T12", "2021-03-04 12:40", "2021-03-04T07:10:00-05:00"])
def test_an_hour_is_read_in_utc(text):
    assert parse_hour(text) == datetime.fromisoformat("2021-03-04T12:00")


@pytest.mark.parametrize("text", ["noon", "2021-03-04", "2021-03-04T24", "0001-01-01T00"])
def test_what_is_no_hour_is_refused(text):
    with pytest.raises(InputError, match="YYYY-MM-DDTHH"):
        parse_hour(text)


def test_an_app_whose_lag_is_in_doubt_counts_for_a_few_installs_however_many_it_has():
    quick, slow = (LagCurve(seconds=(0, seconds), shares=(0, 1)) for seconds in (3_600, 360_000))
    lags = AppLags(curves=(quick, slow), weights={"c0": (1, 0), "c1": (0, 1)})
    rows = morning()
    trust = lag_trust(rows, lags, rows.values[FIELD.column], np.full(ROWS, 7_200.0))
    counted = np.bincount(CAMPAIGNS, trust * rows.labels)
    assert counted[0] > 15
    assert counted[2] < 2
