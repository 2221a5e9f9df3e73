import json

import pytest
from typer.testing import CliRunner

from installcast.cli import app
from installcast.release import model_record
from installcast.schema.errors import InputError
from tests.release.shop import DAYS, retrain


def command(project, name, *arguments):
    given = [name, str(project.settings.file), *map(str, arguments)]
    return CliRunner().invoke(app, given, catch_exceptions=False).stdout


def test_a_rollback_from_the_command_line_shows_in_the_history(project):
    assert "no model yet" in command(project, "models")
    first, second = retrain(project, 2)[0].version, retrain(project, 3)[0].version
    assert first in command(project, "rollback", "--reason", "[bold]CPI rose", "--actor", "kim")
    found = json.loads(command(project, "models", "--json"))
    assert [(each["version"], each["state"]) for each in found["models"]] == [
        (second, "withdrawn"),
        (first, "champion"),
    ]
    assert [(each["version"], each["share"], each["held"]) for each in found["serving"]] == [(first, 1, True)]
    assert [found["history"][0][key] for key in ("action", "actor", "reason")] == ["rollback", "kim", "[bold]CPI rose"]
    assert "[bold]CPI rose" in command(project, "models")
    assert f"Compared with {first}" in command(project, "models", second)

    assert not json.loads(command(project, "resume", "--reason", "mended", "--json"))["held"]
    assert command(project, "promote", second, "--reason", "sound") == f"The champion of global is {second}.\n"


def test_records_and_releases_are_stored_and_printed_under_their_first_keys(project):
    record, _ = retrain(project, 3)
    stored = project.lake.manifest("gates", record.version).facts
    assert json.loads(command(project, "models", record.version, "--json")) == stored
    assert {"figure", "binding"} < stored["verdicts"][0].keys()
    assert "figures" in stored["judged"]["ctr"]
    assert "global" in json.loads((project.folder / "releases/00000001.json").read_text())["slots"]


def test_a_backtest_from_the_command_line(project):
    arguments = ("--from", DAYS[2], "--vertical", "global")
    ctr, _ = json.loads(command(project, "backtest", *arguments, "--json"))["results"]
    assert f"{ctr['auc']:.4g}" in command(project, "backtest", *arguments)


def test_wrong_names_get_the_nearest_valid_one(project):
    version = retrain(project, 3)[0].version
    with pytest.raises(InputError, match=f"nearest valid name is '{version}'"):
        command(project, "promote", version[:-1], "--reason", "typo")
    with pytest.raises(InputError, match="nearest valid name is 'global'"):
        command(project, "rollback", "--vertical", "globl", "--reason", "typo")
    assert model_record(project, f"../gates/{version}") is None
