"""Which rows, values and lines of a file stand for a user."""

import json
import shutil

import pytest

from installcast.erasure.documents import DocumentEraser
from installcast.erasure.users_file import read_users
from installcast.ingest import part_writer
from installcast.ingest.forgotten import Forgotten
from installcast.lake import Project
from installcast.lake.storage import Storage
from installcast.schema.errors import InputError
from tests.cluster.conftest import stub  # noqa: F401
from tests.commands.network import command
from tests.erasure.searching import forget, traces
from tests.ingest.ingesting import events, ingest, log, row, settings

UUID = "6f1c2a9e-77b0-4c35-9d1e-0a5b3c8e2f47"
THREE_LOGS = {
    "impressions": (
        {"impression_id": "id", "user": ["idfa", "gaid"]},
        "id,idfa,gaid,ad",
        "i1,u1,g1,1 i2,u2,,1 i3,u1,,1",
    ),
    "clicks": ({"click_id": "id", "impression_id": "shown"}, "id,shown,idfa", "c1,i1, c2,i2, c3,lost,u1"),
    "conversions": ({"conversion_id": "id", "click_id": "click"}, "id,click", "v1,c1 v2,c2"),
}


def test_rows_are_followed_by_any_of_their_ids_and_through_joins(make_project):
    logs = {name: {"path": f"{name}.csv", "columns": roles} for name, (roles, _, _) in THREE_LOGS.items()}
    files = {f"{name}.csv": "\n".join([header, *rows.split()]) for name, (_, header, rows) in THREE_LOGS.items()}
    project = make_project({"logs": logs, "features": {"demand": ["ad"]}}, files)
    assert events(project, "event_id") == ["i1", "i2", "i3"]
    forget(project, "g1")
    for _ in range(2):
        assert [events(project, "event_id", stream=name) for name in THREE_LOGS] == [["i2"], ["c2"], ["v2"]]
        shutil.rmtree(project.folder / "data")


def test_both_files_of_a_large_day_lose_their_rows(make_project, monkeypatch):
    monkeypatch.setattr(part_writer, "FEWEST_ROWS_SPLIT", 10)
    others, theirs = [row(number) for number in range(10)], [row(name, user=UUID) for name in "aab"]
    project = make_project(settings(), {"log.csv": log(*others, *theirs)})
    assert len(events(project, "event_id")) == 12 and list(project.folder.rglob("*-may-repeat.parquet"))
    forget(project, UUID)
    (day,) = ingest(project)["impressions"].values()
    assert (day.facts["rows"], day.facts["duplicates"]) == (10, 0) and traces(project.folder, [UUID]) == []


def test_users_can_be_kept_out_of_a_new_workspace_and_the_others_keep_their_positions(make_project, tmp_path):
    given = settings(columns={"time": "time", "user": "user", "clicked": "clicked"})
    project = make_project(given, {"log.csv": log(row(user="7.0", ad="8"), row(user="8", ad="7"))})
    (users := tmp_path / "users.txt").write_text("7\n")
    code, output, _ = command("forget", project.settings.file, "--users", users, "--reason", "asked for")
    assert code == 0 and "Users forgotten: 1, of whom 0 had stored rows" in output and "- your own logs" in output
    assert events(project, "event_id", "user_id", "c_ad") == [("260302-1", "8", "7")]


@pytest.mark.usefixtures("stub")
def test_in_a_bucket_every_machine_drops_its_copies(make_project, tmp_path, monkeypatch, request):
    def machine(name):
        monkeypatch.setenv("INSTALLCAST_CACHE", name)
        return Project.open(tmp_path / "installcast.yaml")

    content = log(row("a", user=UUID), row("b", time=UUID), row("c"))
    make_project(settings() | {"workspace": "s3://models"}, {"log.csv": content})
    assert events(worker := machine("worker"), "user_id") == [UUID, "u1"] and traces(worker.folder, [UUID])
    forget(own := machine("own"), UUID)
    assert traces(own.folder, [UUID]) == traces(machine("worker").folder, [UUID]) == []
    (tmp_path / "bucket").mkdir()
    for number, stored in enumerate(request.getfixturevalue("stub").objects.values()):
        (tmp_path / "bucket" / str(number)).write_bytes(stored)
    assert traces(tmp_path / "bucket", [UUID]) == []
    assert events(machine("worker"), "user_id") == ["u1"]


def test_a_short_id_is_erased_from_documents_only_where_it_is_a_users(tmp_path):
    def document(user, samples):
        return {
            "strongest": {"fields": ["user", "ad"], "cells": [{"values": [user, "7"]}]},
            "reason": f"where user is {user}, 7 of 2026-03-07's rows; if '{user}' is a placeholder",
            "columns": {"c_ad": {"common": {"7": 1}}, "c_user": {"common": {"7": 1} if samples else {}}},
            "samples": [{"user": "8"}, *samples],
        }

    storage = Storage(tmp_path)
    storage.create("report.json", json.dumps(document("7", [{"user": "7"}])).encode())
    assert DocumentEraser(storage, Forgotten().plus(["7"]), {"c_user"}).erase("report.json")
    assert json.loads(storage.get("report.json")) == document("(forgotten)", [])


@pytest.mark.parametrize(
    "content",
    [f"7\n{UUID}", f"\ufeffUser\r\n 7.0 \r\n\r\n{UUID.upper()}\r\n7", f'"7",,\n"{UUID}",,\n{"0" * 32}\nNULL'],
)
def test_the_users_file_is_read_as_people_save_it(make_project, tmp_path, content):
    project = make_project(settings(), {"users.txt": content})
    assert read_users(tmp_path / "users.txt", project.settings) == {"7", UUID}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("u1\nu2,2026-03-01", "line 2 is not one id"),
        ("u1\tu2", "line 1 has a tab"),
        ("1.23457E+19", "line 1 has lost digits"),
        ("u1".encode("utf-16"), "not text in UTF-8"),
        ("user\n\n", "it lists no user"),
    ],
)
def test_a_users_file_in_doubt_is_refused(make_project, tmp_path, content, cause):
    project = make_project(settings(), {"users.txt": content})
    with pytest.raises(InputError, match=cause):
        read_users(tmp_path / "users.txt", project.settings)


def test_logs_with_no_user_are_refused(make_project):
    with pytest.raises(InputError, match=r"logs\.impressions\.columns\.user: missing"):
        forget(make_project(settings(columns={"clicked": "clicked"})), "u1")
