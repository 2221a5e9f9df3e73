import json
import subprocess
import sys
from datetime import datetime

import pytest
from typer.testing import CliRunner

from examples import scorer
from installcast.cli import app
from installcast.schema.errors import InputError
from installcast.serving.export import export
from tests.serving import format_1_scorer
from tests.serving.handmade import NOON, random_requests
from tests.serving.random_terms import RandomTerms


def test_the_one_page_scorer_reproduces_the_samples_and_notices_a_changed_weight(market, tmp_path):
    market.challenge("global", {"challenger": 0.5})
    index = export(market.project, tmp_path / "out", 2)
    command = [sys.executable, "-I", "-S", scorer.__file__, tmp_path / "out"]
    checked = subprocess.run(command, capture_output=True, text=True)
    assert (checked.returncode, checked.stdout.split()[0]) == (0, "200")
    index["models"][0]["intercept"] += 0.001
    (tmp_path / "out" / "export.json").write_text(json.dumps(index))
    assert subprocess.run(command, capture_output=True).returncode == 1


def test_the_tables_score_any_row_as_the_models_do(market, tmp_path):
    export(market.project, tmp_path / "out", 2)
    index = json.loads((tmp_path / "out" / "export.json").read_text())
    for number, request in enumerate(random_requests(100)):
        ad = {"ad_id": f"ad{number * 3:03}", "seen": ("once", "never", None)[number % 3]}
        scores = scorer.score(tmp_path / "out", index, request | ad, datetime.fromisoformat(request["ts"]))
        pctr, pcvr = market.expected(request, [ad])
        assert scores == pytest.approx({"pctr": pctr[0], "pcvr": pcvr[0]}, rel=1e-12)


def exported(terms, folder, *flags):
    result = CliRunner().invoke(app, ["export", str(terms.project.settings.file), "-o", str(folder), *flags])
    assert result.exit_code == 0, result.output
    with pytest.raises(SystemExit, match="False"):
        scorer.check(folder)
    return json.loads((folder / "export.json").read_text()), result.stderr


def assert_scores(score, folder, index, terms, models):
    for _ in range(40):
        request, ad = terms.request(), terms.inline_ad()
        row = {name: json.dumps(cell) if isinstance(cell, list) else cell for name, cell in (request | ad).items()}
        expected = {f"p{task}": model.predict(terms.rows(request, [ad]))[0] for task, model in models.items()}
        assert score(folder, index, row, NOON) == pytest.approx(expected, rel=1e-12)


def test_format_2_has_every_term(make_project, tmp_path):
    terms = RandomTerms(make_project, 0)
    index, said = exported(terms, tmp_path / "out", "--format", "2")
    assert (index["format"], "cannot hold" in said) == (2, False)
    assert_scores(scorer.score, tmp_path / "out", index, terms, terms.models)


def test_with_no_flag_the_first_releases_scorer_gets_the_model_of_tables_only(make_project, tmp_path):
    terms = RandomTerms(make_project, 0)
    index, said = exported(terms, tmp_path / "out")
    assert (index["format"], [model["tables_only"] for model in index["models"]]) == (1, [True, True])
    assert "cannot hold every term of: global CTR, global CVR" in said
    for score in (format_1_scorer.score, scorer.score):
        assert_scores(score, tmp_path / "out", index, terms, {task: m.tables_only for task, m in terms.models.items()})


def test_format_1_never_drops_a_term_from_a_model(market, tmp_path):
    with pytest.raises(InputError, match="cannot hold; add --format 2"):
        export(market.project, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_an_export_overwrites_nothing(market, tmp_path):
    for taken in (tmp_path, tmp_path / "installcast.yaml", tmp_path / "no" / "parent"):
        with pytest.raises(InputError, match="new or empty folder"):
            export(market.project, taken)
