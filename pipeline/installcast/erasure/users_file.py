"""Reading the list of users to forget. To misread it would be to keep them, so what is in doubt is refused."""

import csv
import re
from pathlib import Path

from installcast.config import Settings
from installcast.ingest.forgotten import user_columns
from installcast.schema.columns import stored_name
from installcast.schema.errors import InputError
from installcast.schema.ids import canonical_id, placeholder_ids

_HEADERS = {stored_name(name) for name in ("id", "ids", "user", "users", "user_id", "user_ids")}
_ROUNDED = re.compile(r"\d([.,]\d+)?[eE]\+\d\d")


def read_users(file: Path, settings: Settings) -> set[str]:
    """The canonical ids, less a header and placeholders. Errors give no id, since they end up in logs."""
    try:
        lines = file.read_text("utf-8-sig").splitlines()
    except OSError as error:
        raise InputError(f"{file}: cannot read the users: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{file}: not text in UTF-8; save it so, with one id on each line") from None
    cells = [cell for number, line in enumerate(lines, 1) if (cell := _cell(line, f"{file}: line {number}"))]
    headers = _HEADERS | user_columns(settings) | user_columns(settings, "users")
    cells = [cell for cell in cells if stored_name(cell) not in headers]
    placeholders = placeholder_ids(each for log in settings.logs.named.values() for each in log.placeholder_users)
    if users := set(filter(None, map(canonical_id, cells))) - placeholders:
        return users
    raise InputError(f"{file}: it lists no user{', other than placeholders' * bool(cells)}; give one id on each line")


def _cell(line: str, place: str) -> str:
    line = line.strip().strip(",;").strip()  # spreadsheets add empty columns
    if not line.isprintable():
        raise InputError(f"{place} has a tab or another hidden character; save it as UTF-8, with one id on each line")
    quoted = re.fullmatch(r'"([^"]|"")*"', line)
    if not quoted and re.search(r"""[,;"]|^'""", line):
        raise InputError(f"{place} is not one id; put an id that has a comma, a semicolon or a quote in double quotes")
    cell = next(csv.reader([line]))[0].strip() if quoted else line
    if _ROUNDED.fullmatch(cell):
        raise InputError(f"{place} has lost digits, as ids do in a spreadsheet; export the ids as text")
    return cell
