from collections import Counter
from datetime import date

import numpy as np
import pytest

from installcast.registry import VerticalState
from installcast.schema.errors import DamagedError, NotReadyError
from tests.serving.handmade import random_model, random_tables
from tests.serving.storing import set_state

REQUEST = {"User ID": "u3", "slot": "front", "os": "7", "depth": "2", "ts": "2026-03-03T12:00:00Z"}
USERS = [f"user {number}" for number in range(2000)]


def best(ranker, **changes):
    return ranker.rank({"features": REQUEST | changes}).ads[0]


def buckets(ranker, slot="front"):
    return [ranker.rank({"features": {"User ID": user, "slot": slot}, "ads": []}).bucket for user in USERS]


def truncate(market, key):
    path = market.project.folder / key
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2])
    return lambda: path.write_bytes(content)


def test_a_new_champion_catalogue_and_snapshot_are_taken_up(market):
    ranker, before = market.ranker(), market.auction(REQUEST)[0]
    assert not ranker.refresh()
    market.store(random_tables(7), date(2026, 3, 3))
    assert best(ranker).ecpm == pytest.approx(before[4])
    assert ranker.refresh()
    assert best(ranker).ecpm == pytest.approx(market.auction(REQUEST)[0][4])
    models = {"ctr": random_model(5), "cvr": random_model(6)}
    market.promote("global", "newer", models)
    assert ranker.refresh()
    assert best(ranker).model_version == "newer"
    assert best(ranker).ecpm == pytest.approx(market.auction(REQUEST, models=models)[0][4])


def test_a_damaged_champion_leaves_the_old_one_and_holds_back_no_other(market):
    ranker = market.ranker()
    damaged = market.promote("global", "newer", {"ctr": random_model(5)}, previous=(market.releases["global"],))
    mend = truncate(market, f"{damaged.bundle}/ctr.npz")
    market.promote("mail", "newer mail", {"ctr": random_model(6), "cvr": random_model(7)})
    ranker.refresh()
    for each in (ranker, market.ranker()):
        assert (best(each).model_version, best(each, slot="inbox").model_version) == ("global", "newer mail")
        assert "cannot serve newer" in each.problems[0]
    mend()
    assert ranker.refresh()
    assert (best(ranker).model_version, ranker.problems) == ("newer", [])


@pytest.mark.parametrize("kind", ["admitted/ads", "snapshots/keenness/x"])
def test_a_damaged_table_leaves_the_old_one(market, kind):
    ranker = market.ranker()
    before = best(ranker)
    truncate(market, market.store({kind: random_tables(7)[kind]}, date(2026, 3, 3))[kind].files["events"][0])
    assert not ranker.refresh()
    for each in (ranker, market.ranker()):
        assert best(each) == before
        assert f"{kind}/2026-03-03 is missing or damaged" in each.problems[0]


def test_a_damaged_release_log_stops_no_request(market):
    ranker = market.ranker()
    market.project.lake.storage.create("releases/00000009.json", b"{")
    assert not ranker.refresh()
    assert best(ranker).model_version == "global"
    assert "cannot refresh" in ranker.problems[0]


def test_with_nothing_sound_to_serve_the_ranker_does_not_start(market):
    for release in market.releases.values():
        truncate(market, f"{release.bundle}/ctr.npz")
    with pytest.raises(DamagedError, match="checksum"):
        market.ranker()


def test_a_vertical_with_no_model_and_no_global_one_is_refused(market):
    set_state(market.project, "global", VerticalState())
    ranker = market.ranker()
    assert best(ranker, slot="inbox").pcvr is None
    with pytest.raises(NotReadyError, match="no champion serves this vertical"):
        best(ranker)


def test_users_are_divided_by_share_and_stay_where_they_are(market):
    market.challenge("global", {"challenger": 0.1, "wide": 0.3})
    first = buckets(market.ranker())
    shares = {bucket: count / len(USERS) for bucket, count in Counter(first).items()}
    assert shares == pytest.approx({"control": 0.6, "challenger": 0.1, "wide": 0.3}, abs=0.03)
    assert buckets(market.ranker(), slot="inbox") == first
    market.challenge("global", {"challenger": 0.2, "wide": 0.4})
    assert all(old in (new, "control") for old, new in zip(first, buckets(market.ranker()), strict=True))
    market.configure(bucket_salt="again")
    assert np.mean(np.array(buckets(market.ranker()))[np.array(first) == "wide"] == "wide") == pytest.approx(
        0.4, abs=0.06
    )


def test_the_hash_is_the_documented_one(market):
    from hashlib import md5

    market.challenge("global", {"wide": 0.3})
    points = [int.from_bytes(md5(f"bucket::{user}".encode()).digest()[:8], "little") / 2**64 for user in USERS]
    assert buckets(market.ranker()) == ["wide" if point < 0.3 else "control" for point in points]


def test_a_challenger_answers_its_bucket(market):
    models = market.challenge("global", {"challenger": 1})
    ranker = market.ranker()
    assert best(ranker).model_version == "challenger"
    assert best(ranker).ecpm == pytest.approx(market.auction(REQUEST, models=models)[0][4])
    assert best(ranker, slot="inbox").model_version == "mail+challenger"
    anonymous = ranker.rank({"features": REQUEST | {"User ID": "u0"}})
    assert (anonymous.bucket, anonymous.ads[0].model_version) == ("control", "global")


def test_a_challenger_in_shadow_scores_the_winners_and_decides_nothing(market):
    before = best(market.ranker())
    models = market.challenge("global", {"challenger": 0})
    ranker = market.ranker()
    winner = best(ranker)
    assert (winner.id, winner.price, winner.model_version) == (before.id, before.price, "global")
    shadow = winner.shadow["challenger"]
    pctr, pcvr = market.expected(REQUEST, [{"ad_id": winner.id}], models)
    assert (shadow.pctr, shadow.pcvr) == pytest.approx((pctr[0], pcvr[0]))
    assert ranker.score({"features": REQUEST, "ads": [winner.id]}).ads[0].shadow == {"challenger": shadow}
