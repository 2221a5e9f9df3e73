import subprocess
import sys

import pyarrow.parquet as pq
import pytest
from fastapi.testclient import TestClient

from installcast.serving.service import create_app
from tests.serving.handmade import random_requests

REQUEST = {"features": random_requests(1)[0], "request_id": "r1"}


def logged(market):
    return pq.read_table(market.project.folder / "score_log").to_pylist()


def test_what_was_served_is_all_written_at_a_clean_stop(market):
    market.configure(score_log=True)
    with TestClient(create_app(market.ranker(), market.project.settings.serving)) as client:
        answer = client.post("/v1/rank", json=REQUEST).json()
        client.post("/v1/score", json=REQUEST | {"request_id": "r2", "ads": ["ad001"]})
        client.post("/v1/score", json={"features": {}, "ads": ["ad001"]})
        assert "installcast_pctr_count 1.0" in client.get("/metrics").text
    *ranked, scored = logged(market)
    for place, (row, ad) in enumerate(zip(ranked, answer["ads"], strict=True), start=1):
        assert (row["request_id"], row["ad"], row["place"], row["bucket"]) == ("r1", ad["id"], place, "control")
        assert all(row[name] == ad[name] for name in ("pctr", "pcvr", "price", "model_version"))
        assert (row["dt"], row["hour"]) == (str(row["time"].date()), row["time"].hour)
    assert [row["propensity"] for row in ranked] == [1, None, None]
    assert (scored["request_id"], scored["ad"], scored["price"]) == ("r2", "ad001", None)


def test_a_store_that_fails_loses_nothing_until_the_queue_is_full_and_drops_are_counted(market, monkeypatch):
    monkeypatch.setattr("installcast.serving.score_log.MAX_WAITING_ROWS", 7)
    (blocker := market.project.folder / "score_log").touch()
    market.configure(score_log=True, score_log_seconds=0.01)
    ranker = market.ranker()
    with TestClient(create_app(ranker, market.project.settings.serving)) as client:
        assert [client.post("/v1/rank", json=REQUEST).status_code for _ in range(3)] == [200] * 3
        assert any(client.get("/health").json()["status"] == "degraded" for _ in range(100_000))
        assert "installcast_score_log_dropped_rows_total 3.0" in client.get("/metrics").text
        blocker.unlink()
    assert len(logged(market)) == 6


@pytest.mark.slow
def test_a_program_that_just_ends_writes_its_rows(market):
    market.configure(score_log=True)
    program = f"from installcast import Ranker; r = Ranker({str(market.project.settings.file)!r}); r.rank({REQUEST})"
    subprocess.run([sys.executable, "-c", program], check=True)
    assert len(logged(market)) == 3
