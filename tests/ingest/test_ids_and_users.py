import pyarrow as pa

from installcast.schema.hashing import stable_hash
from tests.ingest.ingesting import events, ingest, log, parquet, row, settings

ZERO_ID = "00000000-0000-0000-0000-000000000000"


def test_twenty_digit_neighbours_stay_distinct(make_project):
    ids = ["18446744073709551616", "18446744073709551617"]
    lines = "".join(
        f'{{"id": {id}, "time": 1772438400, "user": {id}, "ad": 1, "price": 1, "clicked": false}}\n' for id in ids
    )
    for name, content in {"log.csv": log(*(row(id, user=id) for id in ids)), "log.jsonl": lines}.items():
        assert events(make_project(settings(name), {name: content}), "event_id", "user_id") == [(id, id) for id in ids]


def test_late_zeros_a_blank_and_namibia_survive(make_project):
    ads = [*map(str, range(1, 30_000)), "007", "", "NA", "null", "1e5"]
    project = make_project(settings(), {"log.csv": log(*(row(f"{n:06d}", ad=ad) for n, ad in enumerate(ads)))})
    assert [ad for _, ad in events(project, "event_id", "c_ad")] == [ad or None for ad in ads]


def test_an_id_is_the_same_in_csv_and_parquet(make_project):
    typed = parquet(
        id=["b", "c"],
        time=pa.array([1772438400] * 2, pa.timestamp("s")),
        user=pa.array([2**64 - 1, None], pa.uint64()),
        ad=[7.0, float("nan")],  # as pandas stores whole numbers once one is blank
        price=[1.5, 2.0],
        clicked=[True, False],
    )
    project = make_project(settings("log.*"), {"log.csv": log(row("a", user=2**64 - 1, ad=7)), "log.parquet": typed})
    user = str(2**64 - 1)
    assert events(project, "event_id", "user_id", "user_key", "c_ad") == [
        ("a", user, stable_hash(user), "7"),
        ("b", user, stable_hash(user), "7"),
        ("c", None, None, None),
    ]


def test_placeholders_are_no_user(make_project):
    users = [ZERO_ID, ZERO_ID.replace("-", ""), "unknown", "", "0"]
    rows = [row(number, user=user, clicked=1) for number, user in enumerate(users)]
    project = make_project(settings(placeholder_users=["unknown"]), {"log.csv": log(*rows)})
    expected = [*((str(number), None, None) for number in range(4)), ("4", "0", stable_hash("0"))]
    assert events(project, "event_id", "user_id", "user_key") == expected
    assert events(project, "parent_id", "user_id", "user_key", stream="clicks") == expected
    # Rows with no user are split by this key, so they must not share one.
    assert len(set(events(project, "row_key"))) == len(users)


def test_identical_rows_with_no_id_are_separate_events(make_project):
    given = settings()
    del given["logs"]["impressions"]["columns"]["impression_id"]
    assert len(set(events(make_project(given, {"log.csv": log(row(), row())}), "event_id"))) == 2


def test_an_id_that_a_spreadsheet_rounded_is_quarantined(make_project):
    project = make_project(settings(), {"log.csv": log(row("1e10"), row("1.84467E+19"), row("b", user="1.2E+15"))})
    facts = ingest(project)["impressions"]["2026-03-02"].facts
    assert (facts["rows"], facts["quarantined"]) == (1, 2)
    assert facts["first_bad_row"].startswith("log.csv: line 3: id '1.84467E+19' has lost digits")
