import json
import re
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

from installcast.cli import app
from installcast.quality import day_results
from installcast.schema.errors import InputError
from tests.quality.reviewing import day, day_files, impressions, in_row_settings, review

OWN = {"type": "expect_column_values_to_be_in_set", "kwargs": {"column": "os", "value_set": ["ios"]}}


@pytest.fixture
def saved(make_project, tmp_path, monkeypatch):
    """The suites of a day that has few rows, and hardly any with an ad."""
    monkeypatch.setenv("GX_ANALYTICS_ENABLED", "false")
    monkeypatch.chdir(tmp_path)
    days = [impressions(0), impressions(1), impressions(2, 300, ad=lambda row: "" if row else "000")]
    project = make_project(in_row_settings(quality={"expectations": [OWN]}), day_files("impressions", days))
    review(project)
    options = ["--day", str(day(2)), "--suites", "gx-out"]
    CliRunner().invoke(app, ["quality", str(project.settings.file), *options], catch_exceptions=False)
    return project, tmp_path / "gx-out"


def test_great_expectations_comes_to_the_saved_verdicts_and_builds_data_docs(saved, tmp_path):
    import great_expectations as gx

    project, folder = saved
    results = [result for report in day_results(project, day(2)) for result in report.results]
    frames = {
        "": pd.read_csv(tmp_path / f"impressions/{day(2)}.csv", dtype=str),
        ".measurements": pd.DataFrame([{each.key: each.observed for each in results}]),
    }
    asset = gx.get_context(mode="ephemeral").data_sources.add_pandas("logs").add_dataframe_asset("day")
    whole, failed, count = asset.add_batch_definition_whole_dataframe("whole"), set(), 0

    def verdicts(outcomes):
        return sorted((str(each["expectation_config"]["meta"]), each["success"]) for each in outcomes)

    for suffix, frame in frames.items():
        suite, stored = (
            json.loads((folder / f"impressions.{day(2)}{suffix}.{kind}.json").read_text())
            for kind in ("suite", "result")
        )
        again = whole.get_batch({"dataframe": frame}).validate(gx.ExpectationSuite(**suite))
        assert verdicts(again.to_json_dict()["results"]) == verdicts(stored["results"])
        failed |= {each["expectation_config"]["type"] for each in stored["results"] if not each["success"]}
        count += len(stored["results"])
    assert count == len(results)
    assert failed >= {
        OWN["type"],
        "expect_table_row_count_to_be_between",
        "expect_column_proportion_of_non_null_values_to_be_between",
    }

    manual = (Path(__file__).parents[2] / "docs/quality.md").read_text()
    exec(re.search(r"```python\n(import json\n.*?)```", manual, re.DOTALL)[1], {})
    pages = [page.read_text() for page in (tmp_path / "gx").rglob("validations/**/day.html")]
    assert len(pages) == 2
    assert any("proportion of non-null values" in page and "values must belong to this set" in page for page in pages)
    assert not any("exception was raised" in page.lower() for page in pages)


def test_suites_are_of_one_day(make_project):
    config = str(make_project(in_row_settings()).settings.file)
    with pytest.raises(InputError, match="give --day"):
        CliRunner().invoke(app, ["quality", config, "--suites", "out"], catch_exceptions=False)
