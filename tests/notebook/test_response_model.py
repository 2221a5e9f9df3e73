import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

from installcast import InstallcastError, Ranker, ResponseModel
from installcast.tasks.predict import score_file
from installcast.tasks.run import run
from tests.commands.network import command

FEATURES = {
    "demand": ["ad", "genres"],
    "supply": ["site"],
    "user": ["age"],
    "context": ["hour_of_day"],
    "numeric": ["age"],
}
ROLES = {"time": "time", "user": "user"}


@pytest.fixture(scope="module")
def log():
    random, rows = np.random.default_rng(0), 4000
    ad, site, age = random.integers(12, size=rows), random.integers(3, size=rows), random.uniform(18, 70, rows)
    margins = -1.5 + 0.2 * (ad - 6) + 1.5 * ((ad % 2 == 0) & (site == 0)) + (age > 40)
    return pd.DataFrame(
        {
            "time": pd.Timestamp("2024-03-01") + pd.to_timedelta(random.integers(3 * 86_400, size=rows), "s"),
            "user": [f"u{each}" for each in random.integers(300, size=rows)],
            "ad": np.where(random.random(rows) < 0.02, np.nan, ad),
            "genres": [["puzzle", "cards", "<b>"][: each % 4] for each in ad],
            "site": pd.Categorical(np.array(["news", "mail", "video"])[site]),
            "age": np.where(random.random(rows) < 0.1, np.nan, age),
            "clicked": (random.random(rows) < expit(margins)).astype(int),
        }
    )


@pytest.fixture(scope="module")
def model(log):
    return ResponseModel(FEATURES, **ROLES).fit(log, log["clicked"])


@pytest.mark.slow
@parametrize_with_checks(
    [ResponseModel()],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "a repeated row may be held out, where a weight cannot be"
    },
)
@pytest.mark.filterwarnings("ignore:.*rough model")
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("task", "roles", "sections"),
    [
        ("ctr", ROLES, {"crosses": {"methods": ["residual"]}}),
        ("cvr", ROLES, {"training": {"negative_rate": 0.5}, "crosses": {"methods": []}}),
        ("ctr", {}, {"training": {"method": "two_step"}, "crosses": {"methods": [], "pinned": [["site", "ad"]]}}),
    ],
)
def test_the_pipeline_gives_the_same_scores_on_the_same_rows(log, make_project, tmp_path, task, roles, sections):
    name, label = {"ctr": ("impressions", "clicked"), "cvr": ("clicks", "converted")}[task]
    features = FEATURES if roles else FEATURES | {"context": []}
    log.to_parquet(tmp_path / "rows.parquet")
    logs = {name: {"path": "rows.parquet", "columns": roles | {label: "clicked"}, "labels_final": True}}
    project = make_project({"logs": logs, "features": features, "release": {"mlflow": False}, **sections})
    assert run(project)["served"]
    fitted = ResponseModel(features, task=task, **roles, **sections).fit(log, log["clicked"])
    expected = score_file(project, tmp_path / "rows.parquet")[f"p{task}"]
    assert fitted.predict_proba(log)[:, 1] == pytest.approx(expected, abs=1e-9)


def test_a_polars_frame_gives_the_same_model(log, model):
    frame = pl.from_pandas(log)
    fitted = ResponseModel(FEATURES, **ROLES).fit(frame, frame["clicked"])
    assert np.array_equal(fitted.predict_proba(frame), model.predict_proba(log))


def test_types_and_spellings_make_no_difference(log, model):
    rows = log[:200]
    respelt = pd.DataFrame(
        {
            "unread": [object()] * len(rows),
            "Age": rows["age"].astype("Float64"),
            "site": rows["site"].astype(object),
            "genres": [set(each) if position % 2 else tuple(each) for position, each in enumerate(rows["genres"])],
            "ad": [each if position % 2 else f"{each:.0f}".replace("nan", "") for position, each in enumerate(rows.ad)],
            "user": rows["user"],
            "time": rows["time"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        }
    )
    assert model.predict_proba(respelt) == pytest.approx(model.predict_proba(rows))
    assert model.predict_proba(rows[:0]).shape == (0, 2)


def test_it_works_in_a_pipeline_under_cross_validation_with_text_labels(log):
    steps = make_pipeline(FunctionTransformer(lambda rows: rows[["ad", "site", "age"]]), ResponseModel())
    scores = cross_val_score(steps, log, log["clicked"].map({0: "no", 1: "yes"}), cv=2, scoring="roc_auc")
    assert scores.min() > 0.7


@pytest.mark.slow
def test_a_saved_model_is_loaded_and_served(log, model, tmp_path):
    model.save(tmp_path / "model")
    loaded, rows = ResponseModel.load(tmp_path / "model"), log[:20]
    expected, config = model.predict_proba(rows)[:, 1], tmp_path / "model" / "installcast.yaml"
    assert np.array_equal(loaded.predict_proba(rows)[:, 1], expected)
    assert (loaded.get_params(), loaded._repr_html_()) == (model.get_params(), model._repr_html_())
    assert np.array_equal(pickle.loads(pickle.dumps(loaded)).predict_proba(rows)[:, 1], expected)

    ranker = Ranker(config)
    assert [ranker.score({"features": row}).ads[0].pctr for row in rows.to_dict("records")] == pytest.approx(expected)
    explained = ranker.explain({"features": rows.to_dict("records")[0]}).ads[0].tasks["ctr"]
    shown = {"probability": explained.probability, "average": explained.average, **explained.groups}
    assert shown == pytest.approx(model.explain(rows).iloc[0].to_dict())

    config.write_text(config.read_text() + "serving: {top_k: 7}\n")
    other = ResponseModel({"supply": ["site"]}).fit(log, log["clicked"])
    other.save(tmp_path / "model")
    assert ranker.refresh() and "top_k: 7" in config.read_text()
    assert command("clean", config)[0] == command("rollback", config, "--reason", "worse")[0] == 0
    assert np.array_equal(ResponseModel.load(tmp_path / "model").predict_proba(rows)[:, 1], expected)


def test_saving_leaves_other_files_alone(model, tmp_path):
    (tmp_path / "installcast.yaml").write_text("mine")
    with pytest.raises(InstallcastError, match="new or empty folder"):
        model.save(tmp_path)
    with pytest.raises(InstallcastError, match="no model was saved here"):
        ResponseModel.load(tmp_path)
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("installcast.yaml", "mine")]


def test_explanations_multiply_the_average_ads_odds_up_to_the_score(log, model):
    rows = log[::-1]
    for by in ("term", "group"):
        explained = model.explain(rows, by)
        effects = np.log(explained.drop(columns=["probability", "average"]))
        assert expit(logit(explained["average"]) + effects.sum(axis=1)).tolist() == pytest.approx(
            model.predict_proba(rows)[:, 1]
        )
        assert effects.mean().abs().max() < 1e-6
    assert explained.index.equals(rows.index)
    assert roc_auc_score(rows["age"] > 40, explained["audience"]) > 0.9
    assert explained["match"][(rows["site"] == "news") & (rows["ad"] % 2 == 0)].mean() > 1.3


def test_weights_and_crosses_show_what_was_planted(model):
    ads = model.weights_.query("term == 'ad'").set_index("value")["weight"]
    assert ads["11"] > ads["5"] > ads["1"] and {"(other)", "(empty)"} <= set(ads.index)
    strongest = model.crosses_.iloc[0]
    assert strongest["group"] == "match" and "site" in strongest["term"] and "news" in strongest["strongest"]


def test_the_summary_keeps_a_columns_name_as_text(log):
    fitted = ResponseModel({"supply": ["<i>site"]}).fit(log.rename(columns={"site": "<i>site"}), log["clicked"])
    html = fitted._repr_mimebundle_()["text/html"]
    assert "&lt;i&gt;site" in html and "<i>" not in html and "4,000 rows" in html


def test_weights_undo_a_sample_of_the_negatives(log):
    sample = log[(log["clicked"] == 1) | (log.index % 2 == 0)]
    fitted = ResponseModel({"supply": ["site"]}).fit(sample, sample["clicked"], sample_weight=2 - sample["clicked"])
    assert fitted.predict_proba(log)[:, 1].mean() == pytest.approx(log["clicked"].mean(), rel=0.05)


def test_a_few_rows_give_a_model_and_a_warning(log):
    for count in (3, 5, 9, 30):
        with pytest.warns(UserWarning, match="rough model"):
            fitted = ResponseModel(FEATURES, **ROLES).fit(log[:count], np.arange(count) == 1)
        with warnings.catch_warnings(action="error"):
            scores = fitted.predict_proba(log[:50])
        assert ((scores > 0) & (scores < 1)).all()


def test_a_text_label_that_would_be_served_inverted_is_pointed_out(log):
    with pytest.warns(UserWarning, match="'no click' sorts last"):
        ResponseModel({"supply": ["site"]}).fit(log, log["clicked"].map({0: "no click", 1: "click"}))


def test_a_quantity_that_is_not_listed_as_numeric_is_pointed_out(log):
    with pytest.warns(UserWarning, match="'age' holds fractions"):
        ResponseModel({"user": ["age"]}).fit(log, log["clicked"])


@pytest.mark.parametrize(
    ("params", "change", "message"),
    [
        ({"features": {"demand": ["add"]}}, {}, "no column 'add'; the nearest valid name is 'ad'"),
        ({"features": {"demnd": ["ad"]}}, {}, "features.demnd: unknown setting; the nearest valid name is 'demand'"),
        ({"features": ["ad"]}, {}, "features: give a dict"),
        ({"features": {"demand": ["clicked"]}}, {}, "'clicked' is the outcome"),
        ({"features": {"context": ["hour_of_day"]}}, {}, "name that column as `time`"),
        ({"features": {"demand": ["genres"], "numeric": ["genres"]}}, {}, "'genres' is a list"),
        ({"features": {"demand": ["ad"]}, "training": {"window_days": 7}}, {}, "applies to daily logs"),
        ({"features": {"demand": ["ad"]}, "crosses": {"pinned": [["ad", "site"]]}}, {}, "'site' is not a field"),
        ({"features": {"demand": ["ad"]}}, {"AD": 1}, "both 'ad' and 'AD'"),
        ({"features": FEATURES, **ROLES}, {"age": "old"}, "row 0: age 'old' is not a number"),
        ({"features": FEATURES, **ROLES}, {"time": pd.NaT}, "row 0: time is empty"),
        ({"features": FEATURES, **ROLES}, {"clicked": np.nan}, "empty label, first in row 0"),
        ({"features": FEATURES, **ROLES}, {"clicked": 0}, "one class"),
        ({}, {}, "pass time='time'"),
    ],
)
def test_bad_input_is_named(log, params, change, message):
    rows = log.assign(**change)
    with pytest.raises(InstallcastError) as raised:
        ResponseModel(**params).fit(rows, rows["clicked"])
    assert message in str(raised.value)


def test_a_column_that_the_model_reads_must_be_there(log, model):
    with pytest.raises(ValueError, match="no column 'site'"):
        model.predict_proba(log.drop(columns="site"))
