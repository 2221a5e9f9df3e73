"""Proposing settings from the first rows of the user's files."""

import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from installcast.config import load_settings
from installcast.ingest.proposal.features import propose_features
from installcast.ingest.proposal.provider import find_media_sources
from installcast.ingest.proposal.sampling import sample_files
from installcast.ingest.proposal.sources import propose_sources
from installcast.ingest.proposal.writing import write_settings
from installcast.lake.engine import DuckDB
from installcast.schema.errors import InputError

__all__ = ["propose_settings"]


def propose_settings(files: Sequence[Path]) -> str:
    """Validated, commented YAML for files or folders. Its paths are absolute, so it can be saved anywhere."""
    with tempfile.TemporaryDirectory() as folder, closing(DuckDB(Path(folder), memory_gb=2)) as engine:
        sources = propose_sources(engine, sample_files(engine, files, Path(folder)))
        text = write_settings(sources, propose_features(engine, sources), find_media_sources(engine, sources))
        draft = Path(folder, "draft.yaml")
        draft.write_text(text, encoding="utf-8")
        try:
            load_settings(draft)
        except InputError as error:
            cause = str(error).removeprefix(f"{draft}: ")
            raise InputError(f"{files[0]}: the files do not show all that the settings need: {cause}") from None
    return text
