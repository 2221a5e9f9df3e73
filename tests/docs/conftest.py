import gzip

import numpy as np
import pandas as pd
import pytest

from tests.conftest import REAL_LOGS


def simulated_clicks(rows=6000):
    """In the layout of TalkingData's sample, with the ids that the pages send."""
    random = np.random.default_rng(0)
    times = pd.Series(pd.Timestamp("2017-11-07") + pd.to_timedelta(random.integers(3 * 86_400, size=rows), "s"))
    sizes = {"ip": 2000, "app": 24, "device": 3, "os": 20, "channel": 30}
    clicks = pd.DataFrame({name: random.integers(size, size=rows) for name, size in sizes.items()})
    installed = random.random(rows) < np.where(clicks["app"] % 3 == 1, 0.4, 0.03)
    reported = (times + pd.Timedelta(minutes=5)).where(installed)
    return clicks.assign(click_time=times, attributed_time=reported, is_attributed=installed.astype(int))


@pytest.fixture
def with_sample(tmp_path):
    """A folder with train_sample.csv, which is simulated where the real one is absent."""
    if (real := REAL_LOGS / "talkingdata_clicks.csv.gz").is_file():
        (tmp_path / "train_sample.csv").write_bytes(gzip.decompress(real.read_bytes()))
    else:
        simulated_clicks().to_csv(tmp_path / "train_sample.csv", index=False)
    return tmp_path
