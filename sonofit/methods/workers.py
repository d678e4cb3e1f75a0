"""What loading processes need of a machine, and what to say when one fails.

torch passes their tensors through /dev/shm, of which a container has 64 MB by default, and through a socket in the
temporary folder. It hangs if the one is full or the path of the other too long.
"""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from sonofit.console import log
from sonofit.errors import InputError
from sonofit.ranks import Ranks

_SHARED_MEMORY = Path("/dev/shm")
_ON_THEIR_WAY = 4  # batches of each process: two made ahead, one in use, and one to spare for other jobs
_LONGEST_TEMPORARY_PATH = 70  # a socket's path has about 104 bytes, of which multiprocessing takes 32


def worker_count(wanted: int | None, ranks: Ranks) -> int:
    """For each device. On a CPU, loading processes would only take time from the model."""
    if wanted is None:
        wanted = min(4, (os.cpu_count() or 1) // 4) if ranks.device.type == "cuda" else 0
    if wanted and len(os.fsencode(tempfile.gettempdir())) > _LONGEST_TEMPORARY_PATH:
        _warn_of_none(f"the path in TMPDIR has over {_LONGEST_TEMPORARY_PATH} characters. Set a shorter one")
        return 0
    return wanted


def shared_room() -> float:
    return shutil.disk_usage(_SHARED_MEMORY).free if _SHARED_MEMORY.is_dir() else float("inf")


def fits_shared_memory(batch_bytes: int, processes: int) -> bool:
    """`processes` are all that load on this machine."""
    return batch_bytes * processes * _ON_THEIR_WAY < shared_room()


def workers_with_room(workers: int, batch_bytes: int, ranks: Ranks) -> int:
    """For a loader whose batches can only go through shared memory."""
    if workers and not fits_shared_memory(batch_bytes, workers * ranks.per_node):
        _warn_of_none(f"{_SHARED_MEMORY} is too small for their batches. Lower workers, or raise Docker's --shm-size")
        return 0
    return workers


@cache
def _warn_of_none(reason_and_remedy: str) -> None:
    log.warning(f"There are no loading processes, which is slower, since {reason_and_remedy}.")


@contextmanager
def worker_advice() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if not str(error).startswith("Caught InputError in"):  # torch has put the traceback into the message
            raise
        raise InputError(str(error).rpartition("errors.InputError: ")[2].strip()) from error
    except RuntimeError as error:
        if not str(error).startswith("DataLoader worker (pid"):
            raise
        raise InputError(
            "A loading process was killed, most often for lack of memory. Lower workers; resume= accepts that."
        ) from error
