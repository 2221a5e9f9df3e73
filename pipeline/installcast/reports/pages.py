"""From a route, such as `quality/2026-03-07`, to a page."""

import pkgutil
from dataclasses import dataclass
from datetime import UTC, datetime
from html import escape
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from installcast.lake import Project
from installcast.reports.formats import FILTERS
from installcast.reports.view import NoSuchPageError, View
from installcast.status.finding import with_config

# By the route's first part and whether a second follows. Named, not imported: a page pays for its own libraries.
_VIEWS = {
    ("", False): "overview:overview",
    ("overview", False): "overview:overview",
    ("overview", True): "overview:overview",
    ("quality", False): "quality:quality",
    ("quality", True): "quality:quality",
    ("models", False): "models:models",
    ("model", True): "models:model",
    ("crosses", False): "crosses:crosses",
    ("experiments", False): "experiments:experiments",
    ("override", True): "override:override",
}
_PAGES = "overview, overview/DAY, quality, quality/DAY, models, model/VERSION, crosses and experiments"

_templates = Environment(
    loader=PackageLoader("installcast.reports"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= FILTERS


@dataclass(frozen=True)
class Page:
    html: str
    file_name: str
    status: int = 200
    error: str | None = None


def render_page(project: Project, route: str = "", *, standalone: bool = False) -> Page:
    """A `standalone` page has no links to other pages. A route is only ever compared with what is stored."""
    section, _, key = route.rstrip("/").partition("/")
    try:
        if (section, bool(key)) not in _VIEWS:
            raise NoSuchPageError(f"there is no page {route[:100]!r}; the pages are {_PAGES}")
        make_view = pkgutil.resolve_name(f"installcast.reports.{_VIEWS[section, bool(key)]}")
        view: View = make_view(project, key) if key else make_view(project)
    except NoSuchPageError as error:
        return error_page(route, 404, "Nothing here", str(error))
    name = "-".join(filter(None, ["installcast", view.template, view.key]))
    html = _fill(view.template, route, standalone, {"prefix": project.settings.airflow.prefix, **view.content})
    return Page(with_config(html, project, escape), f"{name}.html")


def error_page(route: str, status: int, heading: str, message: str) -> Page:
    return Page(_fill("error", route, False, {"heading": heading, "message": message}), "", status, message)


def _fill(template: str, route: str, standalone: bool, content: dict[str, Any]) -> str:
    root = "../" * route.count("/") or "./"  # relative, since Airflow may be served under any path
    page = {"page": template, "root": root, "standalone": standalone, "time": datetime.now(UTC)}
    return _templates.get_template(f"{template}.html").render(content | page)
