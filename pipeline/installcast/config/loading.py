"""Reading the settings file, with every fault as one line that names the file and the key."""

from collections.abc import Hashable
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from installcast.config.section import SettingError
from installcast.config.settings import Settings
from installcast.schema.errors import InputError, suggest
from installcast.schema.roles import DEFAULT_RECIPE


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


def load_settings(path: str | Path) -> Settings:
    file = Path(path).absolute()
    try:
        given = yaml.load(file.read_bytes(), _TextLoader)
    except OSError as error:
        raise InputError(f"{path}: cannot read the settings: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise InputError(f"{file}: {line}not valid YAML: {error.problem}") from None
    except yaml.YAMLError:
        raise InputError(f"{file}: not a YAML file in UTF-8") from None
    if not isinstance(given, dict):
        raise InputError(f"{file}: expected settings such as `logs:` and `features:`; `installcast init` proposes some")
    settings = _validate(given, file)
    for recipe in settings.recipes:
        with_recipe(settings, recipe)
    return settings


def with_recipe(settings: Settings, recipe: str) -> Settings:
    """The settings as a named recipe changes them."""
    if recipe == DEFAULT_RECIPE:
        return settings
    if recipe not in settings.recipes:
        raise settings.error("recipes", f"no recipe {recipe!r}; {suggest(recipe, [DEFAULT_RECIPE, *settings.recipes])}")
    return overridden(settings, settings.recipes[recipe].model_dump(exclude={"share"}), f"recipes.{recipe}.")


def overridden(settings: Settings, changes: dict[str, Any], key_prefix: str = "") -> Settings:
    """Apply changes key by key; a list is replaced whole."""
    return _validate(_merge(settings.model_dump(exclude_unset=True), changes), settings.file, key_prefix)


def _merge(base: Any, changes: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {key: _merge(base.get(key), value) for key, value in changes.items()}


def _validate(given: dict[str, Any], file: Path, key_prefix: str = "") -> Settings:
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
    cause = f"{fault['msg'][0].lower()}{fault['msg'][1:]}, not {str(fault['input'])[:60]!r}"
    if fault["type"] == "list_type":
        cause += "; write a list as [a, b]"
    return ".".join(keys), cause
