"""`installcast` in real processes that meet a fault. They are forked from one that has the libraries loaded."""

import errno
import multiprocessing
import os
import re
import resource
import signal
from pathlib import Path

from tests.commands.network import command

_PATIENCE_SECONDS = 900
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.faults.preloaded"])


def start(fault, setting, *arguments):
    receiver, sender = _CONTEXT.Pipe(duplex=False)
    process = _CONTEXT.Process(target=_suffer, args=(sender, fault, setting, arguments), daemon=True)
    process.start()
    sender.close()
    return process, receiver


def finish(process, receiver):
    """The command's exit code, output and errors; or -SIGKILL and the point at which it was killed."""
    try:
        assert receiver.poll(_PATIENCE_SECONDS)
        result = receiver.recv()
        process.join(_PATIENCE_SECONDS)
    finally:
        process.kill()
    return (process.exitcode, result, "") if isinstance(result, str) else result


def killed_at_a_new_point(sender, passed):
    """Die as soon as a kind of file has appeared that is not among those `passed`."""
    link, unlink = os.link, Path.unlink

    def reached(action, target):
        area, stage, *_ = [*str(target).rpartition("/workspace/")[2].split("/"), ""]
        name = "/".join(Path(target).parts[-2:]) if stage in ("candidate", "gates") and area == "data" else ""
        point = re.sub(r"\d", "", f"{action} {area}/{stage}/{name}")
        if point not in passed:
            sender.send(point)
            os.kill(os.getpid(), signal.SIGKILL)

    os.link = lambda file, target: link(file, target) or reached("wrote", target)
    Path.unlink = lambda path, **options: (
        unlink(path, **options) or ("/data/" in str(path) and reached("removed", path))
    )


def files_limited_to(_sender, size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def disk_full_at(_sender, part):
    link = os.link

    def failing(file, target):
        if part in str(target):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(target))
        link(file, target)

    os.link = failing


def meeting(_sender, barrier):
    barrier.wait(_PATIENCE_SECONDS)


def new_barrier(parties):
    return _CONTEXT.Barrier(parties)


def _suffer(sender, fault, setting, arguments):
    fault(sender, setting)
    sender.send(command(*arguments))
