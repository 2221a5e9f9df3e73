"""All findings together."""

from dataclasses import replace
from datetime import date

from installcast.lake import CachingLake, Project
from installcast.status.days import day_findings
from installcast.status.failures import failure_findings
from installcast.status.finding import Finding
from installcast.status.serving import serving_findings


def findings(project: Project, day: date | None = None) -> list[Finding]:
    """Errors first. With `day`, later days are left out."""
    project = replace(project, lake=CachingLake(project.lake))
    found = [*failure_findings(project), *day_findings(project, day), *serving_findings(project, day)]
    return [each.with_config(project) for each in sorted(found, key=lambda each: each.level != "error")]
