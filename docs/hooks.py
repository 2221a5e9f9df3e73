"""Puts examples/ into the site, so that the pages' links to it work there as they do in a checkout."""

from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]


def on_files(files, config):
    for path in sorted((ROOT / "examples").rglob("*")):
        if path.is_file() and {"workspaces", "__pycache__"}.isdisjoint(path.relative_to(ROOT).parts):
            files.append(File.generated(config, path.relative_to(ROOT).as_posix(), abs_src_path=str(path)))
    return files


def on_page_markdown(markdown, **_):
    return markdown.replace("../examples/", "examples/")
