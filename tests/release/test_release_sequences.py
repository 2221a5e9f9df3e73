"""Random sequences of runs and of people's actions, against a small model of what should serve."""

import shutil
from contextlib import suppress
from dataclasses import dataclass, field

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from installcast.registry import ReleaseLog
from installcast.release.promotion import promote_candidate
from installcast.schema.errors import InputError
from installcast.tasks.gate import run_gates
from installcast.tasks.release import release
from installcast.tasks.train import ensure_candidate
from tests.release.shop import DAYS, configure

ACTIONS = ("run", "run for approval", "approve", "reject", "promote", "rollback", "resume", "repeat")
STEPS = st.lists(st.tuples(st.sampled_from(ACTIONS), st.sampled_from([1, 2, 3])), min_size=4, max_size=14)


@dataclass
class Expected:
    """A model is the number of its day."""

    champions: list = field(default_factory=list)  # the last serves
    held: bool = False
    withdrawn: set = field(default_factory=set)
    rejected: set = field(default_factory=set)

    def act(self, action, day):
        serving = self.champions[-1] if self.champions else 0
        may = day > serving and not self.held and day not in self.withdrawn
        if action == "resume":
            self.held = False
        elif action == "reject" and day != serving:
            self.rejected.add(day)
        elif action == "rollback" and len(self.champions) > 1:
            self.withdrawn.add(self.champions.pop())
            self.held = True
            self.serve(self.champions[-1])
        elif action == "promote":
            self.withdrawn |= {serving} if serving > day else set()
            self.serve(day)
        elif may and (action == "approve" or (action == "run" and day not in self.rejected)):
            self.serve(day)

    def serve(self, day):
        self.champions = [*(each for each in self.champions if each != day), day]
        self.withdrawn.discard(day)
        self.rejected.discard(day)


def test_what_serves_is_what_was_asked_for(project, folder):
    records = {day: run_gates(project, ensure_candidate(project, "global", DAYS[day])) for day in (1, 2, 3)}
    runs = {"run": project, "run for approval": configure(folder, release={"promotion": "approval"})}

    @settings(max_examples=40, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
    @given(STEPS)
    def follows(steps):
        shutil.rmtree(project.folder / "releases", ignore_errors=True)
        expected, answered = Expected(), []
        for number, (action, day) in enumerate(steps):
            if action in runs:
                compared = {"compared_with": ReleaseLog(project.lake).state("global").champion}
                promote_candidate(runs[action], records[day].model_copy(update=compared))
            elif action == "repeat":
                for request in answered:
                    release(project, **request)
            else:
                version = None if action in ("rollback", "resume") else records[day].version
                request = {"action": action, "vertical": "global", "version": version, "request": str(number)}
                with suppress(InputError):
                    release(project, **(request := request | {"actor": "kim", "reason": "a test"}))
                    answered.append(request)
            expected.act(action, day)
            state = ReleaseLog(project.lake).state("global")
            champions = [DAYS.index(each.day) for each in (*state.previous[::-1], state.champion) if each]
            assert (champions, state.held) == (expected.champions, expected.held)

    follows()
