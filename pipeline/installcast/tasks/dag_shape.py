"""The settings that give the DAGs their tasks. They are read when the DAGs are deployed, not when they are parsed."""

from collections.abc import Mapping

from installcast.config import Settings, with_recipe
from installcast.features import feature_names
from installcast.lake import Project
from installcast.schema.errors import InputError
from installcast.schema.roles import DEFAULT_RECIPE


def graph_shape(settings: Settings) -> dict[str, list[str]]:
    recipes = [with_recipe(settings, recipe) for recipe in (DEFAULT_RECIPE, *settings.recipes)]
    return {
        "sources": list(settings.sources),
        "features": list(dict.fromkeys(name for recipe in recipes for name in feature_names(recipe))),
        "methods": list(dict.fromkeys(settings.crosses.methods)),
    }


def require_shape(project: Project, deployed: Mapping[str, list[str]]) -> None:
    """Refuse DAGs from older settings, which would train without a new log or feature and say nothing."""
    for part, names in graph_shape(project.settings).items():
        if changed := sorted(set(names) ^ set(deployed[part])):
            raise InputError(
                f"{project.settings.file}: the {part} have changed ({', '.join(changed)}) since the DAGs were copied;"
                " run `installcast deploy` again"
            )
