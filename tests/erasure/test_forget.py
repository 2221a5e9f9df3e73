"""A network whose users are numbers, as its ads are, and one of whom has a UUID."""

import shutil

import pandas as pd
import pytest

from installcast import Ranker
from installcast.lake import Project
from installcast.lake.storage import Storage
from installcast.model import load_bundle
from installcast.quality.overrides import exclude, overrides
from installcast.registry import ReleaseLog
from installcast.schema.hashing import fingerprint
from installcast.tasks.run import prepare, read_files, run
from installcast.tasks.status import serving_problems, status
from tests.commands.network import SETTINGS, configure, copy_of, day, log_file, write_day
from tests.erasure.searching import forget, traces
from tests.ingest.ingesting import stored

UUID = "6f1c2a9e-77b0-4c35-9d1e-0a5b3c8e2f47"
LOG = SETTINGS["logs"]["impressions"]
CHANGES = {
    "logs": {"impressions": LOG | {"columns": LOG["columns"] | {"request_id": "request"}}},
    "tables": {"users": {"path": "users.csv", "key": "member", "joins": "user"}},
    "features": {"user": ["user", "age"], "crosses": [["user", "category"]]},
    "synthesized": {"click_feedback": {"by": ["user", "ad"]}},
    "training": {"l2": None, "min_count": 1},
    "serving": {"score_log": True},
}


def write_logs(folder, number):
    write_day(folder, number)
    log = pd.read_csv(log_file(folder, number), dtype=str)
    log.loc[::12, ["user", "clicked"]] = UUID.upper(), "1"  # enough rows to be taken for a shared id
    log.loc[1::400, "user"] = "7"
    log["request"] = "r" + log["id"]
    broken = f"z,{UUID},8,1,news,0,,r\nx,yesterday,{UUID},1,news,0,,r\ny,{day(number)},{UUID},1,news,0,,r,extra\n"
    log_file(folder, number).write_text(log.to_csv(index=False) + broken)


def pctr(ranker, user, request_id=None):
    request = {"features": {"user": user, "site": "news"}, "ads": ["7", "8"], "request_id": request_id}
    return [ad.pctr for ad in ranker.score(request).ads]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("network")
    users = [UUID, *map(str, range(1500))]
    pd.DataFrame({"member": users, "age": [len(user) % 3 for user in users]}).to_csv(folder / "users.csv", index=False)
    for number in (1, 2):
        write_logs(folder, number)
    project = configure(folder, **CHANGES)
    read_files(project)
    prepare(project)
    exclude(
        project, day(1), day(1), f"user IN ('{UUID}', 7, '9') AND ad = 7", actor="a test", reason=f"{UUID} is a bot"
    )
    assert run(project)["served"]
    ranker = Ranker(project, day=day(2))
    for request_id in ("r2-0", "r2-2"):
        pctr(ranker, "any", request_id)
    ranker.close()
    shutil.copytree(project.folder / "data/files", project.folder / "damaged/data/files")
    shutil.copytree(folder / "logs", project.folder / "scratch/tmpofakill_")
    return project


@pytest.fixture
def project(trained, tmp_path):
    return copy_of(trained, tmp_path)


def test_no_trace_is_left_and_none_comes_back(project):
    held = {"/".join(name.split("/")[:2]) for name in traces(project.folder, [UUID])}
    kinds = ("files", "quality", "attributed", "aggregates", "snapshots", "day_examples", "candidate", "gates")
    assert held >= {*(f"data/{kind}" for kind in kinds), "manifests/files", "manifests/examples", "damaged/data"}
    done = forget(project, UUID, "nobody-that-is-known", reason=f"{UUID} asked")
    assert (done["users"], done["found"]) == (2, 1)
    assert traces(project.folder, [UUID]) == []
    logged = pd.concat(map(pd.read_parquet, (project.folder / "score_log").rglob("*.parquet")))
    assert set(logged["request_id"]) == {"r2-2"}
    assert [each["state"] for each in status(project)["days"]] == ["stale", "stale"]
    assert serving_problems(project) == []

    prepare(project)
    erased = stored(project, project.lake.between("events/impressions", day(1), day(2)), "event_id", "user_id")
    assert len(erased) == 2 * (2000 - 167)
    shutil.rmtree(project.folder / "data/files")  # so that every log is read again
    assert run(project)["served"]
    assert stored(project, project.lake.between("events/impressions", day(1), day(2)), "event_id", "user_id") == erased
    assert traces(project.folder, [UUID]) == []


def test_no_trace_is_left_in_what_executors_wrote(project):
    storage, folder = project.lake.storage, f"data/parts/{'a' * 32}"

    def as_part(key):
        storage.create(part := f"{folder}/{fingerprint(key)}.parquet", storage.get(key))
        storage.delete(key)
        return part

    def in_parts(manifest):
        files = {table: list(map(as_part, keys)) for table, keys in manifest.files.items()}
        return manifest.model_copy(update={"files": files})

    for kind in ("attributed", "aggregates", "snapshots"):
        for name in project.lake.names(kind):
            project.lake.amend(*name, in_parts)
    storage.create(f"{folder}/uncommitted.parquet", UUID.encode())
    storage.create(f"data/shards/{'b' * 32}/rows-0", UUID.encode())
    parts = storage.keys(folder)
    assert len(traces(project.folder / folder, [UUID])) > 4
    forget(project, UUID)
    assert traces(project.folder, [UUID]) == []
    assert set(parts) - set(storage.keys(folder)) == {f"{folder}/uncommitted.parquet"}
    assert serving_problems(project) == []


def test_a_running_ranker_drops_them_and_others_keep_their_scores(project):
    ranker = Ranker(project, day=day(3))
    before = {user: pctr(ranker, user) for user in (UUID, "7", "8", "stranger")}
    assert before["stranger"] not in (before[UUID], before["7"], before["8"])
    forget(project, UUID, "7")
    assert ranker.refresh()
    strangers = dict.fromkeys((UUID, "7"), before["stranger"])
    assert {user: pctr(ranker, user) for user in before} == before | strangers

    model = load_bundle(project.lake, ReleaseLog(project.lake).champions()["global"].bundle).models["ctr"]
    unnamed = [code for value, code in model.encoders["user"].spellings() if value.startswith("(forgotten")]
    (own,) = (table.weights for table in model.tables if table.fields == ("user",))
    assert own[unnamed].tolist() == [own[0]] * 2
    assert overrides(project)[0].condition.endswith("IN ('(forgotten)', '(forgotten)', '9') AND ad = 7")


@pytest.mark.slow
def test_a_forget_that_is_killed_leaves_a_champion_and_the_next_finishes_it(project, monkeypatch):
    replace, points = Storage.replace, []

    def dying(storage, key, *arguments, **options):
        replace(storage, key, *arguments, **options)
        point = key.split("/")[1], key.rpartition(".")[2]
        if point not in points and point[0] in ("files", "gates"):
            points.append(point)
            raise KeyboardInterrupt

    monkeypatch.setattr(Storage, "replace", dying)
    for users in ([UUID], *[["8"]] * 9):
        try:
            forget(Project.open(project.settings.file), *users)
            break
        except KeyboardInterrupt:
            assert serving_problems(project) == []
    assert {("files", "parquet"), ("gates", "json"), ("gates", "npz")} <= set(points)
    assert traces(project.folder, [UUID]) == []
    prepare(project)
    events = project.lake.manifest("events/impressions", day(2))
    assert events.facts["rows"] == len(stored(project, [events], "event_id"))
