"""Loads the libraries, and keeps their advice out of a job's output. The caller's settings are put back afterwards."""

import gc
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.util import find_spec

from sonofit.console import log

# It is about choices that sonofit has made for the user.
_ADVICE = (
    r".*does not have many workers",
    r".*module\(s\) in eval mode",  # the frozen tower
    r".*dataloader is not resumable",  # its order follows from the step
    r".*no `val_dataloader`",  # cross-fitted heads hold their own patients out
    r".*smaller than the logging interval",
    r".*`isinstance\(treespec, LeafSpec\)` is deprecated",
    r".*when logging on epoch level in distributed setting",  # the metrics have already joined the processes' answers
    r".*AccumulateGrad node's stream does not match",  # Lightning sets DDP up on a stream of its own
    r".*`broadcast_buffers` is deprecated",  # older releases of torch have nothing in its place
    r".*MatMul8bitLt: inputs will be cast",
    r".*AMP with fp16 is not supported on CPU",  # sonofit has said so
    r".*decompression bomb",  # such a file is refused
)


@contextmanager
def quick_imports() -> Iterator[None]:
    """Importing torch makes a million lasting objects, and a third of its time goes to searching them for garbage."""
    if "torch" in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def own_output() -> Iterator[None]:
    """sonofit's own progress goes to stderr, unless the caller has set up logging for it."""
    with ExitStack() as restoring:
        _set_level(log, log.level or logging.INFO, restoring)
        if not log.hasHandlers():
            log.addHandler(handler := logging.StreamHandler())
            restoring.callback(log.removeHandler, handler)
        restoring.enter_context(warnings.catch_warnings())
        for message in _ADVICE:
            warnings.filterwarnings("ignore", message)
        warnings.filterwarnings("ignore", module="pydicom")  # of tags that break the standard, as most machines' do
        yield


@contextmanager
def job_output() -> Iterator[None]:
    """`own_output`, for a job that uses the model libraries."""
    import transformers

    with own_output(), ExitStack() as restoring:
        for name in ("lightning.pytorch", "lightning.fabric"):
            _set_level(logging.getLogger(name), logging.WARNING, restoring)
        # It alone can say that one of the job's processes was killed.
        _set_level(logging.getLogger("lightning.fabric.strategies.launchers"), logging.INFO, restoring)
        _set_level(logging.getLogger("torch.utils.cpp_extension"), logging.ERROR, restoring)  # it looks for CUDA
        if "TRANSFORMERS_VERBOSITY" not in os.environ:
            _set_level(transformers.logging.get_logger(), logging.ERROR, restoring)
        if not sys.stderr.isatty() and transformers.logging.is_progress_bar_enabled():
            transformers.logging.disable_progress_bar()
            restoring.callback(transformers.logging.enable_progress_bar)
        yield


def import_bitsandbytes_offline() -> None:
    """Call it before peft imports it. On some CPUs it would fetch a kernel from the Hub, which sonofit never uses."""
    if "bitsandbytes" in sys.modules or not find_spec("bitsandbytes"):
        return
    with ExitStack() as restoring:
        _set_level(logging.getLogger("bitsandbytes.backends.cpu"), logging.ERROR, restoring)
        if fetcher := sys.modules.get("kernels"):
            restoring.callback(sys.modules.update, kernels=fetcher)
        else:
            restoring.callback(sys.modules.pop, "kernels")
        sys.modules["kernels"] = None  # type: ignore[assignment]
        import_module("bitsandbytes")


def _set_level(logger: logging.Logger, level: int, restoring: ExitStack) -> None:
    restoring.callback(logger.setLevel, logger.level)
    logger.setLevel(level)
