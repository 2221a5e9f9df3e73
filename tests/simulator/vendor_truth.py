"""Holding a workspace that was built on the vendor feed against the simulator's truth."""

import pyarrow.parquet as pq

from installcast.attribution import arrival_days, arrivals
from installcast.simulator import read_truth
from installcast.tasks.predict import score_file
from tests.ingest.ingesting import stored


def credited_impressions(project):
    """The impression of each install that was credited, sorted."""
    days = arrival_days(project, "conversions")
    return stored(project, arrivals(project, "conversions", days[0], days[-1]), "example_id")


def creditable_impressions(folder, until):
    truth = read_truth(folder).to_pandas()
    return sorted(truth["impression_id"][truth["creditable_at"].dt.tz_localize(None) < until])


def pcvr_over_truth(project, folder):
    """By platform, the mean score of the matchable clicks over their mean true probability."""
    impressions, file = pq.read_table(folder / "impressions"), project.folder / "scored.parquet"
    pq.write_table(impressions, file)
    scores = impressions.select(["impression_id"]).to_pandas().assign(score=score_file(project, file)["pcvr"])
    clicks = (
        read_truth(folder).to_pandas().query("clicked and matchable").merge(scores.drop_duplicates("impression_id"))
    )
    sums = clicks.groupby("os", observed=True)[["score", "pcvr"]].sum()
    return dict(sums["score"] / sums["pcvr"])
