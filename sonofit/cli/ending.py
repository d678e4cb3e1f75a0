"""Ends all of a job's processes when one of them fails."""

import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def failing_together() -> Iterator[None]:
    """On GPUs, an orderly exit waits for the other processes, while they wait for this one to go on working."""
    try:
        yield
    except BaseException as error:
        distributed = sys.modules.get("torch.distributed")
        if not (distributed and distributed.is_available() and distributed.is_initialized()):
            raise
        status = error.code if isinstance(error, SystemExit) and isinstance(error.code, int) else None
        try:
            if status is None:
                traceback.print_exc()
            sys.stdout.flush()
            sys.stderr.flush()
            _kill_children()
        finally:
            os._exit(1 if status is None else status)


def _kill_children() -> None:
    """Those that Lightning started. torchrun and srun end the ones that they started."""
    import psutil

    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            child.kill()
