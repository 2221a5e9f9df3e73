import json
import math

import numpy as np
import pyarrow as pa
import pytest

from installcast.lake import Lake, Step
from installcast.lake.storage import Storage
from installcast.model import Bins, Bundle, CrossEncoder, Field, Model, Term, Vocabulary, load_bundle, save_bundle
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
        Term(("Ad / id",), 1, np.array([0.0, 1.0, -1.0])),
        Term(("depth",), 1, np.array([0.125, 0.5, -0.5])),
        Term(("Ad / id", "depth"), 2, np.array([0.0, 3.0]), CrossEncoder(np.array([1 << 32 | 2]))),
    ),
)
ROWS = pa.table({"c_ad": ["007", "7", "new", "007"], "c_depth": ["3", "1", None, "2"]})
MARGINS = [1.75, -2.25, -1.625, -0.25]
FILES = ["bundle.json", "ctr.npz", "ctr.values.json"]


@pytest.fixture
def stored(tmp_path):
    def build(output):
        output.facts["bundle"] = save_bundle(Bundle("news", "pool-1", {"ctr": MODEL}), output)

    lake = Lake(Storage(tmp_path))
    return lake, lake.ensure(Step("models", "one", build)).facts["bundle"]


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
