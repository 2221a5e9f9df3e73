"""The step that trains a vertical's models for a day, and stores them with their metrics."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import date
from functools import partial

from installcast.datasets import EXAMPLES, ModelInputs, load_examples, model_inputs, trainable_verticals
from installcast.lake import Manifest, Output, Project, Runtime, Step
from installcast.model import Bundle, Cross, FactorTerm, Model, Vocabulary, load_bundle, save_bundle
from installcast.model.candidate import (
    CANDIDATES,
    Candidate,
    CandidateParams,
    Choice,
    Chosen,
    JointPenalties,
    TrainedTask,
)
from installcast.schema.errors import suggest
from installcast.schema.hashing import safe_name
from installcast.schema.roles import GLOBAL, Task
from installcast.training.evaluation import evaluate_parts
from installcast.training.joint import train_from
from installcast.training.methods import train_model
from installcast.training.size import with_size
from installcast.training.starts import WARM_START, earlier_candidate, load_starts, started_step

logger = logging.getLogger(__name__)


def candidate_step(
    project: Project,
    vertical: str,
    day: date,
    stored: Mapping[Task, Manifest],
    crosses: Mapping[Task, Sequence[Cross]],
    pool_version: str | None,
    global_candidate: Manifest | None = None,
    is_sound: Callable[[Manifest], bool] = lambda _: True,
) -> Step:
    """A bundle with a model for each task for which the vertical has enough of the `stored` examples.

    Given `global_candidate`, each model is a correction of that one's. An earlier candidate is a start
    only if it `is_sound`.
    """
    model, training = model_inputs(project), project.settings.training
    examples = {task: found for task, found in stored.items() if vertical in trainable_verticals(found, training)}
    sampled = any(EXAMPLES.result(found).verticals[vertical].negative_rate < 1 for found in examples.values())
    params = CandidateParams(
        vertical=vertical,
        training=training,
        fields=model.fields,
        noisy=sorted(model.noisy),
        own_crosses=model.crosses,
        crosses={task: list(crosses.get(task, ())) for task in examples},
        pool_version=pool_version,
        sampling="offset" if sampled else None,
        banned=model.banned,
        user=model.user,
        user_columns=model.user_columns,
        lag_days=model.lag_days,
    )
    scope, inputs = (project.recipe, safe_name(vertical)), [*examples.values(), global_candidate]

    def make(start: Manifest | None) -> Step:
        build = partial(_build, day, examples, global_candidate, start)
        return CANDIDATES.step(project, scope, day, params, [*inputs, start], build, shared=vertical == GLOBAL)

    def find(step: Step) -> Manifest | None:
        earlier = earlier_candidate(project.lake, step)
        return earlier if earlier and is_sound(earlier) else None

    return started_step(project.lake, make, find)


def inputs_of(params: CandidateParams, examples: Manifest) -> ModelInputs:
    lookups = tuple(EXAMPLES.params(examples).lookups)
    joint = params.banned, params.user, params.user_columns, params.lag_days
    return ModelInputs(params.fields, lookups, params.own_crosses, frozenset(params.noisy), *joint)


def as_stored(model: Model, params: CandidateParams, examples: Manifest) -> Model:
    """Only a model that verticals will correct needs its training rows' margins."""
    has_verticals = len(trainable_verticals(examples, params.training)) > 1
    corrected = params.vertical == GLOBAL and params.training.verticals == "from_global" and has_verticals
    return model if corrected else model.without_training_margins()


def _build(
    day: date,
    stored: Mapping[Task, Manifest],
    global_candidate: Manifest | None,
    earlier: Manifest | None,
    runtime: Runtime,
    params: CandidateParams,
    output: Output,
) -> Candidate:
    lake, vertical, models, tasks = runtime.lake, params.vertical, {}, {}
    priors = load_bundle(lake, CANDIDATES.result(global_candidate).bundle).models if global_candidate else {}
    logger.debug("training the models of %s", vertical)
    starts = load_starts(lake, earlier) if earlier else {}
    for task, manifest in stored.items():
        examples = load_examples(lake, manifest, vertical, params.training.wanted_split)
        if not examples.trainable:
            continue
        logger.debug("training %s of %s on %s examples", task.upper(), vertical, f"{len(examples):,}")
        inputs, summary = inputs_of(params, manifest), EXAMPLES.result(manifest)
        counts, prior = summary.verticals[vertical], priors.get(task)
        chosen = Chosen(day=day, rows=counts.rows, positives=counts.positives)
        trained, started = None, []
        if start := starts.get(task):
            reason = start.refusal(params.training, chosen, summary.days, examples.split, inputs.lookups, bool(prior))
            started = [Choice(part=WARM_START, kept=not reason, reason=reason or start.described)]
            if not reason:
                trained, chosen = train_from(examples, inputs, params.training, start.trained, prior), start.chosen
        trained = trained or train_model(examples, inputs, params.crosses[task], params.training, prior)
        require_served_values(trained.model, runtime.error)
        model = replace(trained.model, negative_rate=counts.negative_rate)
        if task == "value":
            model = with_size(model, examples.train, inputs, prior)
        models[task], penalties = as_stored(model, params, manifest), trained.penalties
        tasks[task] = TrainedTask(
            **dict(counts),
            **dict(evaluate_parts(trained.model, examples)),
            days=summary.days,
            split=examples.split,
            from_global=task in priors,
            weights=sum(term.size for term in trained.model.terms),
            crosses=[term.fields for term in model.tables if term.cross],
            penalties=[] if isinstance(penalties, JointPenalties) else list(penalties),
            trials=list(trained.trials),
            joint=penalties if isinstance(penalties, JointPenalties) else None,
            rank=sum(term.rank for term in model.terms if isinstance(term, FactorTerm)),
            choices=[*trained.choices, *started],
            chosen=chosen if isinstance(penalties, JointPenalties) else None,
        )
    return Candidate(bundle=save_bundle(Bundle(vertical, params.pool_version, models), output), tasks=tasks)


def require_served_values(model: Model, error: Callable[[str, str], Exception]) -> None:
    for field in (field for field in model.fields if field.served_at):
        encoder = model.encoders[field.name]
        if isinstance(encoder, Vocabulary) and not encoder.encode_one(field.served_at):
            cause = (
                f"no training row has the value {field.served_at!r}; {suggest(str(field.served_at), encoder.values)}"
            )
            raise error(f"features.training_only.{field.name}", cause)
