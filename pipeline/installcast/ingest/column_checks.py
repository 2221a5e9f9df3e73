"""Holding the columns that the settings name against the files' headers."""

from collections.abc import Iterable, Iterator, Sequence

from installcast.ingest.formats import EmptyFile, FileColumns, FileFault, Reader
from installcast.ingest.layout import Layout, Need, feature_needs, join_needs
from installcast.ingest.locations import SourceFile, find_files
from installcast.ingest.stored_parts import stored_files
from installcast.lake import Project
from installcast.lake.clouds import is_address
from installcast.schema.columns import BUILT_IN_FIELDS, stored_name
from installcast.schema.errors import InputError, suggest


def check_sources(project: Project) -> None:
    """Raise an InputError for a source with no file, or for a column that no file has. Only headers are read."""
    settings = project.settings
    headers = {name: check_source(project, Layout(settings, name)) for name in settings.sources}
    holders = [headers[name] for name in (settings.main_name, *settings.tables.named)]
    for need in (*join_needs(settings), *feature_needs(settings)):
        # A table has its own key, which does not make it joinable.
        others = [held for held in holders if not need.key.startswith(f"{held.layout.key}.")]
        if not any(need.stored in held.seen.headers for held in others) and not any(held.has(need) for held in others):
            built_in = FileColumns({name: name for name in BUILT_IN_FIELDS})
            raise holders[0].error(need, _union([*(held.seen for held in others), built_in]))


def check_source(project: Project, layout: Layout) -> "Headers":
    headers = Headers(project, layout)
    for need in layout.needs.values():
        if not headers.has(need):
            raise headers.error(need, headers.seen)
    return headers


class Headers:
    """The columns of a source's files. Files are opened newest first, and only until a column is found."""

    def __init__(self, project: Project, layout: Layout) -> None:
        self.layout = layout
        self.seen = FileColumns()
        self._files = find_files(project.settings, layout.name)[::-1]
        self._stored = {file.key: file for file in stored_files(project, layout.name) if not file.result.fault}
        self._fault: FileFault | None = None
        self._unread = self._read(project)
        if not self._files and not self._stored:
            raise no_files(layout)

    def has(self, need: Need) -> bool:
        while need.stored not in self.seen.headers and not self.seen.why_nested(need.column):
            if (more := next(self._unread, None)) is None:
                break
            self.seen = _union([self.seen, more])
        return need.stored in self.seen.headers

    def error(self, need: Need, columns: FileColumns) -> InputError:
        seen = self.seen.headers
        if self._fault and not seen:
            return self._fault
        cause = missing_column(need, columns, keyed=False)
        if len(seen) == 1 or not any(other.stored in seen for other in self.layout.needs.values()):
            cause += (
                f" (if the header was misread, as under a title, set {self.layout.key}.skip_rows, separator or header)"
            )
        return self.layout.settings.error(need.key, f"{self._files[0] if self._files else 'the log'} has {cause}")

    def _read(self, project: Project) -> Iterator[FileColumns]:
        for file in self._files:
            stored = self._stored.pop(file.key, None)
            name = self.layout.name
            if stored and stored.params == self.layout.params(file, file.digest(project, name), stored.params.restored):
                yield stored.columns
                continue
            yield (columns := self._open(project, file, sample=True))
            if columns.omittable:
                yield self._open(project, file, sample=False)  # a key may first come far down
        yield from (file.columns for file in self._stored.values())

    def _open(self, project: Project, file: SourceFile, sample: bool) -> FileColumns:
        try:
            with self.layout.open(project, file, sample=sample) as reader:
                return reader.columns
        except FileFault as fault:
            self._fault = fault if self._fault is None or isinstance(self._fault, EmptyFile) else self._fault
        return FileColumns()


def _union(files: Sequence[FileColumns]) -> FileColumns:
    return FileColumns(
        {column: header for file in files for column, header in file.headers.items()},
        nested_lists=sorted({name for file in files for name in file.nested_lists}),
        structs=sorted({name for file in files for name in file.structs}),
    )


def missing_column(need: Need, columns: FileColumns, *, keyed: bool = True) -> str:
    """What a file has in place of a column. This is also where a whole struct or a nested list is refused."""
    named = f"{need.column!r}{f', which {need.key} names' * keyed}"
    if why := columns.why_nested(need.column):
        return f"a nested value in {named}: it {why}"
    return f"no column {named}; {suggest(need.column, [header[:80] for header in columns.headers.values()])}"


def refuse_lists(reader: Reader, needs: Iterable[Need]) -> None:
    """Raise a FileFault where a column that must have one value a row is a list."""
    lists = set(map(stored_name, reader.columns.lists))
    if need := next((need for need in needs if need.stored in lists), None):
        raise FileFault(reader.shown, f"{need.column!r} is a list, but {need.key} needs one value a row")


def no_files(layout: Layout) -> InputError:
    path = layout.source.path
    place = path if is_address(path) else layout.settings.resolve(path)
    return layout.settings.error(f"{layout.key}.path", f"no file matches {place}")
