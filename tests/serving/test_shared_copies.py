"""Workers are stood in for by rankers that each have their own `MappedFiles` of one folder."""

import errno
import pickle
import tempfile
from datetime import date

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from installcast import Ranker
from installcast.model.id_spellings import IdMap
from installcast.serving import id_index, mapped_files
from installcast.serving.id_index import IdIndex
from installcast.serving.mapped_files import MappedFiles, remove_abandoned_folders, service_folder
from tests.erasure.searching import forget
from tests.serving.handmade import random_model, random_requests, random_tables
from tests.serving.random_terms import RandomTerms
from tests.serving.test_ids_and_values import IDS

REQUESTS = [{"features": request} for request in random_requests(10)]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(mapped_files, "SMALLEST_MAPPED", 0)
    return service_folder()


def worker(project, folder):
    return Ranker(project, copies=MappedFiles(folder, None))


def files_in(folder):
    return {file.name for file in (folder / "mapped").iterdir()}


def answers(ranker, requests=REQUESTS):
    return [(ranker.rank(each), ranker.explain(each | {"ads": ["ad001"]})) for each in requests]


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.lists(st.sampled_from([*IDS[:-1], "", "é"]) | st.text(max_size=3), unique=True))
def test_an_index_finds_what_a_dictionary_finds(keys):
    given = pa.array(["before", *keys], pa.string())[1:], np.arange(len(keys))
    index, expected = pickle.loads(pickle.dumps(IdIndex.of(*given, default=-1))), IdMap(*given, default=-1)
    for text in (*IDS, *keys, "", "other", "\ud800"):
        assert index[text] == expected[text]
        assert text is None or (text in index) == (text in expected)


def test_a_second_worker_reads_and_packs_nothing_and_answers_as_a_lone_ranker(make_project, folder, monkeypatch):
    terms = RandomTerms(make_project, 0)
    requests = [{"features": terms.request()} for _ in range(10)]
    expected = answers(Ranker(terms.project), requests)
    monkeypatch.setattr(id_index, "MOST_IN_A_DICTIONARY", 3)
    first = worker(terms.project, folder)
    for builder in ("loading.load_bundle", "scorers.TermPacker", "scorers.AdIndex"):
        monkeypatch.delattr(f"installcast.serving.{builder}")
    (users,) = (terms.project.folder / "data/admitted/users").rglob("*.parquet")
    users.unlink()
    assert answers(worker(terms.project, folder), requests) == answers(first, requests) == expected


def test_a_file_goes_when_the_last_worker_has_left_it(market, folder):
    first, second = worker(market.project, folder), worker(market.project, folder)
    before = files_in(folder)
    market.store(random_tables(7), date(2026, 3, 3))
    for vertical in ("global", "mail"):
        market.promote(vertical, f"newer {vertical}", {"ctr": random_model(5)})
    assert first.refresh()
    assert files_in(folder) > before
    assert second.refresh()
    assert not files_in(folder) & before
    first.update_ads({first.rank(REQUESTS[0]).ads[0].id: {"paused": True}})
    assert second.refresh()
    assert len(files_in(folder)) == len(before)
    assert answers(first) == answers(second) == answers(market.ranker())


def test_forgotten_users_leave_the_files(market, folder):
    def is_held():
        return any(b"a person" in file.read_bytes() for file in (folder / "mapped").iterdir())

    market.store({"admitted/users": {"c_user_id": ["a person", "u1"], "c_age_group": ["old"] * 2}}, date(2026, 3, 3))
    workers = [worker(market.project, folder) for _ in range(2)]
    assert is_held()
    forget(market.project, "a person")
    assert [each.refresh() for each in workers] == [True, True]
    assert not is_held()


def test_a_full_disk_leaves_a_worker_its_own_copy(market, folder, monkeypatch, caplog):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("os.rename", full)
        ranker = worker(market.project, folder)
    assert (answers(ranker), files_in(folder)) == (answers(market.ranker()), set())
    assert "keeps its own copy: No space left" in caplog.text


def test_a_killed_services_folder_is_removed_and_a_running_ones_stays(folder):
    running, killed = MappedFiles(folder, None), service_folder()
    MappedFiles(killed, None)
    remove_abandoned_folders()
    assert (folder.exists(), killed.exists(), running.get("key", list)) == (True, False, [])


def test_a_folder_that_others_can_write_is_refused(folder):
    folder.chmod(0o777)
    with pytest.raises(PermissionError, match="open to other users"):
        MappedFiles(folder, None)
