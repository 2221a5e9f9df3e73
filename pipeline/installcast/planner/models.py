"""The steps that follow from the snapshots: examples, crosses, candidates, refits and gates.

A batch holds one step, since a step holds a window of examples in memory. Only proposals, which share one, go together.
"""

from collections.abc import Generator, Iterable, Mapping
from datetime import date
from functools import partial

from installcast.config.crosses import Method
from installcast.crosses import pool_as_of, pool_crosses
from installcast.crosses.steps import pool_step, proposals_step
from installcast.datasets import examples_step, trainable_verticals, training_day
from installcast.lake import ADMITTED, Manifest, Project, Step
from installcast.model import is_intact
from installcast.model.candidate import CANDIDATES
from installcast.planner.daily import recipes
from installcast.planner.execution import Batches, stored
from installcast.release.alerts import left_out_days
from installcast.release.backtest import backtest_step, labelled_on
from installcast.release.gates_step import champion_splits, gates_step
from installcast.release.monitoring import days_to_monitor, monitoring_step
from installcast.release.records import GATES, model_record, version_of
from installcast.schema.days import shift
from installcast.schema.errors import NotReadyError
from installcast.schema.roles import GLOBAL, Task
from installcast.training import candidate_step
from installcast.training.refit import global_candidate_of, refit_step
from installcast.training.resplit import resplit_step

Examples = Mapping[Task, Manifest]


def ready_day(project: Project, day: date | None = None) -> date:
    """The day to train as of: the newest that passed its checks, no later than `day`."""
    settings = project.settings
    for table in settings.tables.named:
        if project.lake.newest_holding(ADMITTED.path(table), "events") is None:
            raise NotReadyError(f"the {table} table has not been read, or is blocked by its checks")
    found = training_day(project, day)
    if found is None:
        raise NotReadyError(f"no day of {settings.main_name} has passed its checks{f' up to {day}' if day else ''}")
    return found


def trained_verticals(project: Project, examples: Examples) -> list[str]:
    """Those with enough examples for any task, `global` first."""
    limits = project.settings.training
    return list(dict.fromkeys(name for each in examples.values() for name in trainable_verticals(each, limits)))


def needs_discovery(project: Project, examples: Examples) -> bool:
    """A run discovers crosses only where there is no pool yet. Later pools are the crosses DAG's."""
    return bool(project.settings.crosses.methods and not pool_as_of(project) and trained_verticals(project, examples))


def examples_steps(project: Project, day: date) -> Generator[list[Step], None, Examples]:
    found = yield from _each(project, (_examples_step(project, task, day) for task in project.settings.tasks))
    return dict(zip(project.settings.tasks, found, strict=False))


def monitoring_steps(project: Project, day: date) -> Batches:
    """Oldest first, since an alert keeps its day out of later days' examples."""
    for each in days_to_monitor(project, day):
        if examples := (yield from examples_steps(project, each)):
            yield [monitoring_step(project, each, examples)]


def proposal_steps(
    project: Project, day: date, examples: Examples, method: Method
) -> Generator[list[Step], None, list[Manifest]]:
    crosses, given = project.settings.crosses, []
    if method == "mlp" and crosses.mlp_reads_gbdt and "gbdt" in crosses.methods:
        given = yield from proposal_steps(project, day, examples, "gbdt")
    return (yield from _each(project, [proposals_step(project, method, day, examples, *given)]))


def pool_steps(project: Project, day: date, examples: Examples) -> Batches:
    """The methods that wait for no other search side by side."""
    crosses, proposals = project.settings.crosses, {}
    waits = crosses.mlp_reads_gbdt and "gbdt" in crosses.methods
    yield [proposals_step(project, each, day, examples) for each in crosses.methods if not (each == "mlp" and waits)]
    for method in crosses.methods:
        for manifest in (yield from proposal_steps(project, day, examples, method)):
            proposals[method] = manifest
    yield [pool_step(project, day, examples, proposals)]


def candidate_steps(
    project: Project, day: date, examples: Examples, vertical: str
) -> Generator[list[Step], None, list[Manifest]]:
    shared = []
    if vertical != GLOBAL and project.settings.training.verticals == "from_global":
        shared = yield from candidate_steps(project, day, examples, GLOBAL)
    pool = pool_as_of(project, day)
    crosses = {task: pool_crosses(project, pool, vertical, task) for task in project.settings.tasks}
    version, is_sound = pool.version if pool else None, partial(_has_not_failed, project)
    step = candidate_step(project, vertical, day, examples, crosses, version, next(iter(shared), None), is_sound)
    return (yield from _each(project, [step]))


def _has_not_failed(project: Project, candidate: Manifest) -> bool:
    record = model_record(project, version_of(candidate))
    return record is None or record.outcome != "failed"


def refit_steps(project: Project, candidate: Manifest) -> Batches:
    for task, trained in CANDIDATES.result(candidate).tasks.items():
        if trained.from_global:
            yield [refit_step(project, global_candidate_of(project.lake, candidate), task)]
        yield [refit_step(project, candidate, task)]


def gate_steps(project: Project, candidate: Manifest) -> Batches:
    """A damaged candidate cannot be refitted, and fails at the gates."""
    step = gates_step(project, candidate)
    if not project.lake.fresh(step) and is_intact(project.lake, CANDIDATES.result(candidate).bundle):
        yield from refit_steps(project, candidate)
        for task, split in champion_splits(candidate, GATES.params(step)).items():
            if CANDIDATES.result(candidate).tasks[task].from_global:
                yield [resplit_step(project, global_candidate_of(project.lake, candidate), task, split)]
            yield [resplit_step(project, candidate, task, split)]
    yield [step]


def backtest_steps(project: Project, candidate: Manifest) -> Batches:
    tasks, next_day = CANDIDATES.result(candidate).tasks, shift(candidate.day, 1)
    later = yield from _each(
        project, (_examples_step(project, task, labelled_on(project, task, next_day)) for task in tasks)
    )
    step = backtest_step(project, candidate, dict(zip(tasks, later, strict=True)))
    if not project.lake.fresh(step):
        yield from refit_steps(project, candidate)
    yield [step]


def model_steps(project: Project, day: date) -> Batches:
    """All that a run makes of the snapshots, in every recipe, to learn what is stale. A step may come twice."""
    yield from monitoring_steps(project, day)
    for recipe in recipes(project):
        examples = yield from examples_steps(recipe, day)
        if examples and recipe.recipe == project.recipe:
            yield from pool_steps(project, day, examples) if needs_discovery(project, examples) else ()
        for vertical in trained_verticals(recipe, examples):
            for candidate in (yield from candidate_steps(recipe, day, examples, vertical)):
                yield from _gate_steps_if_current(recipe, candidate)


def _examples_step(project: Project, task: Task, day: date) -> Step:
    return examples_step(project, task, day, left_out_days(project, task, day))


def _gate_steps_if_current(project: Project, candidate: Manifest) -> Batches:
    """A candidate whose inputs have been replaced is about to be replaced too. Its start alone does not do that."""
    read = {name: digest for name, digest in candidate.inputs.items() if name.rpartition("/")[0] != candidate.kind}
    inputs = (project.lake.manifest(*name.rsplit("/", 1)) for name in read)
    if {manifest.name: manifest.digest for manifest in inputs if manifest} == read:
        yield from gate_steps(project, candidate)


def _each(project: Project, steps: Iterable[Step]) -> Generator[list[Step], None, list[Manifest]]:
    """Yields the steps one by one, and returns what is stored of them after that."""
    planned: list[Step] = []
    for step in steps:
        planned.append(step)
        yield [step]
    return stored(project, planned)
