"""`python -m tests.stored.make` stores a workspace of today's format. Run it once a format, and never again."""

import shutil
import tempfile
from pathlib import Path

import pandas as pd

from installcast.lake.manifest import FORMAT_VERSION
from installcast.quality import exclude
from installcast.tasks.predict import predict
from installcast.tasks.release import release
from installcast.tasks.run import run
from tests.commands.network import ADS, configure, day, log_file, write_day


def write_crossed_day(folder, number):
    """Each site gets many more clicks on one rating, which gives the pool a cross to hold."""
    write_day(folder, number, rows=1200)
    rows = pd.read_csv(log_file(folder, number))
    favoured = ((rows["site"] == "news") == (rows["ad"] // 2 % 2 == 1)) & (rows.index % 3 > 0)
    rows.loc[favoured, "clicked"] = 1
    rows.loc[favoured & (rows["ad"] % 2 == 1) & (rows.index % 5 > 1), "installed_at"] = rows["time"]
    rows.to_csv(log_file(folder, number), index=False)


def make(folder):
    """Two champions in turn, with bins, clusters, a cross, snapshots, a pool and an override, from simulated logs."""
    features = {"numeric": ["rating"], "clustered": {"ad": 4}, "crosses": [["category", "site"]]}
    project = configure(folder, features=features, crosses={"methods": ["residual"]}, training={"min_examples": 100})
    write_crossed_day(folder, 1)
    run(project)
    exclude(project, day(2), day(2), "ad = '3'", actor="tests", reason="to store an override")
    write_crossed_day(folder, 2)
    version = run(project)["models"][0]["version"]
    release(project, "promote", "global", version, actor="tests", reason="to store a second champion")

    rows = pd.read_csv(log_file(folder, 2))[:30].drop(columns=["clicked", "installed_at"])
    rows.loc[:2, "ad"] = ADS
    rows.assign(time=f"{day(3)} 12:00:00").to_csv(folder / "rows.csv", index=False)
    predict(project, folder / "rows.csv", folder / "scores.csv")
    # Only what must stay readable is kept, and of the user's files only the table.
    for cache in ("cache", "scratch", "data/examples", "data/aggregates", "data/attributed"):
        shutil.rmtree(project.folder / cache)
    shutil.rmtree(folder / "logs")


if __name__ == "__main__":
    archive = Path(__file__).parent / f"format-{FORMAT_VERSION}"
    if archive.with_suffix(".tar.xz").exists():
        raise SystemExit(f"{archive}.tar.xz exists, and is what later versions are held to")
    with tempfile.TemporaryDirectory() as temporary:
        make(Path(temporary))
        shutil.make_archive(archive, "xztar", temporary)
