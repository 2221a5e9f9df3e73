"""Discovery in the lake: each method's proposals for a day, and the pool that vetting makes of them."""

import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from functools import partial

from installcast.config.crosses import Crosses, Method
from installcast.config.modelling import Training
from installcast.crosses.discovery import Search
from installcast.crosses.pool import (
    POOLS,
    PROPOSALS,
    Entry,
    Pool,
    PoolParams,
    SearchParams,
    StoredProposals,
    crossable_fields,
    sorted_crosses,
)
from installcast.crosses.search_data import SEARCHES_AT_ONCE, Proposals
from installcast.datasets import ModelInputs, load_examples, model_inputs, trainable_verticals
from installcast.lake import Manifest, Output, Project, Runtime, Step
from installcast.schema.days import day_key
from installcast.schema.hashing import fingerprint
from installcast.schema.roles import Task

_TRAINING = SearchParams.model_fields.keys() & Training.model_fields.keys()
_CROSSES = SearchParams.model_fields.keys() & Crosses.model_fields.keys()

# The methods and vetting search the same coded rows from the same baseline, so one process prepares those once.
_prepared: dict[str, list[Search]] = {}
_PREPARING = threading.Lock()


def proposals_step(
    project: Project, method: Method, day: date, examples: Mapping[Task, Manifest], given: Manifest | None = None
) -> Step:
    """`given` holds another method's proposals, from which this one starts."""
    build = partial(_build_proposals, method, examples, given)
    return PROPOSALS.step(project, [method], day, _params(project), [*examples.values(), given], build)


def pool_step(
    project: Project, day: date, examples: Mapping[Task, Manifest], proposals: Mapping[Method, Manifest]
) -> Step:
    params, build = (
        PoolParams(**dict(_params(project)), methods=list(proposals)),
        partial(_build_pool, day, examples, proposals),
    )
    return POOLS.step(project, [], day, params, [*examples.values(), *proposals.values()], build)


def _params(project: Project) -> SearchParams:
    crossable_fields(project)  # a misspelt pin or ban is refused before any work
    settings, inputs = project.settings, model_inputs(project)
    chosen = settings.crosses.model_dump(include=_CROSSES) | settings.training.model_dump(include=_TRAINING)
    if settings.training.method == "joint":  # the search fits plain weights, which values seen once would overfit
        chosen["min_count"] = max(chosen["min_count"], 2)
    return SearchParams(fields=inputs.crossable, own_crosses=inputs.crosses, **chosen)


def _searches(runtime: Runtime, params: SearchParams, examples: Mapping[Task, Manifest]) -> list[Search]:
    read = [str(runtime.lake.storage.folder), [each.digest for each in examples.values()]]
    key = fingerprint([read, params.model_dump(include=set(SearchParams.model_fields))])
    training, crosses = Training(**params.model_dump(include=_TRAINING)), Crosses(**params.model_dump(include=_CROSSES))
    inputs = ModelInputs(params.fields, (), params.own_crosses)
    learnt_fields = {field.name for field in params.fields if field.is_learnt}
    with _PREPARING:
        searches = _prepared.pop(key, [])
        _prepared.clear()
        for task, manifest in () if searches else examples.items():
            if verticals := trainable_verticals(manifest, training):
                rows = load_examples(runtime.lake, manifest, split=training.wanted_split)
                searches.append(Search.prepare(task, rows, inputs, verticals, training, crosses, learnt_fields))
        _prepared[key] = searches
    return searches


def _stored_proposals(manifest: Manifest, task: Task) -> Proposals:
    stored = PROPOSALS.result(manifest).root.get(task, {})
    return {vertical: sorted_crosses(pairs) for vertical, pairs in stored.items()}


def _build_proposals(
    method: Method,
    examples: Mapping[Task, Manifest],
    given: Manifest | None,
    runtime: Runtime,
    params: SearchParams,
    output: Output,
) -> StoredProposals:
    proposals = {}
    for search in _searches(runtime, params, examples):
        informed = search.with_vetted(_stored_proposals(given, search.task)) if given else search
        proposals[search.task] = informed.propose(method)
    output.digest = fingerprint(proposals)
    return StoredProposals.model_validate(proposals)


def _build_pool(
    day: date,
    examples: Mapping[Task, Manifest],
    proposals: Mapping[Method, Manifest],
    runtime: Runtime,
    params: PoolParams,
    output: Output,
) -> Pool:
    def vet(search: Search) -> list[Entry]:
        return search.entries({name: _stored_proposals(each, search.task) for name, each in proposals.items()})

    searches = _searches(runtime, params, examples if proposals else {})
    searched = {search.task: tuple(search.by_vertical) for search in searches}
    _prepared.clear()
    with ThreadPoolExecutor(SEARCHES_AT_ONCE) as pool:
        entries = [entry for found in pool.map(vet, searches) for entry in found]
    output.digest = fingerprint([searched, [(entry.vertical, entry.task, entry.fields) for entry in entries]])
    return Pool(version=f"{day_key(day)}-{output.digest[:8]}", day=day, searched=searched, entries=tuple(entries))
