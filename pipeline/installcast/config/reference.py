"""The settings' JSON Schema, and the page docs/settings.md, from the docstring under each setting."""

import ast
import inspect
import json
import sys
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from installcast.config.quality import DEFAULT_RULES
from installcast.config.section import Section
from installcast.config.settings import Settings
from installcast.schema.roles import ATTRIBUTE_ROLES, LOG_ROLES

Schema = dict[str, Any]

_INTRODUCTION = """\
# Settings

Every key of the settings file, with its values and its default. Only `logs` and `features` are required, and
`installcast init` proposes those. Paths are relative to the file.

An editor with a YAML language server, such as VS Code or PyCharm, can complete and check the settings as you type:

```sh
installcast schema > installcast.schema.json
```

Then make this the first line of the settings:

```yaml
# yaml-language-server: $schema=installcast.schema.json
```

<!-- Written by `make settings` from the docstrings in pipeline/installcast/config. -->
"""
_KINDS = {"integer": "whole number", "number": "number", "string": "text", "boolean": "`true` or `false`"}
_BOUNDS = {"minimum": "from", "exclusiveMinimum": "above", "maximum": "up to", "exclusiveMaximum": "below"}


def descriptions(section: type[Section]) -> dict[str, str]:
    """Read only when asked for, since pydantic's `use_attribute_docstrings` would slow the start of every task."""
    found = {}
    for each in reversed(section.__mro__[: section.__mro__.index(Section)]):
        (definition,) = ast.parse(inspect.getsource(each)).body
        for setting, below in pairwise(getattr(definition, "body", ())):
            if isinstance(setting, ast.AnnAssign) and isinstance(below, ast.Expr):
                found[ast.unparse(setting.target)] = " ".join(ast.literal_eval(below.value).split())
    return found


class _Generator(GenerateJsonSchema):
    def model_schema(self, schema: Any) -> Schema:
        generated = super().model_schema(schema)
        for name, description in descriptions(schema["cls"]).items():
            generated["properties"][name]["description"] = description
        return generated

    def str_schema(self, schema: Any) -> Schema:
        """Every value is read as text, so an id such as 7 needs no quotes."""
        generated = super().str_schema(schema)
        return generated if "pattern" in generated else generated | {"type": ["string", "number", "boolean"]}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def json_schema() -> Schema:
    schema = Settings.model_json_schema(schema_generator=_Generator)
    roles = sorted({role for each in LOG_ROLES.values() for role in each})
    keys = {("Log", "columns"): roles, ("Table", "columns"): ATTRIBUTE_ROLES, ("Quality", "checks"): DEFAULT_RULES}
    for (section, name), valid in keys.items():
        schema["$defs"][section]["properties"][name]["propertyNames"] = {"enum": list(valid)}
    return {"$schema": _Generator.schema_dialect, **schema, "title": "installcast's settings"}


def markdown() -> str:
    schema = json_schema()
    places: dict[str, list[str]] = {}
    for name, key in _sections(schema, schema, ""):
        places.setdefault(name, []).append(key)
    parts = [_INTRODUCTION, "## The top level\n", _table(schema)]
    for name, keys in places.items():
        parent = keys[0].rpartition(".")[0]
        alike = len(keys) > 2 and all(key.startswith(f"{parent}.") for key in keys)
        heading = f"`{parent}.NAME`" if alike else " and ".join(f"`{key}`" for key in keys)
        parts += [f"{'###' if parent else '##'} {heading}\n", _table(schema["$defs"][name])]
    return "\n".join(parts)


def _sections(schema: Schema, section: Schema, prefix: str) -> Iterator[tuple[str, str]]:
    """Each section's definition and its dotted key, parents first."""
    for key, setting in section["properties"].items():
        setting = _choices(setting)[0]
        by_name = [*setting.get("patternProperties", {}).values(), setting.get("additionalProperties")]
        inner = {"": setting, "[]": setting.get("items"), ".NAME": by_name[0]}
        for suffix, each in inner.items():
            if isinstance(each, dict) and "$ref" in each:
                name = each["$ref"].rpartition("/")[2]
                yield name, f"{prefix}{key}{suffix}"
                yield from _sections(schema, schema["$defs"][name], f"{prefix}{key}{suffix}.")


def _table(section: Schema) -> str:
    lines = ["| Setting | Values | Default | Meaning |", "|---|---|---|---|"]
    for key, setting in section["properties"].items():
        default = setting.get("default")
        shown = "" if default in (None, "", []) or isinstance(default, dict) else f"`{_as_yaml(default)}`"
        shown = "required" if key in section.get("required", ()) else shown
        meaning = setting.get("description", "").replace("|", "\\|")
        lines.append(f"| `{key}` | {_values(setting)} | {shown} | {meaning} |")
    return "\n".join(lines) + "\n"


def _choices(setting: Schema) -> list[Schema]:
    return [each for each in setting.get("anyOf", [setting]) if each.get("type") != "null"]


def _values(setting: Schema) -> str:
    def described(each: Schema) -> str:
        if words := each.get("enum") or ("const" in each and [each["const"]]):
            return ", ".join(f"`{word}`" for word in words)
        if each.get("type") == "array":
            item = each.get("items") or each["prefixItems"][0]
            return f"list of {described(item)}" if "enum" in item else "list"
        if "$ref" in each or each["type"] == "object":
            return "section" if "$ref" in each else "mapping"
        kind = _KINDS[each["type"][0] if isinstance(each["type"], list) else each["type"]]
        bounds = (f"{word} {each[name]:,}" for name, word in _BOUNDS.items() if each.get(name, 1e9) < 1e9)
        return " ".join([kind, *bounds])

    return " or ".join(map(described, _choices(setting)))


def _as_yaml(value: object) -> str:
    return json.dumps(value).replace('"', "")


if __name__ == "__main__":
    sys.stdout.write(markdown())
