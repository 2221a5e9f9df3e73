"""The step that fits and gates the corrections of one hour, for all champions."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from functools import partial

import numpy as np

from installcast.attribution import arrivals, lookup_inputs, table_lookups
from installcast.datasets import EXAMPLES
from installcast.hourly import gates
from installcast.hourly.corrections import fit_corrections
from installcast.hourly.rows import Rows, Sources, count_orphans, define_arrivals, read_rows
from installcast.lake import ADMITTED, Manifest, Output, Project, Runtime, Step
from installcast.model import Bundle, Field, Lookup, Model, save_bundle
from installcast.registry import Release
from installcast.registry.updates import UPDATES, Group, GroupResult, Update, UpdateParams
from installcast.schema.days import hour_key, shift, start_of
from installcast.schema.errors import NotReadyError, suggest
from installcast.schema.roles import STREAMS, Task

# Under a champion that is held for days, older hours say little of the next one and would cost more each day.
_LONGEST_WINDOW = timedelta(hours=48)
_LONGEST_SILENCE = timedelta(hours=6)
# Files that are merely late make the newest two or three hours look faulty.
_FAULTY_HOURS_TO_ALERT = 4

Models = Mapping[str, Mapping[Task, Model]]  # the champions', by vertical


def champion_groups(project: Project, champions: Mapping[str, Release], models: Models, hour: datetime) -> list[Group]:
    """The champions' models that have rows to learn from before `hour`."""
    alike: dict[tuple[Task, date, tuple[Lookup, ...]], list[str]] = defaultdict(list)
    for vertical, release in champions.items():
        for task in models[vertical].keys() & project.settings.rate_tasks:
            alike[task, release.origins[task].day, models[vertical][task].lookups].append(vertical)
    groups = []
    for (task, day, lookups), verticals in sorted(alike.items(), key=lambda each: (each[0][0], each[1])):
        examples = _examples(project, task, day)
        # A champion may have learnt from a part of its last day.
        learnt_until = datetime.fromtimestamp(EXAMPLES.result(examples).now + 1, UTC).replace(tzinfo=None)
        since = max(min(learnt_until, start_of(shift(day, 1))), start_of(day), hour - _LONGEST_WINDOW)
        group = Group(
            task=task,
            verticals=tuple(verticals),
            since=since,
            fields=_fields(project, [models[vertical][task] for vertical in verticals]),
            lookups=lookups,
            matchable=EXAMPLES.params(examples).matchable,
            lag_column=EXAMPLES.params(examples).lag_column,
        )
        groups += [group] * (since < hour)
    return groups


def update_step(
    project: Project, champions: Mapping[str, Release], models: Models, groups: Sequence[Group], hour: datetime
) -> Step:
    """`project` must hold the groups' days, admitted and attributed."""
    settings, limits, vertical = (
        project.settings,
        project.settings.release.gates,
        project.settings.role_column("vertical"),
    )
    params = UpdateParams(
        hour=hour,
        champions={name: release.bundle for name, release in champions.items()},
        groups=tuple(groups),
        vertical=vertical,
        lookups=tuple(table_lookups(project, filter(None, [vertical, *(group.lag_column for group in groups)]))),
        max_negatives=settings.training.max_negatives,
        confidence=limits.confidence,
        min_positives=limits.min_positives,
        max_bias=limits.max_slice_bias,
    )
    sources, inputs = [], []
    for group in groups:
        (examples, outcomes), days = STREAMS[group.task], (group.since.date(), hour.date())
        own = Sources(
            examples=arrivals(project, examples, *days),
            outcomes=arrivals(project, outcomes, *days),
            reported=project.lake.between(ADMITTED.path(outcomes), *days) if outcomes in settings.logs.named else None,
            maturity=EXAMPLES.result(
                _examples(project, group.task, champions[group.verticals[0]].origins[group.task].day)
            ),
        )
        tables = lookup_inputs(project.lake, (*group.lookups, *params.lookups), shift(days[0], -1), days[1])
        sources.append(own)
        inputs += [*own.examples, *own.outcomes, *(own.reported or ()), *tables]
    scope = max(release.day for release in champions.values()).isoformat()  # so that a ranker lists few updates
    return UPDATES.step(project, [scope], hour_key(hour), params, inputs, partial(_build, sources, models))


def _examples(project: Project, task: Task, day: date) -> Manifest:
    examples = project.lake.as_of(EXAMPLES.path(project.recipe, task), day)
    if examples is None:
        raise NotReadyError(f"the {task.upper()} examples of {day} are not stored; run `installcast run` first")
    return examples


def _fields(project: Project, models: Sequence[Model]) -> tuple[Field, ...]:
    shared = (field for field in models[0].fields if all(field in model.fields for model in models))
    shared = (field for field in shared if not (field.corrects or field.served_at))
    plain = {field.name: field for field in shared if not (field.numeric or field.is_list or field.is_learnt)}
    named = project.settings.hourly.fields
    for name in named:
        if name not in plain:
            cause = f"{name!r} is not a field of the champions with one text value a row; {suggest(name, plain)}"
            raise project.error("hourly.fields", cause)
    chosen = tuple(
        each for each in plain.values() if (each.name in named if named else each.side in ("demand", "supply"))
    )
    if not chosen:
        raise project.error("hourly.fields", "name the fields to correct, since none is of the demand or supply side")
    return chosen


def _build(
    sources: Sequence[Sources], models: Models, runtime: Runtime, params: UpdateParams, output: Output
) -> Update:
    results, accepted = [], {}
    with runtime.engine() as engine:
        recent = {"since": params.hour - _LONGEST_SILENCE, "hour": params.hour}
        define_arrivals(runtime, engine, "recent", [each for own in sources for each in own.examples], **recent)
        if not engine.rows("SELECT 1 AS found FROM recent LIMIT 1"):
            raise NotReadyError(f"no rows arrived from {hour_key(recent['since'])} to {hour_key(params.hour)}")
        for group, own in zip(params.groups, sources, strict=True):
            rows, faults = read_rows(runtime, engine, params, group, own, models), {}
            if group.task == "ctr":
                orphans = count_orphans(runtime, engine, own, since=group.since, hour=params.hour)
                faults = gates.half_delivered_hours(orphans, params)
            champions = [models[vertical][group.task] for vertical in group.verticals]
            result, corrections = fit_and_gate(params, group, rows, faults, champions)
            results.append(result)
            if corrections:
                accepted[group] = corrections

    bundles, folders = {}, dict[tuple[Group, ...], str]()
    for vertical, champion in params.champions.items():
        if groups := tuple(group for group in accepted if vertical in group.verticals):
            if groups not in folders:
                bundle = Bundle(vertical, None, {group.task: accepted[group] for group in groups})
                folders[groups] = save_bundle(bundle, output, f"corrections-{len(folders)}")
            bundles[champion] = folders[groups]
    return Update(bundles=bundles, results=tuple(results))


def fit_and_gate(
    params: UpdateParams, group: Group, rows: Rows, faults: gates.Faults, champions: Sequence[Model]
) -> tuple[GroupResult, Model | None]:
    fit, outcomes = partial(fit_corrections, fields=group.fields, champions=champions), STREAMS[group.task][1]
    hours, waiting = np.unique(rows.hours).tolist(), np.setdiff1d(rows.hours, rows.hours[rows.weights > 0]).tolist()
    rows = rows.take((rows.weights > 0) & ~np.isin(rows.hours, list(faults)))
    silent = list(gates.silent_values(rows, group.fields, champions, outcomes)) if rows.positives else []
    if silent:
        rows = rows.take(~np.any([of_values for of_values, _ in silent], axis=0))
    if len(rows):
        faults = faults | gates.biased_hours(rows, fit(rows), params, outcomes)
        rows = rows.take(~np.isin(rows.hours, list(faults)))
    missing = dict.fromkeys(waiting, f"the {outcomes} have not arrived") | faults
    left_out = (*gates.describe(missing), *(reason for _, reason in silent))
    # Providers of installs are hours behind as a rule.
    faulty, due = (missing, hours) if group.task == "ctr" else (faults, sorted(set(hours) - set(waiting)))
    newest = due[-_FAULTY_HOURS_TO_ALERT:]
    broken = len(newest) == _FAULTY_HOURS_TO_ALERT and all(hour in faulty for hour in newest)
    result = partial(
        GroupResult,
        task=group.task,
        verticals=group.verticals,
        rows=len(rows),
        positives=rows.positives,
        left_out=left_out,
        alert=f"the newest hours are left out: {faulty[newest[-1]]}" if broken else None,
    )
    if rows.positives < params.min_positives:
        reason = f"only {rows.positives} {outcomes} can be learnt from, and {params.min_positives} are needed"
        return result(outcome="insufficient", reason=reason), None
    loss = gates.held_out_loss(rows, fit, params)
    if loss is None:
        return result(outcome="insufficient", reason="one hour leaves none to test on"), None
    bounds = f"{loss.low:.4f} to {loss.high:.4f}"
    reason = f"on the newest hours, the log loss is {loss.estimate:.4f} of the champion's ({bounds})"
    if loss.low > 1:
        return result(outcome="failed", reason=reason, alert=f"the update is refused: {reason}"), None
    return result(outcome="passed", reason=reason), fit(rows)
