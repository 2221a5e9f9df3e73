"""Runs one task by name: `python -m installcast.tasks.call CONFIG NAME`, with JSON in and out.

This is all that Airflow knows of the package, so tasks can have a virtualenv, and a process, of their own.
Standard input holds the task's arguments. Standard output holds `{"result": ...}`, or `{"error": ...}` when trying
again cannot help. Anything else is a crash, with its traceback on standard error, where the log goes too.
"""

import json
import logging
import os
import pkgutil
import sys
from contextlib import nullcontext
from typing import Any

from installcast.lake import Project
from installcast.schema.days import parse_day
from installcast.schema.errors import InputError, InstallcastError, NotReadyError, suggest
from installcast.schema.processes import tune_interpreter
from installcast.schema.roles import DEFAULT_RECIPE
from installcast.status.failures import failure_recorded, forget_failures

# Named, not imported, so that a task pays only for its own libraries.
TASKS = {
    "find_logs": "installcast.tasks.arrival:find_logs",
    "take_in": "installcast.tasks.arrival:take_in",
    "review": "installcast.tasks.check:review",
    "recheck": "installcast.tasks.check:recheck",
    "override": "installcast.tasks.override:override",
    "approval_question": "installcast.tasks.release:approval_question",
    "attribute": "installcast.tasks.attribute:attribute",
    "synthesize": "installcast.tasks.synthesize:synthesize",
    "monitor": "installcast.tasks.monitor:monitor",
    "propose": "installcast.tasks.discover:propose",
    "vet": "installcast.tasks.discover:vet",
    "plan": "installcast.tasks.plan:plan",
    "train": "installcast.tasks.train:train",
    "gate": "installcast.tasks.gate:gate",
    "promote": "installcast.tasks.promote:promote",
    "mirror": "installcast.release.mlflow_mirror:mirror",
    "release": "installcast.tasks.release:release",
    "update": "installcast.tasks.update:update",
    "analyse": "installcast.tasks.analyse:analyse",
}
# A refusal of these is no fault of the pipeline.
_PEOPLES_ACTIONS = ("release", "override", "approval_question")
# A new round of training follows a sound reading, and its jobs may be other than those that failed.
_SUPERSEDES = {"plan": ("run", "train", "gate", "promote"), "review": ("recheck",)}


def answer(config: str, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """Run the task. Of its arguments, `recipe` chooses the settings, and `day` is given as text."""
    try:
        if name not in TASKS:
            raise InputError(f"no task {name!r}; {suggest(name, TASKS)}")
        given = dict(arguments)
        project = Project.open(config).with_recipe(given.pop("recipe", DEFAULT_RECIPE))
        if given.get("day") is not None:
            given["day"] = parse_day(given["day"])
        with nullcontext() if name in _PEOPLES_ACTIONS else failure_recorded(project, name, *_subject(name, arguments)):
            result = pkgutil.resolve_name(TASKS[name])(project, **given)
        for superseded in _SUPERSEDES.get(name, ()):
            forget_failures(project, superseded)
        return {"result": result}
    except InstallcastError as error:
        return {"error": str(error), "not_ready": isinstance(error, NotReadyError)}


def _subject(name: str, arguments: dict[str, Any]) -> list[str]:
    """What the task works on. Any day's run makes up for another's, except in reading a day's files."""
    keys = ("source", "day") if name == "take_in" else ("feature", "method", "recipe", "vertical")
    return [arguments[key] for key in keys if arguments.get(key)]


def main(config: str, name: str) -> None:
    tune_interpreter()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("installcast").setLevel(logging.INFO)
    with os.fdopen(os.dup(sys.stdout.fileno()), "w") as reply:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # what a library prints joins the log
        json.dump(answer(config, name, json.load(sys.stdin)), reply, default=str)


if __name__ == "__main__":
    main(*sys.argv[1:])
