"""The sets of models that the closed loop compares. The same code trains and tunes them all on the same examples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from uuid import uuid4

from installcast import Ranker
from installcast.config.crosses import Method
from installcast.config.loading import overridden
from installcast.crosses import Pool, pool_crosses
from installcast.crosses.pool import POOLS
from installcast.datasets import examples_step, load_examples, model_inputs, trainable_verticals
from installcast.lake import Output, Project, Step
from installcast.model import Bundle, Model, save_bundle
from installcast.planner import build
from installcast.planner.models import pool_steps
from installcast.registry import Release, ReleaseLog, VerticalState
from installcast.schema.days import shift
from installcast.schema.roles import GLOBAL, Task
from installcast.schema.split import Split
from installcast.simulator import VERTICALS
from installcast.tasks.train import ensure_examples
from installcast.training import refit_model, train_model

# Seven policies of up to twelve models each must train in minutes.
NEGATIVE_RATE = 0.25
_ABOUT_APPS = ("app", "category", "rating")


@dataclass(frozen=True)
class Policy:
    by_vertical: bool = True
    from_global: bool = True  # a vertical's model corrects the global one; the paper's learn alone
    methods: Sequence[Method] = ()  # of finding crosses; with none, the model is a vanilla LR
    app_features: bool = True  # the app's own fields, and the synthesized features
    predicts_installs: bool = True  # if not, pCVR is the vertical's average


POLICIES = {
    "generic_clicks_only": Policy(by_vertical=False, app_features=False, predicts_installs=False),
    "generic": Policy(by_vertical=False, app_features=False),
    "global": Policy(by_vertical=False),
    "vertical_alone": Policy(from_global=False),
    "vertical": Policy(),
    "gbdt_crosses": Policy(methods=["gbdt"]),
    "mlp_crosses": Policy(methods=["gbdt", "mlp"]),
}


@dataclass(frozen=True)
class _Fitted:
    evaluated: Model  # from the training users
    served: Model  # refitted on all rows


@dataclass
class Workshop:
    """Trains policies as of `day`. A model that two of them have in common is trained once."""

    project: Project
    day: date
    _models: dict[object, _Fitted] = field(default_factory=dict)

    def ranker(self, name: str) -> tuple[Ranker, int]:
        """Make the policy's models the champions. Returns a ranker for the next day, and its discovered crosses."""
        policy = POLICIES[name]
        changes = {
            "training": {"negative_rate": NEGATIVE_RATE, "method": "two_step" if policy.methods else "vanilla"},
            "crosses": {"methods": policy.methods},
        }
        project = replace(self.project, settings=overridden(self.project.settings, changes))
        steps = pool_steps(project, self.day, ensure_examples(project, self.day))
        pool = POOLS.result(build(project, steps)[-1]) if policy.methods else None
        verticals = [vertical.name for vertical in VERTICALS] if policy.by_vertical else [GLOBAL]
        champions = {}
        for vertical in verticals:
            models = {
                task: self._fitted(project, policy, pool, vertical, task).served for task in project.settings.tasks
            }
            champions[vertical] = self._store(name, Bundle(vertical, None, models))
        self._release(name, champions)
        crosses = sum(entry.vertical != GLOBAL for entry in pool.entries) if pool else 0
        return Ranker(project, day=shift(self.day, 1)), crosses

    def _fitted(self, project: Project, policy: Policy, pool: Pool | None, vertical: str, task: Task) -> _Fitted:
        training, inputs = project.settings.training, model_inputs(project)
        stored = project.lake.ensure(examples_step(project, task, self.day))
        if vertical != GLOBAL and vertical not in trainable_verticals(stored, project.settings.training):
            return self._fitted(project, policy, pool, GLOBAL, task)
        if not policy.app_features:
            raw = project.settings.features.sides.keys() - _ABOUT_APPS
            kept = raw if policy.predicts_installs or task == "ctr" else {"vertical"}
            inputs = replace(inputs, fields=tuple(each for each in inputs.fields if each.name in kept), crosses=())
        corrects = vertical != GLOBAL and policy.from_global
        prior = self._fitted(project, policy, pool, GLOBAL, task) if corrects else None
        crosses = sorted(pool_crosses(project, pool, vertical, task))
        key = (task, vertical, inputs.fields, tuple(crosses), training.method, id(prior))
        if key not in self._models:
            given = (load_examples(project.lake, stored, vertical, Split(by="user")), inputs, crosses, training)
            trained = train_model(*given, prior and prior.evaluated)
            start = None if prior else trained.model  # a corrected model's weights already hold the prior's
            refitted = refit_model(*given, trained.penalties, start, prior and prior.served)
            self._models[key] = _Fitted(trained.model, refitted)
        return self._models[key]

    def _store(self, name: str, bundle: Bundle) -> Release:
        def build(output: Output) -> None:
            output.facts["bundle"] = save_bundle(bundle, output)

        # The models are made outside the step, so an earlier run's must not pass for fresh.
        step = Step(f"closed_loop/{name}", bundle.vertical, build, settings={"run": uuid4().hex})
        folder = self.project.lake.ensure(step).facts["bundle"]
        return Release(vertical=bundle.vertical, version=name, day=self.day, bundle=folder, evaluated=folder)

    def _release(self, name: str, champions: Mapping[str, Release]) -> None:
        """No gate stands in the way, since a baseline must serve however poor it is."""
        log = ReleaseLog(self.project.lake)
        for vertical in {*log.states(), *champions}:
            state = VerticalState(champion=champions.get(vertical))
            log.change(
                vertical, lambda _, state=state: state, action="promote", version=name, actor="benchmark", reason=""
            )
