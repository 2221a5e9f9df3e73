"""Printing the funnel of conversions, for `run`, `check` and `quality`."""

from typing import TYPE_CHECKING

import typer

from installcast.cli.common import print_table

if TYPE_CHECKING:
    from installcast.quality import Funnel

_SEGMENTS_SHOWN = 6


def print_funnel(funnel: "Funnel", days: str) -> None:
    rows = [(label, count, f"{count / max(funnel.total, 1):.1%}") for label, count in funnel.lines]
    print_table(f"Conversions of {days}", ("status", "conversions", "share"), rows)
    segments = [
        (
            each.name,
            each.clicks,
            each.without_id,
            each.credited,
            round(each.expected),
            each.unmatched,
            f"lacks about {each.missing:,.0f}" if each.missing else "",
        )
        for each in funnel.segments[:_SEGMENTS_SHOWN]
    ]
    if segments:
        headings = ("segment", "clicks", "with no id", "credited", "at the others' rate", "unmatched", "")
        print_table("The newest day's conversions by segment, on two days' clicks", headings, segments)
    for hint in funnel.hints:
        typer.echo(f"Of the conversions that were not credited, {hint}.")
    if funnel.clicks_without_id:
        typer.echo(
            f"{funnel.clicks_without_id:,} of {funnel.clicks:,} clicks have no id that a conversion could name,"
            " and are left out of CVR training."
        )
