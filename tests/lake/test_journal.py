import json
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pytest
from pydantic import BaseModel

from installcast.lake import Journal, Lake
from installcast.lake.storage import Storage
from installcast.registry import Release, ReleaseEntry, ReleaseLog, VerticalState


class Count(BaseModel):
    total: int


def one_more(latest):
    return Count(total=latest.total + 1 if latest else 1)


@pytest.fixture
def journal(tmp_path):
    return Journal(Storage(tmp_path), "counts", Count)


def test_racing_writers_lose_no_entry(journal):
    with ThreadPoolExecutor(6) as pool:
        returned = list(pool.map(lambda _: journal.append(one_more).total, range(36)))
    assert sorted(returned) == [entry.total for entry in journal.entries()] == list(range(1, 37))


def test_a_writer_that_loses_decides_again_and_may_withdraw(journal):
    seen = []

    def only_if_first(latest):
        seen.append(latest)
        if latest is None:
            journal.append(lambda _: Count(total=7))
            return Count(total=1)
        return None

    assert journal.append(only_if_first) is None
    assert seen == [None, Count(total=7)]
    assert journal.entries() == [Count(total=7)]


def test_what_a_copy_or_an_editor_leaves_behind_is_no_entry(journal, tmp_path):
    journal.append(one_more)
    for name in (".DS_Store", "._00000001.json", "00000001.json~", "Thumbs.db"):
        (tmp_path / "counts" / name).write_text("junk")
    journal.append(one_more)
    assert journal.entries() == [Count(total=1), Count(total=2)]


def test_verticals_promoted_at_once_all_get_their_champion(tmp_path):
    log = ReleaseLog(Lake(Storage(tmp_path)))

    def promote(vertical):
        release = Release(vertical=vertical, version=f"{vertical}-1", day=date(2026, 3, 1), bundle="b", evaluated="e")
        log.change(
            vertical, lambda _: VerticalState(champion=release), action="promote", version=None, actor="a", reason="r"
        )

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(promote, "aabbccdd"))
    assert {name: release.version for name, release in log.champions().items()} == {v: f"{v}-1" for v in "abcd"}
    assert [entry.number for entry in log.history()] == [1, 2, 3, 4]


def test_storage_lists_whole_folder_names_and_reads_nothing_outside_the_workspace(tmp_path):
    (tmp_path / "secret").write_text("outside")
    storage = Storage(tmp_path / "workspace")
    for key in ("days/1/a", "days/10/b", "days/1/deeper/c"):
        storage.create(key, key.encode())
    assert storage.keys("days/1") == ["days/1/a", "days/1/deeper/c"]
    assert storage.keys("days/2") == storage.keys("days/1/a") == []
    assert not storage.exists("days/1")
    for key in ("../secret", "days/../../secret", str(tmp_path / "secret")):
        with pytest.raises(ValueError, match="not a key within the workspace"):
            storage.get(key)


def test_an_entry_holds_one_vertical_and_follows_those_that_held_them_all(tmp_path):
    def state(vertical, number):
        named = {"vertical": vertical, "version": f"{vertical}-{number}", "bundle": "b", "evaluated": "e"}
        return VerticalState(champion=Release(day=date(2026, 3, 1), **named))

    lake, said = Lake(Storage(tmp_path)), {"action": "promote", "version": None, "actor": "a", "reason": "r"}
    states = {vertical: state(vertical, 1) for vertical in "abc"}
    first = ReleaseEntry(number=1, time="2026-03-02T01:00:00Z", vertical="c", states=states, **said)
    lake.storage.create("releases/00000001.json", first.model_dump_json().encode())
    for vertical in "aba":
        states[vertical] = state(vertical, ReleaseLog(lake).latest().number + 1)
        ReleaseLog(lake).change(vertical, lambda _, vertical=vertical: states[vertical], **said)
        assert ReleaseLog(lake).states() == ReleaseLog(lake).history()[-1].states == states
    stored = json.loads((tmp_path / "releases/00000004.json").read_text())
    assert (stored["format"], list(stored["slots"]), stored["others"]) == (2, ["a"], [1, 3])
    assert ReleaseLog(lake).serving_since()["c"] == first.time
