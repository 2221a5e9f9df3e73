"""What the checks store: each result, and the profile of a day that later days are compared with."""

from pydantic import BaseModel, Field

from installcast.config.quality import Severity
from installcast.lake import Lake, Manifest, Output
from installcast.lake.journal import read_document
from installcast.quality.funnel.result import Funnel

SampleRow = dict[str, str | None]


class Result(BaseModel, frozen=True):
    check: str
    column: str | None = None  # as the user spells it
    severity: Severity
    passed: bool
    observed: float | None = None
    expected: float | None = None  # the usual figure of recent days, where the check compares with them
    low: float | None = None  # the range that passes, with sampling noise allowed for
    high: float | None = None
    message: str
    samples: list[SampleRow] = []
    source: str | None = Field(None, exclude_if=lambda source: source is None)  # the log at fault, if it is another

    @property
    def too_low(self) -> bool:
        return self.observed is not None and self.low is not None and self.observed < self.low

    @property
    def key(self) -> str:
        """What an acceptance names."""
        return f"{self.check}:{self.column}" if self.column else self.check


class ColumnProfile(BaseModel, frozen=True):
    header: str
    filled: int
    common: dict[str, int] = {}  # the commonest values in the sample; numbers are counted by power of two
    unlisted: int = 0  # no value that `common` leaves out has a higher count


class Profile(BaseModel, frozen=True):
    rows: int
    sampled: int
    columns: dict[str, ColumnProfile]  # by stored name
    hours: list[int] = []  # rows by UTC hour of arrival
    anonymous: int | None = None  # rows with no user or a placeholder, where the log has users
    segments: dict[str, dict[str, int]] = {}  # rows by vertical and by advertiser

    @property
    def span(self) -> range:
        """The hours from the first row to the last."""
        busy = [hour for hour, rows in enumerate(self.hours) if rows]
        return range(busy[0], busy[-1] + 1) if busy else range(0)


class Report(BaseModel, frozen=True):
    name: str  # a log, a table or a synthesized feature
    results: list[Result]
    profile: Profile | None = None
    funnel: Funnel | None = None


class CheckSummary(BaseModel, frozen=True):
    """The result of every kind of check step: what planning and the calendar need, without reading the report."""

    blocked: bool
    reasons: list[str]
    blocks: dict[str, str]  # the reasons, by what an acceptance names
    warnings: int
    checks: int


def store_report(output: Output, report: Report) -> CheckSummary:
    output.path("report", "report.json").write_bytes(report.model_dump_json().encode())
    failed, name = [result for result in report.results if not result.passed], report.name
    blocks = {
        f"{name}/{result.key}": f"{result.source or name}: {result.message}"
        for result in failed
        if result.severity == "block"
    }
    return CheckSummary(
        blocked=bool(blocks),
        reasons=list(blocks.values()),
        blocks=blocks,
        warnings=sum(result.severity == "warn" for result in failed),
        checks=len(report.results),
    )


def read_report(lake: Lake, manifest: Manifest) -> Report:
    return read_document(lake.storage, manifest.files["report"][0], Report)
