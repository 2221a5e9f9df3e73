"""Past click and conversion rates by user, supply or demand, smoothed and cut into a few buckets.

A bucket stands for a fixed range of lift over the window's overall rate, so it means the same on every day. The
buckets divide the lifts from 1/8 to 8 evenly on a log scale, and the outermost take all that lies beyond.
"""

from collections.abc import Mapping, Sequence
from datetime import date
from itertools import pairwise
from typing import Any

from installcast.features.artifact import Snapshot
from installcast.features.feature import KEY, USER, Feature, Synthesis, Window, ad_streams, column_of, resolve_key
from installcast.features.sql_fragments import counts_by, doublings, lift, ratio, total
from installcast.lake import Output, Project
from installcast.lake.engine import Engine

_DOUBLINGS_COVERED = 6
_RATE_OF = {"clicks": "ctr", "conversions": "cvr"}


class ClickFeedback(Feature):
    def __init__(self, project: Project, name: str) -> None:
        super().__init__(project, name)
        chosen = project.settings.synthesized.click_feedback
        self._buckets = chosen.buckets
        self._names = {resolve_key(project.settings, by, "synthesized.click_feedback.by"): by for by in chosen.by}
        self._streams = ad_streams(project.settings)

    @property
    def definition(self) -> Mapping[str, Any]:
        return {"by": sorted(self._names.values()), "buckets": self._buckets, "streams": self._streams}

    @property
    def reads(self) -> Mapping[str, Sequence[str]]:
        return dict.fromkeys(self._streams, sorted(key.column for key in self._names if key != USER))

    def aggregate(self, engine: Engine, day: date, output: Output) -> None:
        for key in self._names:
            engine.write(counts_by(key.column, self._streams), output.path(key.column))

    def snapshot(self, engine: Engine, window: Window, output: Output) -> Snapshot:
        sums = ", ".join(f"{total(stream)} AS {stream}" for stream in self._streams)
        overall = ", ".join(f"{total(stream)} AS all_{stream}" for stream in self._streams)
        main = self._streams[0]
        values = [doublings(ratio(f"NULLIF({main}, 0)", window.days_with(main)))]
        for trials, outcomes in pairwise(self._streams):
            values.append(self._bucket(lift(outcomes, f"{trials} * {ratio(f'all_{outcomes}', f'all_{trials}')}")))
        for key, by in self._names.items():
            named = zip(values, self._field_names(by), strict=True)
            select = f"""
                SELECT {KEY}, {", ".join(f"{value} AS {column_of(name)}" for value, name in named)}
                FROM (SELECT {KEY}, {sums} FROM daily_{key.column} GROUP BY {KEY}) AS counts
                CROSS JOIN (SELECT {overall} FROM daily_{key.column}) AS overall"""
            engine.write(select, output.path(key.column))
        return Snapshot()

    def synthesis(self) -> Synthesis:
        tables = (self.looked_up(key.column, key, self._field_names(by)) for key, by in self._names.items())
        return sum(tables, Synthesis())

    def _field_names(self, by: str) -> list[str]:
        return [f"{by}_past_{measure}" for measure in ("traffic", *(_RATE_OF[stream] for stream in self._streams[1:]))]

    def _bucket(self, lifted: str) -> str:
        # Rounded first, since engines differ in the last digit of a logarithm.
        position = f"ROUND((LOG2({lifted}) / {_DOUBLINGS_COVERED} + 0.5) * {self._buckets}, 9)"
        return f"CAST(CAST(LEAST(GREATEST(FLOOR({position}), 0), {self._buckets - 1}) AS INTEGER) AS VARCHAR)"
