import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from installcast.tasks.arrival import take_in
from installcast.tasks.backfill import backfill
from installcast.tasks.run import catch_up, prepare, run
from installcast.tasks.status import status
from tests.commands.network import (
    champion,
    command,
    configure,
    copy_of,
    day,
    manifests,
    promotions,
    rebuilt,
    tables,
    write_day,
)

FORTNIGHT = range(1, 15)
# Daily runs also leave each day's window, and the examples of days before the last window.
EARLIER_EXAMPLES = tuple(f"examples/default/{task}/{day(n)}" for task in ("ctr", "cvr") for n in FORTNIGHT[:-1])


def backfilled(project, first, last, *options):
    return command("backfill", project.settings.file, "--from", day(first), "--to", day(last), *options)


@pytest.fixture(scope="module")
def daily(tmp_path_factory):
    folder = tmp_path_factory.mktemp("daily")
    for number in FORTNIGHT:
        project = configure(folder, days=[number])
        run(project)
    return project


@pytest.mark.slow
def test_a_fortnight_read_four_days_at_a_time_gives_the_tables_of_daily_runs(daily, tmp_path):
    project = configure(tmp_path, days=FORTNIGHT)
    code, output, _ = backfilled(project, 1, 14, "--concurrency", 4, "--json")
    assert code == 0
    stored = tables(project)
    assert len(stored) > 14 * 10
    expected = tables(daily, without=EARLIER_EXAMPLES)
    assert stored == {key: rows for key, rows in expected.items() if key in stored or "day_examples" not in key[0]}
    assert promotions(project) == [json.loads(output)["models"][0]["version"]]
    assert champion(project) == champion(daily)


@pytest.mark.slow
def test_days_taken_in_any_order_while_others_are_prepared_give_the_same_tables(tmp_path):
    """As under Airflow, where each day has a run of its own."""
    ordered, shuffled = (configure(tmp_path / name, days=range(1, 6)) for name in ("ordered", "shuffled"))
    run(ordered)

    def take_day(number):
        for source in shuffled.settings.sources:
            take_in(shuffled, source, day(number))

    with ThreadPoolExecutor(4) as pool:
        for numbers in ([5, 2], [4], [3, 1]):
            list(pool.map(take_day, numbers))
            prepare(shuffled)
    catch_up(shuffled)
    assert tables(shuffled) == tables(ordered)
    assert champion(shuffled) == champion(ordered)


@pytest.mark.slow
def test_correcting_a_day_redoes_what_depends_on_it_and_nothing_else(daily, tmp_path):
    project = copy_of(daily, tmp_path)
    before = manifests(project)
    write_day(tmp_path, 3, seed=1)
    assert backfilled(project, 3, 3)[0] == 0

    redone = [manifests(project)[name] for name in rebuilt(project, before)]
    assert [each.settings["file"] for each in redone if each.kind.startswith("files/")] == ["2024-03-03.csv"]
    changed = [
        each for each in redone if each.digest != before[each.name].digest and not each.kind.startswith("files/")
    ]
    assert {each.day.day for each in changed if each.kind == "admitted/impressions"} == {3}
    # Installs come up to a day later, and are joined to the day before theirs; a snapshot covers two days.
    assert {each.day.day for each in changed if each.kind.startswith("snapshots/")} >= {3, 4}
    assert {each.day.day for each in redone if not each.kind.startswith("files/")} <= {3, 4, 5, 6, 7}
    assert promotions(project) == promotions(daily)
    assert {entry["state"] for entry in status(project)["days"]} == {"complete"}


@pytest.mark.slow
def test_thirty_days_make_one_promotion_and_older_days_make_none(tmp_path):
    log = {"path": "logs/{day}.csv", "columns": {"time": "time", "user": "user", "clicked": "clicked"}}
    project = configure(tmp_path, range(1, 32), logs={"impressions": log}, synthesized={"click_feedback": {"by": []}})
    backfill(project, day(2), day(31), concurrency=4)
    (version,) = promotions(project)
    assert version.startswith("2024-03-31")
    assert backfill(project, day(1), day(1))["served"]
    assert promotions(project) == [version]


@pytest.mark.slow
def test_only_the_stretch_is_read_with_the_copy_of_a_table_that_was_in_force(tmp_path):
    project = configure(tmp_path, days=[1, 8, 9, 10, 15])
    code, output, _ = backfilled(project, 10, 11)
    assert code == 0
    assert "there are no impressions for 1 of the 2 days" in output
    assert (project.lake.days("admitted/impressions"), project.lake.days("admitted/ads")) == ([day(10)], [day(8)])


@pytest.mark.parametrize(
    ("first", "last", "message"),
    [(2, 1, "--to 2024-03-01 is before --from 2024-03-02"), (5, 9000, "no log has a file from 2024-03-05 to 2048")],
)
def test_an_empty_stretch_is_refused(tmp_path, first, last, message):
    project = configure(tmp_path, days=[1])
    code, _, errors = backfilled(project, first, last)
    assert code == 2 and message in errors
    assert manifests(project) == {}
