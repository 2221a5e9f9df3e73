"""The state of one fit: weights, each row's margin, and the passes that keep the two in step."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial

import numpy as np

from installcast.solver import kernels
from installcast.solver.design import Codes
from installcast.solver.kernels import Bytes, Doubles, Singles

SMALLEST_CHUNK = 50_000  # Rows. Fewer are done before another thread has woken.
MOST_CHUNKS = 8
ROWS_PER_SUM = 8  # Each chunk has its own sums to clear and merge, so a field of many codes gets fewer chunks.


@dataclass(frozen=True)
class FieldState:
    """A column with its penalties. The intercept is a field of one code with no penalty."""

    codes: Codes
    weights: Doubles
    l2: float
    l1: float

    @property
    def column(self) -> tuple[Bytes, int]:
        """The codes as the kernels take them: bytes and a width."""
        return self.codes.view(np.uint8), self.codes.itemsize

    def penalty(self) -> float:
        return float(self.l2 / 2 * np.square(self.weights).sum() + self.l1 * np.abs(self.weights).sum())


def chunk_bounds(rows: int, codes: int) -> list[tuple[int, int]]:
    """Cut rows into a power of two of chunks. The cut ignores the number of threads, so results do too."""
    wanted = min(rows // SMALLEST_CHUNK, max(rows // (ROWS_PER_SUM * codes), 2), MOST_CHUNKS)
    chunks = 1 << max(wanted.bit_length() - 1, 0)
    return [(rows * chunk // chunks, rows * (chunk + 1) // chunks) for chunk in range(chunks)]


class Objective:
    """The penalised loss at the fields' weights.

    `state` has shape (3, rows): margins, labels and row weights. It arrives with the offsets as its margins.
    """

    def __init__(self, fields: Sequence[FieldState], state: Singles, pool: Executor, threads: int) -> None:
        self.fields, self.state = fields, state
        self._pool, self._threads = pool, threads
        self._offsets = state[0].copy()
        self._steps = np.zeros(max(len(field.weights) for field in fields), np.float32)

        chunks = [chunk_bounds(state.shape[1], len(field.weights)) for field in fields]
        shapes = [
            (len(bounds), len(field.weights) * (kernels.LANES if field.codes.itemsize == 1 else 1), 2)
            for field, bounds in zip(fields, chunks, strict=True)
        ]
        scratch = np.empty(max(2 * copies * slots for copies, slots, _ in shapes))
        self._passes: list[tuple[FieldState, list[Callable[[], None]], Doubles]] = []
        for index, (field, bounds, shape) in enumerate(zip(fields, chunks, shapes, strict=True)):
            sums = np.ndarray(shape, buffer=scratch)
            moved, summed = fields[index - 1].column, field.column
            jobs: list[Callable[[], None]] = [
                partial(kernels.move_and_sum, start, stop, state, *moved, self._steps, *summed, part)
                for (start, stop), part in zip(bounds, sums, strict=True)
            ]
            self._passes.append((field, jobs, sums.reshape(-1, len(field.weights), 2)))

    def sweep(self) -> float:
        """Take one Newton step in each field, and return the predicted decrease."""
        decrease = 0.0
        self._steps.fill(0)  # The first pass has no earlier step to apply.
        for field, jobs, sums in self._passes:
            self._run(jobs)
            decrease += kernels.newton_step(sums, field.weights, field.l2, field.l1, self._steps)
        self._move([(self.fields[-1], self._steps)])
        return decrease

    def refresh_margins(self) -> None:
        """Compute the margins anew, after the weights were set from outside."""
        self.state[0] = self._offsets
        self._move([(field, field.weights.astype(np.float32)) for field in self.fields if field.weights.any()])

    def value(self) -> float:
        margins, labels, row_weights = self.state
        # numpy vectorises log but not log1p, and the difference is below float32's precision in the sum.
        losses = np.log(1 + np.exp(-np.abs(margins))) + (np.maximum(margins, 0) - labels * margins)
        return float((row_weights * losses).sum(dtype=np.float64)) + sum(field.penalty() for field in self.fields)

    def _move(self, moves: Sequence[tuple[FieldState, Singles]]) -> None:
        def move_chunk(start: int, stop: int) -> None:
            for field, steps in moves:
                kernels.move(start, stop, self.state[0], *field.column, steps)

        self._run([partial(move_chunk, *rows) for rows in chunk_bounds(self.state.shape[1], 1)])

    def _run(self, jobs: Sequence[Callable[[], None]]) -> None:
        """This thread works through the jobs too, so on busy cores it never waits for a thread that has not begun."""
        waiting = iter(jobs)

        def work() -> None:
            for job in waiting:
                job()

        others = [self._pool.submit(work) for _ in range(min(self._threads, len(jobs)) - 1)]
        work()
        for other in others:
            if not other.cancel():
                other.result()
