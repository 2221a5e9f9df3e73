"""Holding the columns that the settings name against the files' headers."""

from collections.abc import Iterable, Iterator, Sequence

from installcast.ingest.layout import Layout, Need, feature_needs, join_needs
from installcast.ingest.locations import SourceFile, find_files
from installcast.ingest.reading import FileFault, format_of, open_text
from installcast.ingest.stored import file_settings, stored_files
from installcast.lake import Project
from installcast.schema.columns import BUILT_IN_FIELDS
from installcast.schema.errors import InputError, suggest


def check_sources(project: Project) -> None:
    """Raise an InputError for a source with no file, or for a column that no file has. Only headers are read."""
    settings = project.settings
    headers = {name: check_source(project, Layout(settings, name)) for name in settings.sources}
    holders = [headers[name] for name in (settings.main_name, *settings.tables.named)]
    for need in (*join_needs(settings), *feature_needs(settings)):
        # A table has its own key, which does not make it joinable.
        others = [held for held in holders if not need.key.startswith(f"{held.layout.key}.")]
        if not any(need.stored in held.seen for held in others) and not any(held.has(need) for held in others):
            names = [*(header for held in others for header in held.seen.values()), *BUILT_IN_FIELDS]
            raise holders[0].error(need, names)


def check_source(project: Project, layout: Layout) -> "Headers":
    headers = Headers(project, layout)
    for need in layout.needs.values():
        if not headers.has(need):
            raise headers.error(need, list(headers.seen.values()))
    return headers


class Headers:
    """The columns of a source's files. Files are opened newest first, and only until a column is found."""

    def __init__(self, project: Project, layout: Layout) -> None:
        self.layout = layout
        self.seen: dict[str, str] = {}
        self._files = find_files(project.settings, layout.name)[::-1]
        self._stored = {file.key: file for file in stored_files(project, layout.name) if "fault" not in file.facts}
        self._fault: FileFault | None = None
        self._unread = self._read(project)
        if not self._files and not self._stored:
            raise no_files(layout)

    def has(self, need: Need) -> bool:
        while need.stored not in self.seen and (more := next(self._unread, None)) is not None:
            self.seen |= more
        return need.stored in self.seen

    def error(self, need: Need, names: Sequence[str]) -> InputError:
        if self._fault and not self.seen:
            return self._fault
        cause = missing_column(need, names, keyed=False)
        if len(self.seen) == 1 or not any(other.stored in self.seen for other in self.layout.needs.values()):
            cause += (
                f" (if the header was misread, as under a title, set {self.layout.key}.skip_rows, separator or header)"
            )
        return self.layout.settings.error(need.key, f"{self._files[0] if self._files else 'the log'} has {cause}")

    def _read(self, project: Project) -> Iterator[dict[str, str]]:
        for file in self._files:
            stored = self._stored.pop(file.key, None)
            if stored and stored.settings == file_settings(project, self.layout, file):
                yield stored.facts["headers"]
                continue
            yield self._open(project, file, sample=True)
            if (self.layout.source.format or format_of(file.name, self.layout.source)) == "jsonl":
                yield self._open(project, file, sample=False)  # a key may first come far down
        yield from (vanished.facts["headers"] for vanished in self._stored.values())

    def _open(self, project: Project, file: SourceFile, sample: bool) -> dict[str, str]:
        with file.local(project) as path, project.lake.storage.scratch() as scratch, project.duckdb() as engine:
            try:
                with open_text(engine, path, self.layout.source, scratch, shown=str(file), sample=sample) as text:
                    return text.headers
            except FileFault as fault:
                self._fault = self._fault or fault
        return {}


def missing_column(need: Need, headers: Iterable[str], *, keyed: bool = True) -> str:
    nearest = suggest(need.column, [header[:80] for header in headers])
    return f"no column {need.column!r}{f', which {need.key} names' * keyed}; {nearest}"


def no_files(layout: Layout) -> InputError:
    path = layout.source.path
    place = path if "://" in path else layout.settings.resolve(path)
    return layout.settings.error(f"{layout.key}.path", f"no file matches {place}")
