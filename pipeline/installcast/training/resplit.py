"""The step that trains a candidate again on its champion's split, so that the two can be compared on equal terms."""

import logging
from functools import partial

from pydantic import BaseModel

from installcast.datasets import load_examples
from installcast.lake import Kind, Lake, Manifest, Output, Params, Runtime, Step
from installcast.model import Bundle, Model, load_bundle, save_bundle
from installcast.model.candidate import CANDIDATES
from installcast.schema.hashing import fingerprint, safe_name
from installcast.schema.roles import GLOBAL, Task
from installcast.schema.split import Split
from installcast.training import train_model
from installcast.training.candidate import inputs_of
from installcast.training.refit import examples_of, global_candidate_of, recipe_of

logger = logging.getLogger(__name__)


class ResplitParams(Params, frozen=True):
    split: Split


class Resplit(BaseModel, frozen=True):
    bundle: str | None  # its folder; None where the split leaves nothing to train or tune on


RESPLITS = Kind("resplit", ResplitParams, Resplit, ("bundle",))


def resplit_step(runtime: Runtime, candidate: Manifest, task: Task, split: Split) -> Step:
    """A model that corrects the global one needs that one's step to be built first."""
    vertical, build = CANDIDATES.params(candidate).vertical, partial(_build, candidate, task)
    scope, params = _scope(candidate, task, split), ResplitParams(split=split)
    return RESPLITS.step(runtime, scope, candidate.key, params, [candidate], build, shared=vertical == GLOBAL)


def resplit_model(lake: Lake, candidate: Manifest, task: Task, split: Split) -> Model | None:
    stored = lake.manifest(RESPLITS.path(*_scope(candidate, task, split)), candidate.key)
    if stored is None or stored.inputs.get(candidate.name) != candidate.digest:
        raise RuntimeError(f"{candidate.name} changed during the run; run again")
    folder = RESPLITS.result(stored).bundle
    return load_bundle(lake, folder).models[task] if folder else None


def _scope(candidate: Manifest, task: Task, split: Split) -> tuple[str, str]:
    vertical = safe_name(CANDIDATES.params(candidate).vertical)
    return recipe_of(candidate), f"{task}-{vertical}-{fingerprint(split.model_dump(mode='json'))[:8]}"


def _build(candidate: Manifest, task: Task, runtime: Runtime, given: ResplitParams, output: Output) -> Resplit:
    lake, params, prior = runtime.lake, CANDIDATES.params(candidate), None
    stored = examples_of(lake, candidate, task)
    examples = load_examples(lake, stored, params.vertical, given.split)
    if not examples.trainable:
        return Resplit(bundle=None)
    logger.info("training %s of %s again, on its champion's split", task.upper(), params.vertical)
    if CANDIDATES.result(candidate).tasks[task].from_global:
        prior = resplit_model(lake, global_candidate_of(lake, candidate), task, given.split)
    model = train_model(examples, inputs_of(params, stored), params.crosses[task], params.training, prior).model
    return Resplit(bundle=save_bundle(Bundle(params.vertical, params.pool_version, {task: model}), output))
