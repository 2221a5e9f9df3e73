"""Renders pages for the Airflow plugin: `python -m installcast.reports CONFIG`, with a line of JSON in and out.

The process stays until its input ends, so that only the first page pays for the imports.
"""

import json
import os
import sys
from dataclasses import asdict

from installcast.lake import Project
from installcast.reports.pages import Page, error_page, render_page
from installcast.schema.errors import InstallcastError


def answer(config: str, route: str, standalone: bool) -> Page:
    try:
        return render_page(Project.open(config), route, standalone=standalone)
    except (InstallcastError, OSError) as error:
        return error_page(route, 500, "This report cannot be made", str(error))


def main(config: str) -> None:
    with os.fdopen(os.dup(sys.stdout.fileno()), "w") as replies:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # what a library prints joins the API server's log
        for request in sys.stdin:
            replies.write(json.dumps(asdict(answer(config, **json.loads(request)))) + "\n")
            replies.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
