import json
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from installcast import ResponseModel
from installcast.lake import Project
from installcast.schema.ids import canonical_id
from installcast.serving.onnx_graph import Graph
from installcast.tasks.predict import score_file
from tests.commands.network import command
from tests.serving.handmade import Market, random_model, random_requests
from tests.serving.random_terms import ADS, RandomTerms


def exported(project):
    folder = project.settings.file.parent / "export"
    code, _, errors = command("export", project.settings.file, "--output", folder, "--format", "onnx")
    assert code == 0, errors
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    return onnxruntime.InferenceSession(folder / "model.onnx")


def scores(session, rows):
    def cells(name):
        column = [row[name] or "" for row in rows]
        if not any(isinstance(cell, list) for cell in column):
            return np.array(column, object)
        return np.array([[*cell, *[""] * (max(map(len, column)) - len(cell))] for cell in column], object)

    found = session.run(None, {each.name: cells(each.name) for each in session.get_inputs()})
    return dict(zip((each.name for each in session.get_outputs()), found, strict=True))


@pytest.mark.parametrize("seed", [0, 1])
def test_factors_lists_and_crosses_of_three_are_scored_as_the_model_does(make_project, seed):
    terms, rows, expected = RandomTerms(make_project, seed), [], []
    for ad in [*ADS[::2], "new"]:
        request = terms.request() | {"apps": ";".join(terms.words()[:4])}
        rows.append(request | {"ad_id": ad})
        expected.append(terms.rows(request, [{"ad_id": ad}]))
    found = scores(exported(terms.project), rows)
    for task, model in terms.models.items():
        np.testing.assert_allclose(found[f"p{task}"], model.predict(pa.concat_tables(expected)), atol=1e-9)


def test_tables_snapshots_verticals_and_value_are_in_the_model(make_project):
    market = Market(make_project)
    value = replace(random_model(4), size=replace(random_model(5), scale=30))
    market.promote("global", "with_value", market.models["global"] | {"value": value})
    session, requests = exported(market.project), random_requests(120)
    ads = [{"ad_id": f"ad{3 * number:03}", "seen": [None, "once"][number % 2]} for number in range(len(requests))]
    rows = [each | ad | {"hour_of_day": str(int(each["ts"][11:13]))} for each, ad in zip(requests, ads, strict=True)]
    pctr, pcvr = np.hstack([market.expected(each, [ad]) for each, ad in zip(requests, ads, strict=True)])
    values = [value.values(market.rows(each, [ad]))[0] for each, ad in zip(requests, ads, strict=True)]
    for chosen in (slice(None), *(slice(row, row + 1) for row in range(8))):  # one row leaves a vertical with none
        found = scores(session, rows[chosen])
        for name, expected in {"pctr": pctr, "pcvr": pcvr, "value": pcvr * values}.items():
            np.testing.assert_allclose(found[name], expected[chosen], atol=1e-9)
    assert session.get_modelmeta().custom_metadata_map == {"global": "with_value", "mail": "mail"}


def test_a_files_text_gets_the_scores_of_predict(tmp_path):
    random = np.random.default_rng(0)
    uuid = "0A1B2C3D-0000-4000-8000-00000000ABCD"
    choices = {
        "The Ad": ["7", "7.00", " 7 ", "007", "é", "NULL", "", uuid, uuid.lower()],
        "price": ["1", "-2.5", "1e2", ".5", "", "NA", "3."],
        "tags": [["a", "b"], ["b", " a", "a"], [], ["7.0", ""], ["c"]],
    }
    rows = [{name: values[random.integers(len(values))] for name, values in choices.items()} for _ in range(1200)]
    frame = pd.DataFrame(rows)
    clicked = random.random(len(rows)) < 0.1 + 0.1 * frame.map(len).sum(axis=1).mod(7)
    features = {"demand": ["The Ad", "tags"], "context": ["price"], "numeric": ["price"]}
    ResponseModel(features).fit(frame, clicked).save(tmp_path / "model")
    project = Project.open(tmp_path / "model" / "installcast.yaml")
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    expected = score_file(project, tmp_path / "rows.jsonl")["pctr"]
    assert len(np.unique(expected)) > 50
    np.testing.assert_allclose(scores(exported(project), rows)["pctr"], expected, atol=1e-9)


def run_on_texts(build):
    graph = Graph()
    model = graph.model({"out": build(graph, graph.input("texts", 1))})
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return lambda texts: session.run(None, {"texts": np.array(texts, object)})[0].tolist()


def test_a_decimal_comma_is_read_and_no_text_fails_a_batch():
    numbers = run_on_texts(lambda graph, texts: graph.numbers(texts, ","))
    np.testing.assert_equal(numbers(["1,5", "-3", "", "1e999", "9" * 400, "x,y"]), [1.5, -3, *[np.nan] * 4])


def test_ids_are_spelt_as_in_python():
    known = ["", "7", "0", "-7", "7.5", "07.0", "null7", "é", "a b", "abcdef00-0000-4000-8000-00000000abcd"]
    codes = run_on_texts(
        lambda graph, texts: graph.as_numbers(
            graph.look_up(graph.canonical(graph.trimmed(texts)), known, range(len(known)), -1)
        )
    )
    pieces = st.sampled_from([*known, known[-1].upper(), ".0", ".00", ".", " ", "NULL", "null", "\\N"])

    @settings(deadline=None)
    @given(st.lists(st.lists(pieces, max_size=3).map("".join), min_size=1))
    def agrees(texts):
        ids = [canonical_id(text.strip(" ")) or "" for text in texts]
        assert codes(texts) == [known.index(each) if each in known else -1 for each in ids]

    agrees()
