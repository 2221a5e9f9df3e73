"""Removing forgotten users' ids from JSON: checks' samples and messages, crosses' values, and what people wrote.

An id such as `7` or `anna` may as well be an ad's or a count, so it is the user only where the context says so.
"""

import json
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import sqlglot
from sqlglot import exp

from installcast.ingest.forgotten import MASK, Forgotten, masked
from installcast.lake.storage import Storage
from installcast.schema.columns import stored_name

_DISTINCTIVE_LENGTH = 12
_TEXT_IN_SETTINGS = ("faults", "reasons", "exclusions")  # of a manifest; all its other settings are the user's own


@dataclass(frozen=True)
class DocumentEraser:
    storage: Storage
    forgotten: Forgotten
    columns: Collection[str]  # that hold users' ids

    def erase(self, key: str) -> bool:
        text = self.storage.get(key).decode(errors="surrogateescape")
        try:
            before = json.loads(text)
        except ValueError:
            erased = masked(text, self.forgotten.mentions(text))  # it is damaged already
        else:
            after = self._erased(before, (), ())
            erased = text if json.dumps(after) == json.dumps(before) else json.dumps(after, indent=1)
        if erased != text:
            self.storage.replace(key, erased.encode(errors="surrogateescape"))
        return erased != text

    def _erased(self, node: Any, path: tuple[str, ...], fields: Sequence[Any]) -> Any:
        """`path` has the keys that lead to the node, and `fields` those of the cross that it describes, if any."""
        name = path[-1] if path else ""
        if path[:1] in (("files",), ("inputs",)) or (
            path[:1] == ("settings",) != path and name not in _TEXT_IN_SETTINGS
        ):
            return node
        if isinstance(node, dict):
            of_users = name == "common" and path[-2] in self.columns
            kept = {key: value for key, value in node.items() if not self._is_user(key, of_users)}
            return {key: self._erased(value, (*path, key), node.get("fields", fields)) for key, value in kept.items()}
        if isinstance(node, list):
            return self._erased_list(node, path, fields)
        if not isinstance(node, str):
            return node
        if name in ("condition", "exclusions"):
            return self._condition(node)
        return self._sentence(node) if " " in node or name == "reason" else MASK if self._is_user(node) else node

    def _erased_list(self, items: list[Any], path: tuple[str, ...], fields: Sequence[Any]) -> list[Any]:
        name, forgotten = path[-1] if path else "", self.forgotten
        if name == "shared_ids":
            return [key for key in items if forgotten.hash_of(key) not in forgotten.hashes]
        if name == "samples":
            return [row for row in items if not any(any(forgotten.mentions(str(cell))) for cell in row.values())]
        if name == "values" and len(fields) == len(items):
            of_users = (stored_name(str(field).removesuffix("_cluster")) in self.columns for field in fields)
            return [
                MASK if self._is_user(str(item), sure) else item for item, sure in zip(items, of_users, strict=True)
            ]
        return [self._erased(item, path, fields) for item in items]

    def _is_user(self, text: str, of_users: bool = False) -> bool:
        return (of_users or len(text) >= _DISTINCTIVE_LENGTH) and self.forgotten.is_user(text)

    def _sentence(self, text: str) -> str:
        return masked(text, (span for span in self.forgotten.mentions(text) if self._names_a_user(text, *span)))

    def _names_a_user(self, text: str, start: int, end: int) -> bool:
        found, subject = text[start:end], re.search(r"(\S+) (is )?$", text[max(start - 100, 0) : start])
        return bool(
            len(found) >= _DISTINCTIVE_LENGTH
            or (re.search(r"\d", found) and re.search(r"[^\W\d]", found))
            or text[start - 1 : start] == text[end : end + 1] == "'"
            or (subject and stored_name(subject[1]) in {*self.columns, stored_name("user")})
        )

    def _condition(self, sql: str) -> str:
        """It must go on excluding the same rows of everyone else."""
        if not any(self.forgotten.mentions(sql)):
            return sql
        tree, changed = sqlglot.parse_one(sql, dialect="duckdb"), False
        for literal in list(tree.find_all(exp.Literal)):
            test = literal.find_ancestor(exp.EQ, exp.NEQ, exp.In, exp.NullSafeEQ, exp.NullSafeNEQ, exp.Like, exp.ILike)
            of_users = bool(test and any(stored_name(each.name) in self.columns for each in test.find_all(exp.Column)))
            if self._is_user(literal.name, of_users):
                literal.replace(exp.Literal.string(MASK))
                changed = True
        return tree.sql("duckdb") if changed else sql
