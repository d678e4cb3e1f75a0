"""Ends all of a job's processes when one of them fails or is stopped.

On GPUs, an orderly exit waits for the other processes, while they wait for this one to go on working.
"""

import os
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

_STARTED_BY = "SONOFIT_STARTED_BY"  # the process id of the command, for the processes that Lightning starts
_SECONDS_TO_TIDY_UP = 10


@contextmanager
def ending_together() -> Iterator[None]:
    with _watched():
        try:
            yield
        except BaseException as error:
            if not _has_peers():
                raise
            status = error.code if isinstance(error, SystemExit) and isinstance(error.code, int) else None
            try:
                if status is None:
                    traceback.print_exc()
                sys.stdout.flush()
                sys.stderr.flush()
            finally:
                _end_all(1 if status is None else status)


def is_lost_peer(error: RuntimeError) -> bool:
    return _has_peers() and any(f"Connection {how} by peer" in str(error) for how in ("reset", "closed"))


def _has_peers() -> bool:
    is_initialized = getattr(sys.modules.get("torch.distributed"), "is_initialized", None)
    return bool(is_initialized and is_initialized())


@contextmanager
def _watched() -> Iterator[None]:
    """By a thread, since no signal handler runs while a process waits for the others, and Lightning's own waits too."""
    parent = os.getppid() if os.environ.get(_STARTED_BY) == str(os.getppid()) else None
    os.environ[_STARTED_BY] = str(os.getpid())
    signals, writer = socket.socketpair()
    writer.setblocking(False)
    before = signal.set_wakeup_fd(writer.fileno())
    if hasattr(os, "register_at_fork"):  # a signal to a loading process is not one to the job
        os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))
    threading.Thread(target=_watch, args=(signals, parent), daemon=True).start()
    try:
        yield
    finally:
        signal.set_wakeup_fd(before)
        writer.close()


def _watch(signals: socket.socket, parent: int | None) -> None:
    signals.settimeout(1)
    with signals:
        while parent in (None, os.getppid()):
            with suppress(TimeoutError):
                if not (number := signals.recv(1)):
                    return
                if number[0] in (signal.SIGINT, signal.SIGTERM) and _has_peers():
                    time.sleep(_SECONDS_TO_TIDY_UP)
                    _end_all(128 + number[0])
    _end_all(1)


def _end_all(status: int) -> NoReturn:
    """With those that Lightning started. torchrun and srun end the ones that they started."""
    import psutil

    try:
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                child.kill()
    finally:
        os._exit(status)
