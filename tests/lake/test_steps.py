import os
from datetime import date

import pytest

from installcast.lake import Lake, Step
from installcast.lake.storage import Storage
from installcast.schema.errors import DamagedError, InputError


@pytest.fixture
def lake(tmp_path):
    return Lake(Storage(tmp_path / "workspace"))


def writing(text, kind="notes", key="2026-03-01", builds=None, digest=None, **arguments):
    def build(output):
        if builds is not None:
            builds.append(text)
        output.digest = digest
        if text is not None:
            output.path("note", "note.txt").write_text(text)

    return Step(kind, key, build, **arguments)


def read(lake, manifest, table="note"):
    return [path.read_text() for path in lake.paths([manifest], table)]


def test_a_fresh_step_is_not_built_again(lake):
    builds = []
    first, second = (lake.ensure(writing("hello", builds=builds)) for _ in range(2))
    assert builds == ["hello"]
    assert first == second == lake.manifest("notes", date(2026, 3, 1))
    assert read(lake, first) == ["hello"]


@pytest.mark.parametrize("change", [{"settings": {"limit": 2}}, {"version": 2}])
def test_other_settings_or_another_version_make_a_step_stale(lake, change):
    before = lake.ensure(writing("old", settings={"limit": 1}))
    step = writing("new", **{"settings": {"limit": 1}} | change)
    assert lake.fresh(step) is None
    assert read(lake, lake.ensure(step)) == ["new"]
    assert read(lake, before) == ["old"]  # a reader that holds the old manifest is not disturbed


def test_only_a_change_of_an_inputs_content_makes_a_step_stale(lake):
    def downstream(revision, digest):
        source = lake.ensure(writing("x", "source", settings={"revision": revision}, digest=digest))
        return writing("derived", inputs=[source])

    lake.ensure(downstream(1, "same rows"))
    assert lake.fresh(downstream(2, "same rows"))
    assert not lake.fresh(downstream(3, "other rows"))


def test_the_order_of_inputs_and_settings_makes_no_difference(lake):
    one, two = (lake.ensure(writing("x", kind)) for kind in ("one", "two"))
    lake.ensure(writing("y", inputs=[one, two], settings={"a": 1, "b": 2}))
    assert lake.fresh(writing("y", inputs=[two, one], settings={"b": 2, "a": 1}))


def test_a_lost_file_is_built_again_in_its_place(lake):
    before = lake.ensure(writing("hello"))
    lake.paths([before], "note")[0].unlink()
    assert lake.fresh(writing("hello")) is None
    assert lake.ensure(writing("hello")) == before
    assert read(lake, before) == ["hello"]


def test_a_failed_build_leaves_the_last_result_and_no_scratch(lake):
    def fail(output):
        output.path("note", "note.txt").write_text("half")
        raise RuntimeError

    before = lake.ensure(writing("whole"))
    with pytest.raises(RuntimeError):
        lake.ensure(Step("notes", before.key, fail, version=2))
    assert lake.manifest("notes", before.key) == before
    assert lake.storage.keys("data") == before.files["note"]
    assert list((lake.storage.folder / "scratch").iterdir()) == []


def pair(text, during=lambda: None):
    def build(output):
        for name in ("weights", "checksum"):
            output.path("pair", name).write_text(text)
        during()

    return Step("models", "2026-03-01", build)


def test_files_of_a_killed_build_are_not_mixed_with_those_of_the_next(lake):
    lake.storage.create(f"data/models/2026-03-01/{pair('').fingerprint}/weights", b"killed")
    assert read(lake, lake.ensure(pair("second")), "pair") == ["second", "second"]


def test_twin_builds_both_go_on_with_the_first_to_commit(lake):
    slow = lake.ensure(pair("slow", during=lambda: lake.ensure(pair("quick"))))
    assert read(lake, slow, "pair") == ["quick", "quick"]
    assert lake.versions("models", "2026-03-01") == [slow]


def test_files_and_their_names_reach_the_disk_before_the_manifest_appears(lake, monkeypatch):
    flushed, at_link, link = [], {}, os.link
    monkeypatch.setattr(os, "fsync", lambda descriptor: flushed.append(os.fstat(descriptor).st_ino))
    monkeypatch.setattr(os, "link", lambda file, target: at_link.update({target: set(flushed)}) or link(file, target))
    lake.ensure(writing("hello"))
    file, manifest = at_link
    assert (file.name, manifest.name) == ("note.txt", "00000001.json")
    assert {path.stat().st_ino for path in (file, file.parent, manifest)} <= at_link[manifest]


def test_a_manifest_reads_back_as_it_was_built(lake):
    def build(output):
        output.facts = {"auc": float("nan"), "pair": ("a", "b"), "day": date(2026, 3, 1)}

    built = lake.ensure(Step("figures", "all", build))
    assert built.facts == {"auc": None, "pair": ["a", "b"], "day": "2026-03-01"}
    assert lake.manifest("figures", "all") == built


def test_days_are_found_by_kind_and_date(lake):
    for number, text in ((1, "first"), (3, None), (6, "last")):
        lake.ensure(writing(text, "events/clicks", f"2026-03-0{number}"))
    lake.ensure(writing("other", "events/clicks_old", "2026-03-02"))
    lake.ensure(writing("deeper", "events/clicks/extra", "2026-03-04"))
    assert [day.day for day in lake.days("events/clicks")] == [1, 3, 6]
    assert [found.day.day for found in lake.between("events/clicks", date(2026, 3, 2), date(2026, 3, 6))] == [3, 6]
    assert lake.as_of("events/clicks", date(2026, 3, 5)).day.day == 3
    assert lake.newest_holding("events/clicks", "note", date(2026, 3, 5)).day.day == 1
    assert lake.as_of("events/clicks", date(2026, 2, 28)) is None
    assert len(lake.names()) == 5


def test_a_workspace_of_a_newer_format_is_refused(tmp_path):
    (tmp_path / "workspace.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match=r"has format 2, written by a newer installcast.*upgrade"):
        Lake(Storage(tmp_path))


@pytest.mark.parametrize("content", ["", "{", "[]", '{"format": "one"}', '{"kind": 3}', "\0\0\0\0"])
def test_a_damaged_manifest_is_named(lake, content):
    lake.ensure(writing("hello"))
    (lake.storage.folder / "manifests/notes/2026-03-01/00000001.json").write_text(content)
    with pytest.raises(DamagedError, match=r"notes/2026-03-01/00000001\.json is missing or damaged"):
        lake.manifest("notes", "2026-03-01")
