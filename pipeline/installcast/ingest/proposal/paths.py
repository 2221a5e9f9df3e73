"""What the paths of files say: which source they hold, their day, and a pattern that names them all."""

import os.path
import re
from collections.abc import Sequence
from datetime import date
from pathlib import Path

from installcast.ingest.formats import FileFault
from installcast.ingest.locations import day_in
from installcast.ingest.proposal import names
from installcast.ingest.stored_parts import is_job_part
from installcast.schema.ids import UUID_PATTERN

# What differs from one job to the next, within a name: a UUID, a hash, a time of day or BigQuery's shard number.
_JOB_ID = re.compile(
    rf"{UUID_PATTERN}|(?<![^\W_])((?=\d*[a-f])(?=[a-f]*\d)[0-9a-f]{{8,}}|0{{6}}\d{{6}})(?![^\W_])"
    r"|(?<=-\d\d-\d\d[T-])\d\d-?\d\d-?\d\d"
)
_TIME_PARTITION = "dt|ds|date|year|month|day|hour|hr|h|minute"
_MARKER = "_SUCCESS"


def has_job_name(file: Path) -> bool:
    """Whether a writer made up the name, so that it says little of what the file holds."""
    return _without_job_ids(file.name) != file.name


def fixed_words(file: Path) -> str:
    """What stays the same in the names of one job's parts."""
    return re.sub(r"[\W\d_]+", "", _without_job_ids(file.name).partition("*")[0])


def source_folder(file: Path) -> Path:
    """The nearest folder that is not a partition or a date."""
    plain = (folder for folder in file.parents if not re.fullmatch(r"\w+=.*|[\W\d_]+", folder.name))
    return next(plain)


def time_partitions(file: Path) -> tuple[str, ...]:
    """The names of the partition columns that only say when the file was written."""
    found = (re.match(f"({_TIME_PARTITION})=", folder.name, re.IGNORECASE) for folder in file.parents)
    return tuple(match[1] for match in found if match)


def kind_of(file: Path) -> tuple[str, Path] | None:
    """The source that the file's name suggests, or else its folder's, and the path that ends in that name."""
    places = [file]
    if has_job_name(file) or re.fullmatch(r"(part|data)?[\W\d_]*", file.name.partition(".")[0]):
        last = source_folder(file)
        places += [*file.parents[: file.parents.index(last) + 1], *([last.parent] if last == file.parent else [])]
    return next(((kind, place) for place in places if (kind := _kind_in(place.name))), None)


def day_of(file: Path) -> date | None:
    partitions = "/".join(folder for folder in file.parent.parts if "=" in folder)
    return day_in(partitions) or day_in(str(file.parent / _without_job_ids(file.name)))


def path_pattern(files: Sequence[Path]) -> str:
    """A path that names all the files, and those of hours and days to come."""
    paths = {Path(_generalised(file)).parts for file in files}
    if len(set(map(len, paths))) > 1:
        raise FileFault(files[0], "files of one log must lie equally deep for one `path` to name them")
    return re.sub(r"\*([-_*\d]*\*)+", "*", str(Path(*map(_wildcard, zip(*paths, strict=True)))))


def find_marker(files: Sequence[Path], pattern: str) -> str | None:
    """The marker, if each day has a folder and all but perhaps the newest have one, there or in each hour."""
    if "{day}/" not in pattern:
        return None
    days = {next(folder for folder in file.parents[::-1] if day_in(str(folder))) for file in files}
    marked = [
        (folder / _MARKER).exists() or len([*folder.glob(f"*/{_MARKER}")]) >= 24
        for folder in sorted(days, key=lambda folder: day_in(str(folder)) or date.min)
    ]
    return _MARKER if any(marked) and all(marked[:-1]) else None


def _kind_in(name: str) -> str | None:
    if "=" in name:  # `t=installs` names a log, where `site=news` names no table
        return next((log for log in names.EVENT_LOGS if names.named([names.SOURCES[log]], name.split("=")[1:])), None)
    return next((kind for kind, pattern in names.SOURCES.items() if names.mentions(pattern, name)), None)


def _without_job_ids(name: str) -> str:
    name = re.sub(r"\*-\d{1,3}\b", "*", _JOB_ID.sub("*", name))  # a count may follow the id
    is_dated = name.startswith("part-") and day_in(name)  # the day in Athena's names is that of the query
    return re.sub("^[^.]+", "*", name) if is_job_part(name) and not is_dated else name


def _generalised(file: Path) -> str:
    path, day = str(file.parent / _without_job_ids(file.name)), day_of(file)
    if day:
        spellings = f"{day}|{day:%Y%m%d}|{day:%Y/%m/%d}|year={day.year}/month=0?{day.month}/day=0?{day.day}(?=/)"
        before, *after = re.split(spellings, path)
        path = f"{before}{{day}}{'*'.join(after)}"  # a path takes {day} once
    path = re.sub(r"(?<=\{day\})/\d\d(?=/)", "/*", path)  # Firehose's folder for the hour
    return re.sub(rf"/({_TIME_PARTITION})=[^/{{]*(?=/)", r"/\1=*", path, flags=re.IGNORECASE)


def _wildcard(spellings: Sequence[str]) -> str:
    if len(set(spellings)) == 1:
        return spellings[0]
    if all("{day}" in spelling for spelling in spellings):
        before, _, after = zip(*(spelling.partition("{day}") for spelling in spellings), strict=True)
        return f"{_wildcard(before)}{{day}}{_wildcard(after)}"
    start = _common_start(spellings)
    if partition := re.match(r"\w+=", start):
        return f"{partition[0]}*"
    end = _common_start([spelling[len(start) :][::-1] for spelling in spellings])[::-1]
    return f"{start.rstrip('0123456789')}*{end.lstrip('0123456789')}"


def _common_start(texts: Sequence[str]) -> str:
    return os.path.commonprefix(texts)  # noqa: RUF071 (letter by letter is what is meant)
