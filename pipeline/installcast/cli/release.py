"""`models`, `promote`, `reject`, `rollback`, `resume` and `backtest`."""

import getpass
from datetime import date
from typing import TYPE_CHECKING, Annotated, Any

import typer

from installcast.cli.common import AsJson, Config, day_option, open_project, print_json, print_table
from installcast.cli.hourly import print_updates
from installcast.cli.quality import Actor, Reason
from installcast.schema.days import day_key
from installcast.schema.errors import InputError
from installcast.schema.roles import DEFAULT_RECIPE, GLOBAL

if TYPE_CHECKING:
    from installcast.lake import Project
    from installcast.release import ModelRecord

Vertical = Annotated[str, typer.Option(help="The vertical.")]
OneVertical = Annotated[str | None, typer.Option(help="Only this vertical.", show_default=False)]
_VERSION_HELP = "As `installcast models` lists it."


def models(
    config: Config,
    version: Annotated[str | None, typer.Argument(help="Show this model's gate results.", show_default=False)] = None,
    vertical: OneVertical = None,
    limit: Annotated[int, typer.Option(min=1, help="How many of the newest models and changes to list.")] = 20,
    as_json: AsJson = False,
) -> None:
    """List what serves, the newest models, and who changed what and why."""
    project = open_project(config)
    from installcast.release.manual import named_record
    from installcast.release.overview import overview

    if version and as_json:
        print_json(named_record(project, version).model_dump(mode="json"))
    elif version:
        _print_record(named_record(project, version))
    elif as_json:
        print_json(overview(project, vertical, limit))
    else:
        _print_overview(overview(project, vertical, limit))


def promote(
    config: Config,
    version: Annotated[str, typer.Argument(help=_VERSION_HELP, show_default=False)],
    reason: Reason,
    force: Annotated[bool, typer.Option("--force", help="Even if the gates did not accept it.")] = False,
    actor: Actor = None,
    as_json: AsJson = False,
) -> None:
    """Make a version its vertical's champion. This also approves a candidate that awaits approval."""
    project = open_project(config)
    from installcast.release.manual import named_record

    vertical = named_record(project, version).vertical
    _change(project, as_json, actor, action="promote", vertical=vertical, version=version, reason=reason, force=force)


def reject(
    config: Config,
    version: Annotated[str, typer.Argument(help=_VERSION_HELP, show_default=False)],
    reason: Reason,
    actor: Actor = None,
    as_json: AsJson = False,
) -> None:
    """Turn down a candidate that awaits approval, or a challenger. It is not asked about again."""
    project = open_project(config)
    from installcast.release.manual import named_record

    vertical = named_record(project, version).vertical
    _change(project, as_json, actor, action="reject", vertical=vertical, version=version, reason=reason)


def rollback(
    config: Config,
    reason: Reason,
    vertical: Vertical = GLOBAL,
    version: Annotated[str | None, typer.Option("--to", help="An earlier champion; by default the last.")] = None,
    actor: Actor = None,
    as_json: AsJson = False,
) -> None:
    """Take an hourly update out, or else return to an earlier champion, and hold until `installcast resume`."""
    _change(open_project(config), as_json, actor, action="rollback", vertical=vertical, version=version, reason=reason)


def resume(
    config: Config, reason: Reason, vertical: Vertical = GLOBAL, actor: Actor = None, as_json: AsJson = False
) -> None:
    """End the hold after a rollback, so that new candidates are promoted again."""
    _change(open_project(config), as_json, actor, action="resume", vertical=vertical, reason=reason)


def backtest(
    config: Config,
    first: Annotated[date, day_option("--from", "The first day to train through.")],
    last: Annotated[date | None, day_option("--to", "The last; by default the first.")] = None,
    vertical: OneVertical = None,
    recipe: Annotated[str, typer.Option(help="A recipe's name.")] = DEFAULT_RECIPE,
    as_json: AsJson = False,
) -> None:
    """Train through each day of a range and score the next. Nothing is promoted."""
    project = open_project(config)
    chosen = project.with_recipe(recipe)
    if last and last < first:
        raise InputError(f"--to {last} is before --from {first}")
    from installcast.tasks.backtest import backtest
    from installcast.tasks.run import prepare, read_files

    read_files(project)
    prepare(project)
    results = backtest(chosen, first, last or first, vertical)
    if as_json:
        print_json({"recipe": recipe, "results": results})
        return
    rows = [
        (
            *(result["day"], result["vertical"], result["task"].upper()),
            *(result[name] for name in ("rows", "positives", "auc", "log_loss", "constant_log_loss")),
            (result["production"] or {}).get("log_loss"),
            result["bias"],
            "corrected for lag" if result["corrected"] else "mature",
        )
        for result in results
    ]
    metrics = ("rows", "positives", "AUC", "log loss", "constant", "production", "bias")
    print_table("Each day, scored by a model of the day before", ("day", "vertical", "task", *metrics, "labels"), rows)


def _change(project: "Project", as_json: bool, actor: str | None, **request: Any) -> None:
    from installcast.tasks.release import release

    done = release(project, actor=actor or getpass.getuser(), **request)
    if as_json:
        print_json(done)
        return
    typer.echo(done["summary"])


def _print_overview(found: dict[str, list[dict[str, Any]]]) -> None:
    if not found["models"] and not found["serving"]:
        typer.echo("There is no model yet; `installcast run` trains one.")
    serving = [
        (
            *(each["vertical"], each["bucket"], each["version"]),
            f"{each['share']:.1%}" if each["share"] or each["bucket"] == "control" else "shadow",
            ", ".join(flag for flag in ("provisional", "held") if each[flag]),
        )
        for each in found["serving"]
    ]
    listed = [
        (
            *(each[key] for key in ("version", "recipe", "outcome", "state")),
            "; ".join(dict.fromkeys(filter(None, (each["state_reason"], each["reason"])))),
        )
        for each in found["models"]
    ]
    keys = ("number", "time", "action", "vertical", "version", "actor", "reason")
    for title, headings, rows in (
        ("Serving", ("vertical", "bucket", "version", "users", ""), serving),
        ("Models", ("version", "recipe", "gates", "state", "why"), listed),
        ("History", keys, [[entry[key] for key in keys] for entry in found["history"]]),
    ):
        if rows:
            print_table(title, headings, rows)
    print_updates(found["updates"])


def _print_record(record: "ModelRecord") -> None:
    typer.echo(f"{record.version}: {record.vertical}, recipe {record.recipe}, trained through {day_key(record.day)}")
    typer.echo(f"{record.outcome}: {record.reason}")
    if record.compared_with and not record.target_changes:
        typer.echo(f"Compared with {record.compared_with.version}")
    rows = [
        (
            *((result.task or "").upper(), result.gate),
            result.outcome + ("" if result.blocking else " (advisory)"),
            *(result.value, result.limit, result.reason),
        )
        for result in record.gate_results
    ]
    print_table("Gates", ("task", "gate", "outcome", "value", "limit", "finding"), rows)
    users = [
        (task.upper(), kind, f"{of.share:.1%}", of.rows, of.auc, of.log_loss, of.constant_log_loss, of.bias)
        for task, trained in record.candidate.tasks.items()
        for kind, of in trained.users.items()
        if of.rows
    ]
    if users:
        print_table("Gate rows", ("task", "users", "share", "rows", "AUC", "log loss", "constant", "bias"), users)
    for task, trained in record.candidate.tasks.items():
        factors = f", factors of rank {trained.rank}" if trained.rank else ""
        origin = record.release.origins.get(task)
        if record.accepted and not record.accepts(task):
            kept = f"the release keeps that of {origin.version}" if origin else "the release has none"
            typer.echo(f"The {task.upper()} model below was not accepted, and {kept}.")
        typer.echo(f"{task.upper()} has {trained.weights:,} weights, {len(trained.crosses)} crosses{factors}")
        for choice in trained.choices:
            typer.echo(f"  {choice.part} {choice.summary}")
