from concurrent.futures import ThreadPoolExecutor

import pytest

from installcast.registry import ReleaseLog
from installcast.release.promotion import promote_candidate
from installcast.schema.errors import DamagedError, InputError
from installcast.tasks.gate import run_gates
from installcast.tasks.release import release
from installcast.tasks.train import ensure_candidate
from tests.release.shop import DAYS, configure, retrain, state


def manually(project, action, version=None, **more):
    return release(project, action, "global", version, actor="kim", reason="a test", **more)


def history(project):
    return [(entry.action, entry.actor) for entry in ReleaseLog(project.lake).history()]


def test_old_days_never_replace_a_newer_champion(project):
    newest, _ = retrain(project, 3)
    assert [retrain(project, number)[1]["action"] for number in (1, 2)] == ["kept", "kept"]
    assert (state(project).champion.version, len(history(project))) == (newest.version, 1)


def test_racing_writers_make_one_entry(project):
    record = run_gates(project, ensure_candidate(project, "global", DAYS[3]))
    with ThreadPoolExecutor(8) as pool:
        actions = list(pool.map(lambda _: promote_candidate(project, record)[0], range(8)))
    assert (actions, len(history(project))) == (["promoted"] * 8, 1)


def test_a_candidate_does_not_replace_a_champion_that_it_was_not_compared_with(project):
    record = run_gates(project, ensure_candidate(project, "global", DAYS[3]))
    retrain(project, 2)
    assert promote_candidate(project, record)[0] == "kept"
    assert retrain(project, 3)[1]["action"] == "promoted"


def test_a_rollback_holds_until_resumed_and_its_version_does_not_return(project):
    first, second = retrain(project, 1)[0], retrain(project, 2)[0]
    assert manually(project, "rollback")["version"] == first.version
    third, decision = retrain(project, 3)
    assert (third.outcome, decision["action"]) == ("passed", "kept")
    with pytest.raises(InputError, match="a rollback holds"):
        manually(project, "approve", third.version)
    assert not manually(project, "resume")["held"]
    assert retrain(project, 2) == (second, {"action": "kept", "version": second.version, "reason": WITHDRAWN})
    assert retrain(project, 3)[1]["action"] == "promoted"
    assert history(project)[2:] == [("rollback", "kim"), ("resume", "kim"), ("promote", "installcast")]


WITHDRAWN = "this version was taken out of service manually; `installcast promote` brings it back"


def test_a_second_rollback_goes_further_back(project):
    versions = [retrain(project, number)[0].version for number in (1, 2, 3)]
    assert [manually(project, "rollback")["version"] for _ in range(2)] == [versions[1], versions[0]]
    with pytest.raises(InputError, match="no earlier champion"):
        manually(project, "rollback")
    assert manually(project, "promote", versions[2])["held"]


def test_a_damaged_model_is_not_rolled_back_to(project):
    first, second = retrain(project, 2)[0], retrain(project, 3)[0]
    (project.folder / first.release.bundle / "cvr.npz").unlink()
    with pytest.raises(DamagedError):
        manually(project, "rollback")
    assert state(project).champion.version == second.version


def test_approval(project, folder):
    project = configure(folder, release={"promotion": "approval"})
    older, newer = retrain(project, 2), retrain(project, 3)
    assert (older[1]["action"], newer[1]["action"], history(project)) == ("awaiting_approval", "awaiting_approval", [])
    assert manually(project, "approve")["version"] == newer[0].version
    assert not manually(project, "approve", newer[0].version)["changed"]
    with pytest.raises(InputError, match="a later day"):
        manually(project, "approve", older[0].version)


def test_a_rejected_candidate_is_promoted_only_by_force(project, folder):
    retrain(configure(folder, features={"user": ["colour"]}), 2)
    project = configure(folder)
    rejected, _ = retrain(project, 3)
    with pytest.raises(InputError, match="--force"):
        manually(project, "promote", rejected.version)
    assert manually(project, "promote", rejected.version, force=True)["version"] == rejected.version


def test_challengers_follow_the_settings(project, folder):
    project = configure(folder, release={"promotion": "challenger"})
    assert [retrain(project, number)[1]["action"] for number in (1, 3, 2)] == ["promoted", "challenger", "kept"]
    assert (state(project).champion.day, state(project).challengers["challenger"].share) == (DAYS[1], 0)
    record, _ = retrain(configure(folder, release={"promotion": "challenger", "challenger_share": 0.1}), 3)
    assert state(project).challengers["challenger"].share == 0.1
    manually(project, "promote", record.version)
    assert (state(project).champion.day, state(project).challengers) == (DAYS[3], {})


def test_a_recipe_serves_its_bucket_until_it_is_made_the_default(project, folder):
    colour = {"user": ["colour"]}
    project = configure(folder, recipes={"colour": {"share": 0.2, "features": colour}})
    champion, _ = retrain(project, 3)
    record, decision = retrain(project.with_recipe("colour"), 3)
    assert (decision["action"], record.compared_with.version) == ("challenger", champion.version)
    challenger = state(project).challengers["colour"]
    assert (challenger.release.version, challenger.share) == (record.version, 0.2)
    assert state(project).champion.version == champion.version

    assert retrain(configure(folder, features=colour), 3)[1]["action"] == "promoted"
    assert state(project).challengers == {}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"recipes": {"control": {}}}, "built-in bucket"),
        ({"recipes": {"new": {"share": 0.6}}, "release": {"challenger_share": 0.5}}, "more than 1"),
        ({"release": {"gates": {"max_bias": 0.8}}}, "release.gates.max_bias"),
    ],
)
def test_wrong_settings(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        configure(tmp_path, **changes)


def test_a_rollback_after_a_manual_promotion_returns_to_the_champion_just_before(project, folder):
    for number in (1, 3):
        second = retrain(project, number)[0].version
    third = retrain(project, 2)[0].version
    manually(project, "promote", third)
    assert manually(project, "rollback")["version"] == second


def test_a_repeated_request_acts_once_even_if_it_changed_nothing_at_first(project):
    versions = [retrain(project, number)[0].version for number in (1, 2, 3)]
    assert not manually(project, "resume", request="first")["changed"]
    with ThreadPoolExecutor(4) as pool:
        done = list(pool.map(lambda _: manually(project, "rollback", request="second"), range(4)))
    assert sorted(each["changed"] for each in done) == [False, False, False, True]
    manually(project, "rollback", request="second")
    manually(project, "resume", request="first")
    assert (state(project).champion.version, state(project).held) == (versions[1], True)


def test_a_rejection_is_logged_and_not_asked_about_again(project, folder):
    project = configure(folder, release={"promotion": "approval"})
    record, _ = retrain(project, 3)
    assert manually(project, "reject", record.version)["summary"].startswith(f"{record.version} is rejected.")
    assert (history(project), retrain(project, 3)[1]["action"]) == ([("reject", "kim")], "kept")
    assert manually(project, "approve", record.version)["version"] == record.version
    with pytest.raises(InputError, match="is the champion already"):
        manually(project, "reject", record.version)


def test_a_new_limit_does_not_rewrite_the_champions_record(project, folder):
    champion, _ = retrain(project, 2)
    strict = configure(folder, release={"gates": {"min_gain": 0.9}})
    assert (retrain(strict, 2)[0], retrain(strict, 3)[0].outcome) == (champion, "failed")
