"""The settings as a whole, and what follows from several sections together."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, PrivateAttr, model_validator

from installcast.config.airflow import Airflow
from installcast.config.crosses import Crosses
from installcast.config.experiments import Experiments
from installcast.config.hourly import Hourly
from installcast.config.modelling import Features, Training
from installcast.config.quality import Quality
from installcast.config.release import Release
from installcast.config.section import Name, Section, SettingError, Share
from installcast.config.serving import Serving
from installcast.config.sources import Attribution, Log, Logs, Source, Tables, holds
from installcast.config.synthesized import Synthesized
from installcast.schema.columns import BUILT_IN_FIELDS, stored_name
from installcast.schema.errors import InputError
from installcast.schema.roles import DEFAULT_RECIPE, ID_ROLES, OUTCOME_ROLES, STREAMS, TIME_ROLES, Task
from installcast.schema.score_log import SERVED_ROLES


class Recipe(Section):
    """A variation on the settings that is trained daily beside the default and serves the bucket of its name."""

    share: Share = 0
    """The share of users that its bucket serves. With 0 it is scored in shadow."""
    features: dict[str, Any] = {}
    """Changes to `features`. A list is replaced whole."""
    synthesized: dict[str, Any] = {}
    """Changes to `synthesized`."""
    training: dict[str, Any] = {}
    """Changes to `training`."""


class Settings(Section):
    version: PositiveInt = 1
    """Of the settings' format."""
    workspace: str = Field("workspace", min_length=1)
    """The folder, or the address in a bucket, where everything is stored."""
    engine: Literal["duckdb", "spark"] = "duckdb"
    """What runs the joins and the features."""
    shards: Annotated[int, Field(ge=1, le=1024)] = 1
    """On how many of Spark's executors a large joint fit runs. With 1, it runs in the task's own process."""
    memory_gb: PositiveInt = 4
    """What one query may use before it spills to disk. Training's memory comes on top."""
    tracking_uri: str | None = None
    """MLflow's server. By default its store is in the workspace."""
    retention_days: PositiveInt = 90
    """How many days `installcast clean` keeps."""
    logs: Logs
    """Your event files, and which column plays which role."""
    tables: Tables = Tables()
    """Files that describe ads, placements or users, and are joined to the main log."""
    attribution: Attribution = Attribution()
    """Which clicks and conversions are credited, and for how long."""
    features: Features
    """The columns that models learn from, each listed under the side that it describes."""
    synthesized: Synthesized = Synthesized()
    """Features that are made from history."""
    training: Training = Training()
    """How models are fitted."""
    crosses: Crosses = Crosses()
    """The search for fields that are worth crossing."""
    quality: Quality = Quality()
    """The checks that each day must pass before it is trained on."""
    release: Release = Release()
    """The gates that a model must pass, and how it is then promoted."""
    hourly: Hourly = Hourly()
    """Corrections to the champions within the day."""
    experiments: Experiments = Experiments()
    """Business metrics and A/B verdicts."""
    serving: Serving = Serving()
    """The ranker and its HTTP service."""
    airflow: Airflow = Airflow()
    """The DAGs."""
    recipes: dict[Name, Recipe] = {}
    """Variations on these settings, by name, each trained daily and served to a bucket of its own."""

    _file: Path = PrivateAttr(Path("installcast.yaml"))

    @property
    def file(self) -> Path:
        return self._file

    def resolve(self, path: str) -> Path:
        """Locate a path from the settings, which is relative to their file."""
        return self.file.parent / Path(path).expanduser()

    def error(self, key: str, cause: str) -> InputError:
        return InputError(f"{self.file}: {key}: {cause}")

    @property
    def sources(self) -> dict[str, Source]:
        return {**self.logs.named, **self.tables.named}

    @property
    def main_name(self) -> str:
        """The log whose rows hold the features: impressions if there are any, or else clicks."""
        return "impressions" if self.logs.impressions else "clicks"

    @property
    def main_log(self) -> Log:
        return self.logs.named[self.main_name]

    def log_of(self, events: str) -> str | None:
        """The log whose files hold `events`, which for clicks and conversions may be their parent's log."""
        if events in self.logs.named:
            return events
        if events == "payments":
            return "conversions" if self.logs.conversions and "value" in self.logs.conversions.columns else None
        if events not in ("clicks", "conversions"):
            return None
        return next((name for name, log in self.logs.named.items() if holds(log, events)), None)

    @property
    def tasks(self) -> tuple[Task, ...]:
        return tuple(task for task, streams in STREAMS.items() if all(map(self.log_of, streams)))

    @property
    def rate_tasks(self) -> tuple[Task, ...]:
        """CTR and CVR, whose outcomes the logs hold as they are."""
        return tuple(task for task in self.tasks if task != "value")

    def role_column(self, role: str) -> str | None:
        """The stored name of the column that plays `role` in the main log or a table joined to it."""
        holders = (self.main_log, *self.tables.named.values())
        from_score_log = SERVED_ROLES.get(role) if self.joins_score_log else None
        return next((source.column(role) for source in holders if role in source.columns), from_score_log)

    @property
    def joins_score_log(self) -> bool:
        return "request_id" in self.main_log.columns

    @model_validator(mode="before")
    @classmethod
    def _known_version(cls, given: Any) -> Any:
        if str(given.get("version", 1)) != "1":
            raise SettingError("version", f"this installcast reads version 1, not {given['version']}")
        return given

    @model_validator(mode="after")
    def _features_are_known_at_request_time(self) -> Self:
        roles = {column: role for role in self.main_log.columns for column in self.main_log.stored_columns(role)}
        for name, side in self.features.listed.items():
            role = roles.get(stored_name(name))
            if role in OUTCOME_ROLES:
                raise SettingError(
                    f"features.{side}", f"{name!r} is the outcome ({role}) and would give the label away"
                )
            if role in (*TIME_ROLES, *ID_ROLES, "request_id") and name not in BUILT_IN_FIELDS:
                raise SettingError(
                    f"features.{side}",
                    f"{name!r} is the log's {role}, whose values never come again; for time, use hour_of_day",
                )
        return self

    @model_validator(mode="after")
    def _value_follows_a_conversion(self) -> Self:
        roles, rules = self.logs.conversions.columns if self.logs.conversions else {}, self.attribution
        if rules.value_events or "value" in roles:
            if missing := next((role for role in ("value", "event", "time") if role not in roles), None):
                raise SettingError(f"logs.conversions.columns.{missing}", "missing; value cannot be learnt without it")
            if (event := (rules.conversion_event or "install").lower()) in map(str.lower, rules.value_events):
                raise SettingError(
                    "attribution.value_events", f"{event!r} is the conversion; list those that follow it"
                )
        return self

    @model_validator(mode="after")
    def _counts_correct_a_model(self) -> Self:
        needs = {
            "conversions that are matched one by one, whose model the counts correct": self.log_of("conversions"),
            "a `user` role in the main log, since the counts are of clicks with no user": self.main_log.column("user"),
            "a `campaign` role in that log or in the ads table": self.role_column("campaign"),
            "logs with times": self.main_log.dated,
            "`training.verticals: from_global`, since a campaign spans verticals": self.training.verticals != "alone",
        }
        if self.logs.conversion_counts and (need := next((need for need, met in needs.items() if not met), None)):
            raise SettingError("logs.conversion_counts", f"this needs {need}")
        return self

    @model_validator(mode="after")
    def _recipes_fit(self) -> Self:
        if DEFAULT_RECIPE in self.recipes:
            raise SettingError(f"recipes.{DEFAULT_RECIPE}", "this name stands for the settings themselves")
        for bucket in {"control", "challenger"} & self.recipes.keys():
            raise SettingError(f"recipes.{bucket}", "this name is taken by a built-in bucket")
        if sum(recipe.share for recipe in self.recipes.values()) + self.release.challenger_share > 1 + 1e-9:
            raise SettingError("recipes", "the shares, with release.challenger_share, add up to more than 1")
        return self
