import json
from pathlib import Path

import jsonschema
import pytest
import yaml

from installcast.config.reference import json_schema, markdown
from tests.commands.network import command

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def schema():
    return json.loads(command("schema")[1])


def test_every_setting_is_described():
    sections = [json_schema(), *json_schema()["$defs"].values()]
    settings = {(each["title"], key): own for each in sections for key, own in each["properties"].items()}
    assert [name for name, setting in settings.items() if not setting.get("description")] == []


def test_the_page_is_what_make_settings_writes():
    assert (ROOT / "docs" / "settings.md").read_text() == markdown()


@pytest.mark.parametrize("file", sorted((ROOT / "examples").glob("*.yaml")), ids=lambda file: file.name)
def test_the_schema_takes_the_examples(schema, file):
    settings = yaml.safe_load(file.read_text())
    settings["features"]["training_only"] = {"slot": 1}
    jsonschema.Draft202012Validator(schema).validate(settings)


@pytest.mark.parametrize(
    "change",
    [
        {"training": {"window_day": 7}},
        {"training": {"bins": 1}},
        {"quality": {"checks": {"volumes": {}}}},
        {"logs": {"clicks": {"path": "a.csv", "columns": {"usr": "ip"}}}},
    ],
)
def test_the_schema_finds_a_wrong_setting(schema, change):
    settings = yaml.safe_load((ROOT / "examples" / "talkingdata.yaml").read_text())
    assert not jsonschema.Draft202012Validator(schema).is_valid(settings | change)
