"""Pages of HTML made from stored results. Each is one file, with no script and nothing to fetch."""

from installcast.reports.pages import Page, render_page

__all__ = ["Page", "render_page"]
