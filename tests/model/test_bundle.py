import json
import math
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from installcast.lake import Lake, Step
from installcast.lake.storage import Storage
from installcast.model import Bins, Bundle, CrossEncoder, Field, Model, Vocabulary, load_bundle, save_bundle
from installcast.model.terms import TERM_KINDS, FactorTerm, TableTerm
from installcast.schema.errors import DamagedError, InputError

MODEL = Model(
    fields=(
        Field(name="Ad / id", column="c_ad", side="demand"),
        Field(name="depth", column="c_depth", side="context", numeric=True),
    ),
    lookups=(),
    encoders={"Ad / id": Vocabulary(("007", "7"), np.array([1, 2], np.int32)), "depth": Bins((2.5,))},
    intercepts=(-2.0, 0.25),
    terms=(
        TableTerm(("Ad / id",), 1, np.array([0.0, 1.0, -1.0])),
        TableTerm(("depth",), 1, np.array([0.125, 0.5, -0.5])),
        TableTerm(("Ad / id", "depth"), 2, np.array([0.0, 3.0]), CrossEncoder(np.array([1 << 32 | 2]))),
    ),
)
ROWS = pa.table({"c_ad": ["007", "7", "new", "007"], "c_depth": ["3", "1", None, "2"]})
MARGINS = [1.75, -2.25, -1.625, -0.25]
FILES = ["bundle.json", "ctr.npz", "ctr.values.json"]


def store(model, folder):
    def build(output):
        output.facts["bundle"] = save_bundle(Bundle("news", "pool-1", {"ctr": model}), output)

    lake = Lake(Storage(folder))
    return lake, lake.ensure(Step("models", "one", build)).facts["bundle"]


@pytest.fixture
def stored(tmp_path):
    return store(MODEL, tmp_path)


def test_a_score_is_the_sigmoid_of_the_weights_of_its_codes():
    assert MODEL.margins(ROWS).tolist() == MARGINS
    assert MODEL.margins(ROWS, steps=1).tolist() == [-1.5, -2.5, -1.875, -0.5]
    assert MODEL.predict(ROWS) == pytest.approx([1 / (1 + math.exp(-margin)) for margin in MARGINS])
    assert MODEL.predict(ROWS[:0]).tolist() == []


def test_a_bundle_is_json_and_arrays_and_scores_as_before(stored, tmp_path):
    bundle = load_bundle(*stored)
    assert sorted(path.name for path in (tmp_path / stored[1]).iterdir()) == FILES
    assert (bundle.vertical, bundle.pool_version, bundle.models["ctr"].fields) == ("news", "pool-1", MODEL.fields)
    assert bundle.models["ctr"].margins(ROWS).tolist() == MARGINS


def test_a_cross_of_two_fields_is_stored_as_format_1_has_it(stored, tmp_path):
    terms = json.loads((tmp_path / stored[1] / "bundle.json").read_text())["models"]["ctr"]["terms"]
    assert terms[2] == {"fields": ["Ad / id", "depth"], "step": 2}
    arrays = np.load(tmp_path / stored[1] / "ctr.npz")
    assert (arrays["pairs_2"].tolist(), arrays["weights_2"].tolist()) == ([1 << 32 | 2], [0, 3])


def test_factors_add_the_dot_product_of_the_two_sides_and_are_stored(tmp_path):
    request, ad = np.array([[0, 0], [1, 2], [3, -1]], np.float32), np.array([[0, 0], [0.5, 1], [2, 0.25]], np.float32)
    model = replace(MODEL, terms=(*MODEL.terms, FactorTerm({"depth": request}, {"Ad / id": ad})))
    loaded = load_bundle(*store(model, tmp_path)).models["ctr"]
    assert (loaded.margins(ROWS) - MARGINS).tolist() == [0.5, 2.5, 0, 2.5]
    assert (list(loaded.terms[-1].request), list(loaded.terms[-1].ad)) == (["depth"], ["Ad / id"])
    assert loaded.predict(ROWS[:0]).tolist() == []


def test_a_new_kind_of_term_needs_only_to_be_listed(tmp_path, monkeypatch):
    class Doubled(TableTerm):
        kind = "doubled"

        def margins(self, field_codes):
            return 2 * super().margins(field_codes)

    model = replace(MODEL, terms=(*MODEL.terms, Doubled(("depth",), 2, np.ones(3))))
    with pytest.raises(InputError, match="'doubled' term, which needs a newer installcast"):
        load_bundle(*store(model, tmp_path))
    monkeypatch.setitem(TERM_KINDS, Doubled.kind, Doubled)
    assert (load_bundle(*store(model, tmp_path)).models["ctr"].margins(ROWS) - 2).tolist() == MARGINS


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("damage", ["missing", "truncated", "altered"])
def test_a_damaged_file_is_named_and_never_scored_with(stored, tmp_path, name, damage):
    file = tmp_path / stored[1] / name
    content = file.read_bytes()
    file.unlink()
    if damage == "truncated":
        file.write_bytes(content[:-9])
    elif damage == "altered":
        file.write_bytes(content.replace(b"2", b"3", 1))
    with pytest.raises(DamagedError, match=name):
        load_bundle(*stored)


def test_a_bundle_of_a_newer_format_is_refused(stored, tmp_path):
    file = tmp_path / stored[1] / "bundle.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format": 2}))
    with pytest.raises(InputError, match="newer installcast"):
        load_bundle(*stored)
