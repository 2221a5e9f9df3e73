"""One joint fit on several of Spark's executors. Each reads its rows from the workspace, and they add up their sums.

Spark's barrier mode starts them together and notices a loss, and `torch.distributed` moves the sums.
"""

import logging
import resource
import socket
import tempfile
import uuid
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from installcast.lake import Runtime
from installcast.lake.kind import BUILDING
from installcast.lake.project import storage_at
from installcast.lake.storage import SHARDS, Storage
from installcast.schema.mapped import mapped, mapping_in, release_pages
from installcast.solver import Design, Posterior, fit_joint

logger = logging.getLogger(__name__)

FEWEST_SHARDED_ROWS = 250_000  # fewer are fitted before the executors would have started
_TRIES = 3
_LONGEST_WAIT = timedelta(minutes=10)  # for another shard's sums


class ShardReport(NamedTuple):
    peak_bytes: int
    bytes_summed: int


def fit_on_shards(design: Design, labels: NDArray[Any], **options: Any) -> Posterior:
    """`fit_joint`, in this process unless shards are wanted and the rows are many."""
    runtime = BUILDING.get()
    if runtime is None or runtime.shards == 1 or len(labels) < FEWEST_SHARDED_ROWS:
        return fit_joint(design, labels, **options)
    return fit_on_executors(runtime, runtime.shards, design, labels, **options)[0]


def fit_on_executors(
    runtime: Runtime, shards: int, design: Design, labels: NDArray[Any], **options: Any
) -> tuple[Posterior, list[ShardReport]]:
    storage, folder = runtime.lake.storage, f"{SHARDS}/{uuid.uuid4().hex}"
    by_row = {"labels": labels} | {
        name: values for name in ("offsets", "row_weights") if (values := options.pop(name, None)) is not None
    }
    if start := options.get("start"):
        options["start"] = _without_rows(start)
    sizes = {name: design.size(name) for name in design.fields}
    try:
        for shard in range(shards):
            rows = slice(len(labels) * shard // shards, len(labels) * (shard + 1) // shards)
            arrays = {name: values[rows] for name, values in by_row.items()} | _design_arrays(design.take(rows))
            _write(storage, f"{folder}/rows-{shard}", arrays)
        results = _run(runtime.spark(), shards, _Job(storage.address(""), folder, sizes, options))
        posterior, keys, reports = zip(*results, strict=True)
        parts = [_read(storage, key) for key in keys]
        whole = {name: mapped(np.concatenate([part[name] for part in parts])) for name in parts[0]}
        return replace(posterior[0], **whole), list(reports)
    finally:
        for key in storage.keys(folder):
            storage.delete(key)


@dataclass(frozen=True)
class _Job:
    workspace: str
    folder: str
    sizes: dict[str, int]  # of the fields, in the design's order
    options: dict[str, Any]


def _run(spark: Any, shards: int, job: _Job) -> list[tuple[Posterior, str, ShardReport]]:
    """Spark does not repeat a barrier stage whose results are collected. A fit changes nothing, so this can."""
    from py4j.protocol import Py4JJavaError

    sent = spark.sparkContext.broadcast(job)
    stage = spark.sparkContext.parallelize(range(shards), shards).barrier().mapPartitions(partial(_fit_shard, sent))
    try:
        for _ in range(_TRIES - 1):
            try:
                return list(stage.collect())
            except Py4JJavaError as error:
                logger.warning("a shard was lost, so the fit starts again: %s", str(error.java_exception)[:300])
        return list(stage.collect())
    finally:
        sent.destroy()


def _fit_shard(sent: Any, _: object) -> Iterator[tuple[Posterior | None, str, ShardReport]]:
    """On an executor."""
    from pyspark import BarrierTaskContext

    job: _Job = sent.value
    context = BarrierTaskContext.get()
    shard, over_shards = context.partitionId(), _AllReduce(context)
    with tempfile.TemporaryDirectory() as folder, mapping_in(Path(folder)):
        storage = storage_at(job.workspace, Path(folder))
        arrays = _read(storage, f"{job.folder}/rows-{shard}")
        design = _design_of(arrays, job.sizes)
        given: dict[str, Any] = {**job.options, **arrays}
        fitted = fit_joint(design, **given, over_shards=over_shards)
        key = f"{job.folder}/margins-{context.taskAttemptId()}"
        _write(storage, key, {"left_out": fitted.left_out, "row_margins": fitted.row_margins})
    report = ShardReport(1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, over_shards.bytes_summed)
    yield None if shard else _without_rows(fitted), key, report


class _AllReduce:
    """It listens only on the address that Spark gave the executor."""

    def __init__(self, context: Any) -> None:
        import torch.distributed

        distributed: Any = torch.distributed  # its stubs lack the options that choose an address
        shard, tasks = context.partitionId(), context.getTaskInfos()
        hosts = [task.address.rpartition(":")[0] for task in tasks]
        listener = socket.create_server((hosts[shard], 0))
        port = int(context.allGather(str(listener.getsockname()[1]))[0])
        own = {} if shard else {"master_listen_fd": listener.detach()}
        listener.close()
        store = distributed.TCPStore(hosts[0], port, len(tasks), not shard, _LONGEST_WAIT, **own)
        gloo = distributed.ProcessGroupGloo
        options = gloo._Options()
        options._devices, options._timeout = [gloo.create_device(hosts[shard])], _LONGEST_WAIT
        self._group, self._tensor = gloo(store, shard, len(tasks), options), torch.from_numpy
        self.bytes_summed = 0

    def __call__(self, sums: NDArray[np.float64]) -> NDArray[np.float64]:
        self._group.allreduce([self._tensor(sums)]).wait()
        self.bytes_summed += sums.nbytes
        return sums


def _without_rows(posterior: Posterior) -> Posterior:
    return replace(posterior, left_out=np.zeros(0), row_margins=np.zeros(0, np.float32))


_LIST_PARTS = ("data", "indices", "indptr")


def _design_arrays(design: Design) -> dict[str, NDArray[Any]]:
    """Named by the fields' places, since their names are the user's."""
    arrays = {f"codes_{place}": codes for place, codes in enumerate(design.columns)}
    for place, matrix in enumerate(design.lists.values(), len(design.columns)):
        arrays |= {f"{part}_{place}": getattr(matrix, part) for part in _LIST_PARTS}
    return arrays


def _design_of(arrays: dict[str, NDArray[Any]], sizes: dict[str, int]) -> Design:
    """Takes its arrays out of `arrays`."""
    codes: dict[str, Any] = {}
    for place, (name, size) in enumerate(sizes.items()):
        if f"codes_{place}" in arrays:
            codes[name] = arrays.pop(f"codes_{place}")
        else:
            parts = tuple(arrays.pop(f"{part}_{place}") for part in _LIST_PARTS)
            codes[name] = csr_array(parts, (len(parts[2]) - 1, size))
    return Design.of(codes, sizes)


def _write(storage: Storage, key: str, arrays: dict[str, NDArray[Any]]) -> None:
    with storage.scratch() as scratch:
        with zipfile.ZipFile(scratch / "arrays", "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
                release_pages()
        storage.upload(key, scratch / "arrays")


def _read(storage: Storage, key: str) -> dict[str, NDArray[Any]]:
    with np.load(storage.local(key)) as archive:
        return {name: mapped(archive[name]) for name in archive.files}
