"""Discovery in the lake: each method's proposals for a day, and the pool that vetting makes of them."""

import logging
from collections.abc import Iterator, Mapping
from datetime import date
from functools import partial
from typing import Any

from installcast.config.crosses import Method
from installcast.crosses.discovery import Search
from installcast.crosses.pool import POOL_KIND, Pool, field_names, sorted_crosses
from installcast.crosses.search_data import Proposals
from installcast.datasets import ensure_examples, load_examples, model_inputs, trainable_verticals
from installcast.lake import Manifest, Output, Project, Step
from installcast.schema.days import day_key
from installcast.schema.hashing import fingerprint
from installcast.schema.roles import Task

logger = logging.getLogger(__name__)


def proposals_step(project: Project, method: Method, day: date) -> Step:
    """Builds the day's examples, and the trees' proposals where the network is to read them."""
    examples, settings = ensure_examples(project, day), project.settings.crosses
    reads_gbdt = method == "mlp" and settings.mlp_reads_gbdt and "gbdt" in settings.methods
    given = project.lake.ensure(proposals_step(project, "gbdt", day)) if reads_gbdt else None
    return Step(
        kind=f"proposals/{method}",
        key=day_key(day),
        build=partial(_build_proposals, project, method, examples, given),
        inputs=[*examples.values(), *([given] if given else [])],
        settings=_settings_read(project),
    )


def pool_step(project: Project, day: date) -> Step:
    """Builds whichever proposals are missing or stale."""
    examples, methods = ensure_examples(project, day), project.settings.crosses.methods
    proposals = {method: project.lake.ensure(proposals_step(project, method, day)) for method in methods}
    return Step(
        kind=POOL_KIND,
        key=day_key(day),
        build=partial(_build_pool, project, day, examples, proposals),
        inputs=[*examples.values(), *proposals.values()],
        settings=_settings_read(project) | {"methods": methods},
    )


def _settings_read(project: Project) -> dict[str, Any]:
    field_names(project)  # a misspelt pin or ban is refused before any work
    settings, inputs = project.settings, model_inputs(project)
    return {
        "fields": [field.model_dump() for field in inputs.fields],
        "own_crosses": inputs.crosses,
        **settings.crosses.model_dump(exclude={"methods", "mlp_reads_gbdt"}),
        **settings.training.model_dump(include={"min_count", "min_examples", "min_positives", "bins", "split_seed"}),
    }


def _searches(project: Project, examples: Mapping[Task, Manifest], doing: str) -> Iterator[Search]:
    settings, inputs = project.settings, model_inputs(project)
    learnt_fields = {field.name for field in inputs.fields} - {*settings.features.sides, "vertical"}
    for task, manifest in examples.items():
        if verticals := trainable_verticals(project, manifest):
            logger.info("%s for %s", doing, task.upper())
            yield Search.prepare(
                task,
                load_examples(project, manifest),
                inputs,
                verticals,
                settings.training,
                settings.crosses,
                learnt_fields,
            )


def _stored_proposals(manifest: Manifest, task: Task) -> Proposals:
    return {vertical: sorted_crosses(pairs) for vertical, pairs in manifest.facts.get(task, {}).items()}


def _build_proposals(
    project: Project, method: Method, examples: Mapping[Task, Manifest], given: Manifest | None, output: Output
) -> None:
    for search in _searches(project, examples, f"proposing crosses by {method}"):
        informed = search.with_vetted(_stored_proposals(given, search.task)) if given else search
        output.facts[search.task] = informed.propose(method)
    output.digest = fingerprint(output.facts)


def _build_pool(
    project: Project, day: date, examples: Mapping[Task, Manifest], proposals: Mapping[Method, Manifest], output: Output
) -> None:
    searched, entries = {}, []
    for search in _searches(project, examples if proposals else {}, "vetting crosses"):
        searched[search.task] = tuple(search.by_vertical)
        entries += search.entries({name: _stored_proposals(each, search.task) for name, each in proposals.items()})
    output.digest = fingerprint([searched, [(entry.vertical, entry.task, entry.fields) for entry in entries]])
    version = f"{day_key(day)}-{output.digest[:8]}"
    output.facts = Pool(version=version, day=day, searched=searched, entries=tuple(entries)).model_dump(mode="json")
