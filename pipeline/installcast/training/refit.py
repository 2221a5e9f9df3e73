"""The step that fits a candidate's model again on all rows, with the penalties that were tuned for it."""

import logging
from functools import partial

from pydantic import BaseModel

from installcast.datasets import EXAMPLES, load_examples
from installcast.lake import Kind, Lake, Manifest, Output, Params, Runtime, Step
from installcast.model import Bundle, Model, load_bundle, save_bundle
from installcast.model.candidate import CANDIDATES
from installcast.schema.hashing import safe_name
from installcast.schema.roles import GLOBAL, Task
from installcast.training.candidate import as_stored, inputs_of
from installcast.training.methods import refit_with_tables_only
from installcast.training.size import with_size
from installcast.training.starts import start_of, started_step

logger = logging.getLogger(__name__)


class Refit(BaseModel, frozen=True):
    bundle: str  # its folder


# It has no parameters beyond those of its candidate.
REFITS = Kind("refitted", Params, Refit, ("bundle",))


def refit_step(runtime: Runtime, candidate: Manifest, task: Task) -> Step:
    """A model that corrects the global one is refitted on top of that one's refit, which must be built first."""
    lake, scope, shared = runtime.lake, _scope(candidate, task), CANDIDATES.params(candidate).vertical == GLOBAL

    def make(start: Manifest | None) -> Step:
        build = partial(_build, candidate, task, start)
        return REFITS.step(runtime, scope, candidate.key, Params(), [candidate, start], build, shared=shared)

    def find(_: Step) -> Manifest | None:
        """The refit of the candidate's own start, where the two have the same terms."""
        earlier, chosen = start_of(lake, candidate), CANDIDATES.result(candidate).tasks[task].chosen
        return _refit_of(lake, earlier, task) if earlier and chosen and chosen.day < candidate.day else None

    return started_step(lake, make, find)


def refitted_model(lake: Lake, candidate: Manifest, task: Task) -> Model:
    return _stored_refit(lake, candidate, task).for_release()


def _refit_of(lake: Lake, candidate: Manifest, task: Task) -> Manifest | None:
    stored = lake.manifest(REFITS.path(*_scope(candidate, task)), candidate.key)
    return stored if stored and stored.inputs.get(candidate.name) == candidate.digest else None


def _stored_refit(lake: Lake, candidate: Manifest, task: Task) -> Model:
    stored = _refit_of(lake, candidate, task)
    if stored is None:
        raise _changed(candidate.name)
    return load_bundle(lake, REFITS.result(stored).bundle).models[task]


def examples_of(lake: Lake, candidate: Manifest, task: Task) -> Manifest:
    return _input_of(lake, candidate, EXAMPLES.path(recipe_of(candidate), task))


def global_candidate_of(lake: Lake, candidate: Manifest) -> Manifest:
    return _input_of(lake, candidate, CANDIDATES.path(recipe_of(candidate), GLOBAL))


def recipe_of(candidate: Manifest) -> str:
    return CANDIDATES.scope(candidate).partition("/")[0]


def _scope(candidate: Manifest, task: Task) -> tuple[str, str]:
    vertical = CANDIDATES.params(candidate).vertical
    return recipe_of(candidate), task if vertical == GLOBAL else f"{task}-{safe_name(vertical)}"


def _input_of(lake: Lake, candidate: Manifest, kind: str) -> Manifest:
    stored = lake.manifest(kind, candidate.day)
    if stored is None or candidate.inputs.get(stored.name) != stored.digest:
        raise _changed(f"{kind}/{candidate.key}")
    return stored


def _changed(name: str) -> RuntimeError:
    """Not an InstallcastError, so that Airflow tries again, with a candidate from the new inputs."""
    return RuntimeError(f"{name} changed during the run; run again")


def _build(
    candidate: Manifest, task: Task, start: Manifest | None, runtime: Runtime, _: Params, output: Output
) -> Refit:
    lake, params, trained = runtime.lake, CANDIDATES.params(candidate), CANDIDATES.result(candidate)
    logger.debug("refitting %s of %s on all rows", task.upper(), params.vertical)
    stored, own = examples_of(lake, candidate, task), trained.tasks[task]
    examples = load_examples(lake, stored, params.vertical, params.training.wanted_split)
    given = (examples, inputs_of(params, stored), params.crosses[task], params.training, own.joint or own.penalties)
    prior = _stored_refit(lake, global_candidate_of(lake, candidate), task) if own.from_global else None
    first = None  # where two steps correct a prior, since their model cannot tell its own weights from the prior's
    if own.joint or not prior:
        first = load_bundle(lake, REFITS.result(start).bundle if start else trained.bundle, task).models[task]
    model = as_stored(refit_with_tables_only(*given, first, prior, own.negative_rate, bool(start)), params, stored)
    if task == "value":
        model = with_size(model, examples, given[1], prior)
    return Refit(bundle=save_bundle(Bundle(params.vertical, params.pool_version, {task: model}), output))
