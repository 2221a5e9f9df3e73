"""Each setting in turn is changed, and exactly the kinds of step that read it turn stale."""

from dataclasses import replace
from datetime import date
from itertools import chain

import pytest

from installcast.config import Settings
from installcast.config.loading import overridden
from installcast.config.section import Section
from installcast.config.sources import Log, Table
from installcast.planner.kinds import KINDS, kind_of
from installcast.planner.models import pool_steps
from installcast.planner.pending import plan
from installcast.registry import VerticalState

pytestmark = pytest.mark.slow

FIRST_DAY = date(2026, 3, 2)
CHECKS, SEARCH = "quality history", "proposals pool"
FIELDS = f"candidate {SEARCH}"
COLUMNS = f"{CHECKS} examples {FIELDS}"
DEFINITION = "aggregates snapshots examples"
# The new value, and the kinds that are stale before anything is rebuilt. Others may follow if those come out changed.
CHANGES = {
    "engine": ("spark", ""),
    "memory_gb": (1, ""),
    "shards": (2, ""),
    "tracking_uri": ("sqlite:///elsewhere.db", ""),
    "retention_days": (400, ""),
    "logs.searches.columns": ({"monetized": "query"}, f"files {CHECKS} {DEFINITION}"),
    "logs.searches.format": ("csv", "files"),
    "logs.searches.header": (["a", "b"], "files"),
    "logs.searches.separator": (",", "files"),
    "logs.searches.decimal": (",", "files"),
    "logs.searches.skip_rows": (1, "files"),
    "logs.searches.encoding": ("cp1252", "files"),
    "logs.searches.where": ({"monetized": ["1"]}, "files"),
    "logs.searches.marker": ("{day}.csv.gz.done", ""),
    "logs.searches.time_format": ("%s", "files"),
    "logs.searches.time_zone": ("Asia/Tokyo", "files"),
    "logs.searches.placeholder_users": (["nobody"], "files"),
    "logs.conversions.labels_final": (True, "examples analysis"),
    "tables.placements.key": ("site", f"files {CHECKS} examples analysis"),
    "tables.placements.joins": ("ad_id", f"files {CHECKS} examples analysis"),
    "attribution.click_window_days": (2, "history attributed examples gates monitoring analysis"),
    # Monitoring reads the CVR target only of a champion that has a CVR model, and one day gave none.
    "attribution.conversion_window_days": (3, "history attributed examples gates analysis"),
    "attribution.max_delay_days": (5, "events"),
    "attribution.media_sources": (["ours"], "history gates"),
    "attribution.conversion_event": ("purchase", "history attributed gates"),
    "attribution.completed_view_event": ("seen", "files attributed gates monitoring"),
    "attribution.video_formats": (["rewarded"], "attributed gates monitoring"),
    "attribution.value_window_days": (1, ""),  # no log has a value
    "attribution.count_delay_days": ([1, 2], ""),
    "features.training_only": ({"battery": "low"}, f"{CHECKS} examples candidate"),
    "features.demand": (["ad_id", "category", "rating"], f"{COLUMNS} monitoring"),
    "features.supply": (["site", "slot_size"], COLUMNS),
    "features.user": (["age", "gender"], COLUMNS),
    "features.context": (["connection"], COLUMNS),
    "features.pair": (["battery"], COLUMNS),
    "features.other": (["battery"], COLUMNS),
    "features.numeric": (["age"], f"files {CHECKS} {FIELDS}"),
    "features.noisy": (["os"], "candidate"),
    "features.crosses": ([["os", "site"]], FIELDS),
    "features.clustered": ({"site": 2}, FIELDS),
    "features.lists": ({"os": "|"}, f"quality {FIELDS}"),
    "features.max_list_values": (3, ""),  # no field is a list
    "synthesized.window_days": (5, DEFINITION),
    "synthesized.lag_days": (2, "examples candidate"),
    "synthesized.ad_interests.enabled": (False, f"examples {FIELDS}"),
    "synthesized.ad_interests.text": (["creative_text"], f"topics {DEFINITION}"),
    "synthesized.ad_interests.category": ("rating", f"topics {DEFINITION} {FIELDS}"),
    "synthesized.ad_interests.half_life_days": (1, DEFINITION),
    "synthesized.search_interests.enabled": (False, f"examples {FIELDS}"),
    "synthesized.search_interests.half_life_days": (1, DEFINITION),
    "synthesized.install_propensity.enabled": (False, f"examples {FIELDS}"),
    "synthesized.click_feedback.enabled": (False, f"examples {FIELDS}"),
    "synthesized.click_feedback.by": (["site"], f"{DEFINITION} {FIELDS}"),
    "synthesized.click_feedback.buckets": (4, DEFINITION),
    "synthesized.lookalikes.enabled": (False, f"examples {FIELDS}"),
    "synthesized.lookalikes.segments": (None, DEFINITION),
    "synthesized.app_activity.enabled": (False, f"examples {FIELDS}"),
    "training.window_days": (1, "examples candidate"),
    "training.min_count": (5, FIELDS),
    "training.min_examples": (7100, FIELDS),
    "training.min_positives": (51, FIELDS),
    "training.bins": (4, FIELDS),
    "training.split": ("user", FIELDS),
    "training.max_rank": (2, "candidate"),
    "training.history": (False, "examples candidate"),
    "training.all_pairs_up_to": (0, "candidate"),
    "training.half_life_days": (3, "candidate"),
    "training.warm_start_days": (3, "candidate"),
    "training.split_seed": (1, FIELDS),
    "training.negative_rate": (0.5, "examples candidate"),
    "training.max_negatives": (10, "examples candidate"),
    "training.late_labels": ("naive", "examples candidate"),
    "training.method": ("vanilla", "examples candidate"),
    "training.verticals": ("alone", "candidate"),
    "training.tune_by": ("auc", "examples candidate"),
    "training.max_overfit": (0.5, "examples candidate"),
    "training.l2": ([1], "examples candidate"),
    "training.l1": ([1], "examples candidate"),
    "crosses.methods": (["gbdt"], SEARCH),
    "crosses.top_k": (5, SEARCH),
    "crosses.max_rows": (2000, SEARCH),
    "crosses.mlp_reads_gbdt": (True, ""),
    "crosses.pinned": ([["age", "os"]], FIELDS),
    "crosses.banned": ([["age", "os"]], FIELDS),
    "quality.history_days": (1, "history"),
    "quality.checks": ({"feature_drift": {"limit": 0.9}}, "history feature_quality"),
    "quality.expectations": ([{"type": "expect_column_to_exist", "kwargs": {"column": "os"}}], "quality"),
    "release.promotion": ("approval", ""),
    "release.challenger_share": (0.1, ""),
    "release.max_auc_drop": (0.5, "monitoring"),
    "release.shift_days": (2, ""),  # no alert stands
    "release.gates.max_new_campaign_bias": (3, "gates monitoring"),
    "release.mlflow": (True, ""),
    "release.mlflow_name": ("other", ""),
    **{
        f"release.gates.{name}": (value, "gates monitoring")
        for name, value in {"days": 1, "confidence": 0.9, "min_positives": 5, "min_gain": 0.1, "max_bias": 2}.items()
    },
    "release.gates.max_slice_bias": (3, "gates monitoring"),
    "release.gates.min_slice_share": (0.5, "gates monitoring"),
    "release.gates.max_loss_increase": (0.5, "gates monitoring"),
    "release.gates.max_n1_share": (0.5, "gates monitoring"),
    "release.gates.production": ("block", "gates monitoring"),
    "hourly.enabled": (True, ""),
    "hourly.fields": (["campaign"], ""),
    "experiments.window_days": (1, "analysis"),
    "experiments.tolerance": (1, "analysis"),
    "experiments.payout": (0.5, "analysis"),
    "experiments.vertical_payouts": ({"mail": 0.5}, "analysis"),
    "experiments.control": ("treatment", "analysis"),
    "experiments.shares": ({"control": 1, "treatment": 1}, "analysis"),
    "experiments.start": ("2026-03-03", "analysis"),
    "experiments.confidence": (0.8, "analysis"),
    "serving.top_k": (5, "gates"),
    "serving.folded_crosses": (1, "gates"),
    "serving.reserve_ecpm": (1, ""),
    "serving.bucket_salt": ("other", ""),
    "serving.refresh_seconds": (1, ""),
    "serving.exploration": (0.1, ""),
    "serving.score_log": (True, ""),
    "serving.score_log_seconds": (1, ""),
    "serving.max_ads": (5, ""),
    "serving.max_request_bytes": (5, ""),
    "airflow.prefix": ("other", ""),
    "airflow.queue": ("other", ""),
    "airflow.upstream_asset": ("other", ""),
    "airflow.wait_hours": (1, ""),
    "airflow.approval_hours": (1, ""),
    "airflow.notifier": ({"name": "some.Notifier"}, ""),
    "recipes": ({"coarse": {"training": {"bins": 4}}}, "examples"),
}
# These name other files or another workspace, or have one valid value here. Other tests cover them.
NOT_CHANGED = {"version", "workspace", "path", "synthesized.sql", "attribution.value_events"}


@pytest.fixture(autouse=True)
def as_if_unreleased(monkeypatch):
    """No setting makes the gates of a released model stale, which would hide what they read."""
    monkeypatch.setattr(VerticalState, "has_released", lambda *_: False)


def stale_kinds(project, examples):
    stale = [each.step for each in plan(project) if each.reason and not each.upstream]
    # A run leaves the pool alone once there is one, and the crosses DAG makes the next.
    search = chain.from_iterable(pool_steps(project, FIRST_DAY, examples))
    stale += [step for step in search if not project.lake.fresh(step)]
    return {kind_of(step.kind).name for step in stale}


@pytest.fixture(scope="module")
def first_examples(simulated):
    return {task: simulated.lake.manifest(f"examples/default/{task}", FIRST_DAY) for task in simulated.settings.tasks}


def test_nothing_is_stale_after_a_run_and_every_stored_kind_is_declared(simulated, first_examples):
    assert stale_kinds(simulated, first_examples) == set()
    assert {kind.partition("/")[0] for kind, _ in simulated.lake.names()} == KINDS.keys() - {
        "backtest",
        "update",
        "resplit",
        "added_ads",
    }


@pytest.mark.parametrize("setting", CHANGES)
def test_exactly_the_steps_that_read_a_setting_turn_stale(simulated, first_examples, setting):
    change, kinds = CHANGES[setting]
    for key in reversed(setting.split(".")):
        change = {key: change}
    changed = replace(simulated, settings=overridden(simulated.settings, change))
    assert stale_kinds(changed, first_examples) == set(kinds.split())


def names_of(section, prefix=""):
    for name, field in section.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            yield from names_of(field.annotation, f"{prefix}{name}.")
        elif prefix not in ("logs.", "tables."):
            yield prefix + name


def test_every_setting_is_changed():
    changed = {name.split(".")[-1] if name.startswith(("logs.", "tables.")) else name for name in CHANGES}
    assert {*names_of(Settings), *Log.model_fields, *Table.model_fields} == changed | NOT_CHANGED
