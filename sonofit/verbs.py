"""The work of each command. To import this module loads torch, Lightning and transformers."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from lightning.fabric.utilities.exceptions import MisconfigurationException

from sonofit.console import log
from sonofit.errors import InputError, first_line
from sonofit.experiment.compare import compare
from sonofit.experiment.evaluate import evaluate
from sonofit.experiment.predicting.predictor import predict
from sonofit.experiment.resuming import finished_outcome
from sonofit.experiment.score import score
from sonofit.experiment.train import train
from sonofit.exporting.export import export
from sonofit.libraries import job_output
from sonofit.methods.memory import memory_advice
from sonofit.methods.workers import worker_advice
from sonofit.preparation.jobs import prepare
from sonofit.ranks import Ranks
from sonofit.serving.server import serve
from sonofit.settings.jobs import ModelJob, Running, Verb

_WORK: dict[str, Callable[..., Any]] = {
    "train": train,
    "eval": evaluate,
    "predict": predict,
    "serve": serve,
    "score": score,
    "compare": compare,
    "export": export,
    "prepare": prepare,
}
_NO_SWEEP = (
    "A sweep or a study cannot use several devices, since each would start it again. Use seeds=[...], or one device."
)


def carry_out(job: Verb, is_one_of_several: bool) -> Any:
    with job_output(), _monitor_advice(), worker_advice():
        if not isinstance(job, ModelJob):
            return _WORK[job.verb](job)
        no_devices = job.model.kind == "served" and "A served model needs no devices. Raise model.concurrency."
        no_devices = no_devices or (job.verb == "serve" and "`serve` uses one device. Set trainer.devices=1.")
        ranks = Ranks.launch(job.trainer, _NO_SWEEP if is_one_of_several else no_devices or None)
        if not ranks.is_first:
            log.setLevel(logging.ERROR)
        batch = "model.eval_batch_size" if job.model.kind == "vlm" else "model.batch_size"
        with memory_advice("running the model", f"Lower {batch}, model.frames or the images' size."):
            resume = job.resume if isinstance(job, Running) else None
            return ranks.on_first(lambda: finished_outcome(resume)) or _WORK[job.verb](job, ranks)


@contextmanager
def _monitor_advice() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MisconfigurationException) as error:
        if not re.search(r"conditioned on metric|could not find the monitored key", str(error)):
            raise
        raise InputError(
            f"A callback monitors a value that this model does not log. {first_line(error)}\n"
            "  A frozen backbone's heads have no validation loop, and so no validation/loss."
        ) from error
