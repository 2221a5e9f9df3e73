"""Reading the settings file, with every fault as one line that names the file and the key."""

import re
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from installcast.config.section import SettingError
from installcast.config.settings import Settings
from installcast.schema.errors import InputError, suggest
from installcast.schema.roles import DEFAULT_RECIPE

_QUOTED = "'([^']*)'"
_QUOTES = "put text that starts with {, * or % in quotes"


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text for pydantic to convert, since YAML would read the id 007 as 7 and Norway as false."""

    yaml_implicit_resolvers = {
        first: [resolver for resolver in resolvers if resolver[0].endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)

    def construct_sequence(self, node: yaml.SequenceNode, deep: bool = False) -> list[Any]:
        for item in node.value:
            if item.value and item.tag.endswith(":null"):
                item.tag = self.DEFAULT_SCALAR_TAG  # in a list, `null` is a value such as a placeholder user
        return super().construct_sequence(node, deep)


def load_settings(path: str | Path) -> Settings:
    file = Path(path).absolute()
    try:
        given = yaml.load(file.read_bytes(), _TextLoader)
    except OSError as error:
        raise InputError(f"{path}: cannot read the settings: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        raise InputError(f"{file}: {_syntax_fault(error)}") from None
    except RecursionError:
        raise InputError(f"{file}: not valid YAML: it is nested too deeply") from None
    except yaml.YAMLError:
        raise InputError(f"{file}: not a YAML file in UTF-8") from None
    if not isinstance(given, dict):
        raise InputError(f"{file}: expected settings such as `logs:` and `features:`; `installcast init` proposes some")
    settings = validated(given, file)
    for recipe in settings.recipes:
        with_recipe(settings, recipe)
    return settings


def _syntax_fault(error: yaml.MarkedYAMLError) -> str:
    cause, mark = f"not valid YAML: {error.problem}", error.problem_mark
    if mark is None:
        return cause
    line = "".join((mark.buffer or "").splitlines()[mark.line : mark.line + 1])
    if re.search(r": +[{*%]", line):
        cause += f"; {_QUOTES}"
    elif re.search("[\t\xa0]", mark.buffer or ""):
        cause += "; indent with spaces, and replace any tabs and no-break spaces"
    return f"line {mark.line + 1}: {cause}"


def with_recipe(settings: Settings, recipe: str) -> Settings:
    """The settings as a named recipe changes them."""
    if recipe == DEFAULT_RECIPE:
        return settings
    if recipe not in settings.recipes:
        raise settings.error("recipes", f"no recipe {recipe!r}; {suggest(recipe, [DEFAULT_RECIPE, *settings.recipes])}")
    return overridden(settings, settings.recipes[recipe].model_dump(exclude={"share"}), f"recipes.{recipe}.")


def overridden(settings: Settings, changes: dict[str, Any], key_prefix: str = "") -> Settings:
    """Apply changes key by key; a list is replaced whole."""
    return validated(_merge(settings.model_dump(exclude_unset=True), changes), settings.file, key_prefix)


def _merge(base: Any, changes: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {key: _merge(base.get(key), value) for key, value in changes.items()}


def validated(given: dict[str, Any], file: Path, key_prefix: str = "") -> Settings:
    try:
        settings = Settings.model_validate(given)
    except ValidationError as error:
        key, cause = _first_fault(error)
        raise InputError(f"{file}: {key_prefix}{key}: {cause}") from None
    settings._file = file
    return settings


def _first_fault(error: ValidationError) -> tuple[str, str]:
    fault = error.errors()[0]
    keys = [str(part) for part in fault["loc"]]
    context = fault.get("ctx", {})
    if isinstance(raised := context.get("error"), ValueError):
        return ".".join([*keys, raised.key] if isinstance(raised, SettingError) else keys), str(raised)
    if fault["type"] == "missing":
        return ".".join(keys), "missing"
    if fault["input"] is None:
        return ".".join(keys), "has no value"
    cause = f"{fault['msg'][0].lower()}{fault['msg'][1:]}, not {str(fault['input'])[:60]!r}"
    if fault["type"] == "list_type":
        cause += "; write a list as [a, b]"
    elif fault["type"] == "literal_error":
        cause += f"; {suggest(str(fault['input']), re.findall(_QUOTED, context['expected']))}"
    elif fault["type"] == "string_type" and isinstance(fault["input"], dict):
        cause = f"expected text; {_QUOTES}"
    elif fault["type"] in ("model_type", "dict_type"):
        cause = f"expected a section of `key: value` lines, not {str(fault['input'])[:60]!r}"
    return ".".join(keys), cause
