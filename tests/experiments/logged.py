"""Small logs with known totals, put in the lake as ingest and the checks would leave them."""

from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from installcast.lake import Step
from installcast.schema.hashing import stable_hash
from installcast.tasks.analyse import analysis_as_of
from installcast.tasks.attribute import attribute

START = datetime.fromisoformat("2026-03-01")
ATTRIBUTES = ("vertical", "campaign", "bucket", "target_cpi")


def settings(without=(), **experiments):
    impressions = {role: role for role in ("impression_id", "time", "user", *ATTRIBUTES)}
    clicks = {role: role for role in ("click_id", "impression_id", "time", "spend")}
    logs = {"impressions": impressions, "clicks": clicks, "conversions": {"click_id": "click_id", "time": "time"}}
    return {
        "logs": {
            name: {"path": f"{name}.csv", "columns": {role: role for role in roles if role not in without}}
            for name, roles in logs.items()
            if name not in without
        },
        "features": {"demand": ["ad"]},
        "experiments": experiments,
    }


def served(count, *, clicks=0, installs=0, price=1.0, day=0, **columns):
    """`count` impressions at noon, each to a user of its own, of which the first are clicked and install at once."""
    defaults = {"vertical": "mail", "campaign": "chess", "bucket": "control", "target_cpi": 2.0}
    places = np.arange(count)
    rows = pd.DataFrame({**defaults, **columns, "day": day + 0.5, "clicked": places < clicks, "price": price})
    return rows.assign(lag_days=np.where(places < installs, 0, np.nan))


def drawn(seed, bucket, *, users=2000, days=2, ctr=0.3, cvr=0.3, price=0.5, campaigns=1, lag_days=0.0, target_cpi=2.5):
    """Ten impressions a user, at random times. Installs take up to `lag_days`, evenly."""
    random, count = np.random.default_rng(seed), users * 10
    clicked = random.random(count) < ctr
    installed = clicked & (random.random(count) < cvr)
    return pd.DataFrame(
        {
            "user": [f"{bucket}-{user}" for user in range(users)] * 10,
            "vertical": "mail",
            "campaign": random.integers(campaigns, size=count).astype(str),
            "bucket": bucket,
            "target_cpi": target_cpi,
            "day": random.random(count) * days,
            "clicked": clicked,
            "price": price,
            "lag_days": np.where(installed, random.random(count) * lag_days, np.nan),
        }
    )


def admit(project, *parts):
    """Installs that come after the last day of impressions are not yet known."""
    rows = pd.concat(parts, ignore_index=True)
    rows["id"] = rows.index.astype(str)
    users = rows["user"] if "user" in rows else rows["id"]
    impressions = pd.DataFrame({f"c_{name}": rows[name].astype("str") for name in ATTRIBUTES})
    impressions["user_id"] = users
    impressions["user_key"] = pd.array([None if pd.isna(user) else stable_hash(user) for user in users], "Int64")
    _admit(project, "impressions", impressions, rows["id"], rows["day"])
    clicks = rows[rows["clicked"]]
    charges = pd.DataFrame({"parent_id": clicks["id"], "spend": clicks["price"]})
    _admit(project, "clicks", charges, "c" + clicks["id"], clicks["day"])
    installs = rows[rows["day"] + rows["lag_days"] < np.ceil(rows["day"].max())]
    parents = pd.DataFrame({"parent_id": "c" + installs["id"]})
    _admit(project, "conversions", parents, "i" + installs["id"], installs["day"] + installs["lag_days"])
    attribute(project)
    return project


def analysed(project, *parts, day=None):
    return analysis_as_of(admit(project, *parts), day)


def _admit(project, name, rows, ids, days):
    times = (START + pd.to_timedelta((days * 86_400).astype(int), unit="s")).astype("datetime64[us]")
    rows = rows.assign(
        event_id=ids, row_key=ids.map(stable_hash), event_time=times, arrival_time=times, serve_time=times
    )
    for number, part in rows.groupby(days.astype(int)):

        def write(output, part=part):
            pq.write_table(pa.Table.from_pandas(part, preserve_index=False), output.path("events"))
            columns = {column: column[2:] for column in part if column.startswith("c_")}
            first_time = part["event_time"].min().isoformat()
            output.facts |= {"rows": len(part), "blocked": False, "first_time": first_time, "columns": columns}

        day = (START + timedelta(days=int(number))).date().isoformat()
        project.lake.ensure(Step(f"admitted/{name}", day, write, settings={"rows": len(part)}))
