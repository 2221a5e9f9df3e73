"""Hashes that are part of the stored format, and so are the same on every machine and engine."""

import hashlib
import json
import re


def stable_hash(text: str) -> int:
    """The first eight bytes of the text's MD5, little-endian, shifted right by one to fit a signed integer."""
    return int.from_bytes(hashlib.md5(text.encode(), usedforsecurity=False).digest()[:8], "little") >> 1


def fingerprint(value: object) -> str:
    """Identify JSON-like content, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:20]


def safe_name(text: str) -> str:
    """Stand in for a user's text in a path or an SQL identifier. Distinct texts get distinct names."""
    if re.fullmatch(r"[a-z0-9]+(_[a-z0-9]+)*", text) and len(text) <= 48:
        return text
    readable = re.sub(r"[^a-z0-9]+", "_", text.casefold()).strip("_")[:32]
    return f"{readable}__{fingerprint(text)[:10]}"
