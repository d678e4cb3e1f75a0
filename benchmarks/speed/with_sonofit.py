"""sonofit's own training and answering code, from an empty cache, with the peers' adapter and no augmentation."""

import logging
import time
from pathlib import Path
from typing import Any

import peft
import torch
from lightning.pytorch.loggers.logger import DummyLogger

from sonofit.answers import Media, Sample
from sonofit.config.checking import job_settings
from sonofit.config.command import Command
from sonofit.console import log
from sonofit.experiment.building import method_of
from sonofit.media import inspect_all
from sonofit.methods.method import Trial
from sonofit.ranks import Ranks
from speed.job import ALPHA, LEARNING_RATE, NEW_TOKENS, RANK, Clock, Job, peak_gib, rate, serve


class _EpochMarks(DummyLogger):
    def __init__(self, clock: Clock, steps_per_epoch: int) -> None:
        super().__init__()
        self._clock, self._steps = clock, steps_per_epoch

    def log_metrics(self, metrics: dict[str, float], step: int) -> None:
        if "train/loss" in metrics and step % self._steps == 0:
            self._clock.mark()


class _Notices(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.times: dict[str, float] = {}

    def emit(self, record: logging.LogRecord) -> None:
        self.times[record.getMessage()] = record.created

    def when(self, start: str) -> float | None:
        return next((at for text, at in self.times.items() if text.startswith(start)), None)


def settings_for(job: Job) -> Any:
    arguments = [f"model={job.model}", f"model.image_tokens={job.image_tokens}", f"cache_dir={job.folder}/cache"]
    arguments += [f"model.max_new_tokens={NEW_TOKENS}", f"model.quantization={job.quantization or 'null'}"]
    arguments += ["recipe=textbook", "recipe.connector=false", f"recipe.rank={RANK}", f"recipe.alpha={ALPHA}"]
    arguments += [f"recipe.lr={LEARNING_RATE}", f"recipe.global_batch={job.global_batch}"]
    arguments += [f"trainer.max_epochs={job.epochs}", f"trainer.check_val_every_n_epoch={job.epochs}"]
    arguments += [f"model.compile={job.compile}", f"model.dtype={job.dtype_name}"]
    if job.quantization:  # its point is the least memory
        arguments.append("model.gradient_checkpointing=true")
    elif job.device == "cuda":
        arguments.append("model.batch_tokens=8192")
    return job_settings(Command.of("train", [*arguments, "checkpoint_every=1000000000"]))


def samples_of(rows: list[dict[str, str]], cache: Path) -> list[Sample]:
    samples = []
    for row, media in zip(rows, inspect_all((Path(row["image"]) for row in rows), cache).values(), strict=True):
        if not isinstance(media, Media):
            raise SystemExit(str(media))
        samples.append(Sample(row["image"], "free", row["prompt"], row["answer"], (media,), group=row["image"]))
    return samples


def _arithmetic_limit(model: Any, job: Job, tokens: float) -> float:
    """Samples a second if each decoder weight took 4 operations a token, at this device's speed of multiplying."""
    side, repeats = (8192, 100) if job.device == "cuda" else (2048, 10)
    matrix = torch.randn(side, side, device=job.device, dtype=job.dtype)
    speed = max(rate(lambda: [(matrix @ matrix)[0, 0].clone() for _ in range(repeats)], repeats) for _ in range(2))
    layers = (module for module in model.get_decoder().modules() if isinstance(module, torch.nn.Linear))
    return 2 * side**3 * speed / (4 * sum(layer.in_features * layer.out_features for layer in layers) * tokens)


def measure(job: Job) -> dict[str, Any]:
    settings, ranks, clock = settings_for(job), Ranks.launch(settings_for(job).trainer), Clock()
    # peft imports more when it makes its first adapter, and no tool is timed on its imports.
    peft.get_peft_model(torch.nn.Sequential(torch.nn.Linear(1, 1)), peft.LoraConfig(target_modules=["0"]))
    log.addHandler(notices := _Notices())
    log.setLevel(logging.INFO)
    method = method_of(settings, ranks)
    method.setup(None, None)
    method.context.trainers.loggers, reader = [_EpochMarks(clock, job.steps_per_epoch)], method.reader

    def read(rows: list[dict[str, str]]) -> list[Sample]:
        for sample, fault in method.faults(samples := samples_of(rows, settings.cache)):
            raise SystemExit(f"{sample.id}: {fault}")
        return samples

    clock.mark()
    train = read(job.train)
    # Validation comes after the last step, off the clock.
    fitted: Any = method.fit(train, train[:1], Trial(Path(job.folder), 0, None))
    with fitted.language.model.adapted() as tuned:
        parameters = tuned.get_nb_trainable_parameters()[0]
    peak, compiling = peak_gib(), notices.when("Compiling")
    tokens = sum(reader.prompt_length(sample) + reader.target_length(sample) for sample in train) / len(train)
    return {
        "epochs": clock.laps,
        "compiling": (notices.when("Batches are") or time.time()) - compiling if compiling else 0,
        "peak_gib": peak,
        "parameters": parameters,
        "tokens": tokens,
        "eval": {"": rate(lambda: method.untrained().predict(read(job.test)), len(job.test))},
        "limit": _arithmetic_limit(method.backbone.model, job, tokens),
        "notes": [text for text in notices.times if text.startswith(("Not using", "Batches are"))],
    }


if __name__ == "__main__":
    serve(measure)
