"""Makes Lightning Trainers, with the callbacks, optimiser and scheduler that a job names."""

import copy
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from lightning import LightningModule, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import Callback, ModelCheckpoint, ModelSummary, ProgressBar, Timer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from sonofit import cluster
from sonofit.components import build
from sonofit.console import log, progress
from sonofit.errors import InputError, Problems, first_line
from sonofit.methods.bfloat16 import bfloat16_gain
from sonofit.ranks import Ranks

_FIXED = {
    "use_distributed_sampler": False,  # it would repeat test samples; the loaders deal them out instead
    "log_every_n_steps": 1,
    "inference_mode": False,
    "default_root_dir": os.devnull,  # under SLURM, Lightning would resume from any hpc_ckpt file that lies there
}
_TRY_SMALL = "for a quick trial, use data.limit=8 trainer.max_steps=2"
_SET_ELSEWHERE = {
    "accumulate_grad_batches": "set recipe.global_batch and model.batch_tokens, and accumulation follows",
    **dict.fromkeys(("min_epochs", "min_steps"), "use an EarlyStopping callback's patience"),
    "logger": "use logger=wandb, tensorboard or mlflow",
    "callbacks": "use callbacks.<name>._target_=<class>",
    "default_root_dir": "use run_dir=",
    "limit_val_batches": "use data.validation_share or data.limit",
    **dict.fromkeys(("fast_dev_run", "overfit_batches", "limit_test_batches", "limit_predict_batches"), _TRY_SMALL),
    **dict.fromkeys(("plugins", "barebones", "use_distributed_sampler"), "sonofit sets it"),
    **dict.fromkeys(("enable_checkpointing", "inference_mode"), "sonofit sets it"),
}
# Lightning refuses such a callback unless its switch is on, and adds one of its own if the switch is on without it.
_SWITCHES = {
    "enable_checkpointing": ModelCheckpoint,
    "enable_progress_bar": ProgressBar,
    "enable_model_summary": ModelSummary,
}
_PLACEMENT_KEYS = ("accelerator", "devices", "num_nodes", "strategy", "precision")


def check_trainer_options(options: Mapping[str, Any], problems: Problems) -> None:
    before = len(problems)
    for key in (key for key in options if key in _SET_ELSEWHERE):
        problems.add(f"trainer.{key} cannot be set: {_SET_ELSEWHERE[key]}.")
    if options["strategy"] not in ("auto", "ddp", "fsdp"):
        problems.add(f"trainer.strategy={options['strategy']} is not supported. Use ddp, the default, or fsdp.")
    if str(options["precision"]) not in ("32", "32-true", "bf16", "bf16-mixed", "16", "16-mixed"):
        problems.add(
            f"trainer.precision={options['precision']} is not supported. Use 32-true, bf16-mixed or 16-mixed; "
            "a VLM's frozen weights have model.dtype."
        )
    for key, unset in (("max_epochs", (None,)), ("max_steps", (None, -1))):
        if options[key] not in unset and not (isinstance(options[key], int) and options[key] > 0):
            problems.add(
                f"trainer.{key}={options[key]} must be a whole number above 0. To test only, use sonofit.eval."
            )
    limit = options.get("limit_train_batches")
    if limit is not None and not (isinstance(limit, int | float) and limit > 0):
        problems.add(f"trainer.limit_train_batches={limit} must be above 0.")
    if len(problems) == before:
        with problems.collect():
            make_trainer({**options, "devices": 1, "num_nodes": 1}, Ranks(), logger=False)
    is_on_cpu = options.get("accelerator") == "cpu" or not torch.cuda.is_available()
    if str(options["precision"]).startswith("16") and is_on_cpu:
        log.warning(f"trainer.precision={options['precision']} needs a GPU, so bf16-mixed takes its place.")
    if "16" in str(options["precision"]) and is_on_cpu and (gain := bfloat16_gain()) < 0.5:
        log.warning(f"This CPU multiplies {1 / gain:.0f} times as slowly in bfloat16. Leave trainer.precision out.")


def make_trainer(options: Mapping[str, Any], ranks: Ranks, plugins: Sequence[Any] = (), **own: Any) -> Trainer:
    # Buffers never change, and broadcasting them would tie the processes together during generation.
    strategy = DDPStrategy(broadcast_buffers=False) if ranks.count > 1 else "auto"
    switches = {key: any(isinstance(c, kind) for c in own.get("callbacks", ())) for key, kind in _SWITCHES.items()}
    own["plugins"] = [*plugins, cluster.environment() if ranks.count > 1 else LightningEnvironment()]
    given = {key: value for key, value in options.items() if value is not None}
    try:
        return Trainer(**{**_FIXED, **switches, **given, **own, "strategy": strategy, "accelerator": ranks.device.type})
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise InputError(f"Lightning refuses the trainer settings: {first_line(error)}") from error


def single_trainer(options: Mapping[str, Any], ranks: Ranks, **own: Any) -> Trainer:
    """For this process's device alone, while the others fit other folds."""
    devices = [ranks.device.index or 0] if ranks.device.type == "cuda" else 1
    alone = {"devices": devices, "num_nodes": 1, "num_sanity_val_steps": 0}
    own.setdefault("logger", False)
    return make_trainer({**options, **alone}, Ranks(device=ranks.device), **own)


class StepBar(Callback):
    """For a fit that would otherwise be silent for minutes."""

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._bar = progress("Training", total=trainer.estimated_stepping_batches, unit="step")

    def on_train_batch_end(self, *_: Any) -> None:
        self._bar.update()

    def on_train_end(self, *_: Any) -> None:
        self._bar.close()


def has_timed_out(trainer: Trainer) -> bool:
    return any(isinstance(c, Timer) and (c.time_remaining() or 0) < 0 for c in trainer.callbacks)  # type: ignore[attr-defined]


@dataclass
class Trainers:
    """A job's `trainer`, `callbacks`, `optimizer` and `scheduler` settings, and its loggers."""

    options: Mapping[str, Any] = field(default_factory=dict)
    callback_configs: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    given_callbacks: Sequence[Callback] = ()
    optimizer_config: Mapping[str, Any] = field(default_factory=dict)
    scheduler_config: Mapping[str, Any] = field(default_factory=dict)
    checkpoint_every: int = 50
    loggers: Sequence[Logger] = ()
    has_several_fits: bool = False  # then logged names begin with the fit's

    def __post_init__(self) -> None:
        self._unused_states = [copy.deepcopy(callback.state_dict()) for callback in self.given_callbacks]

    @property
    def is_customised(self) -> bool:
        return any((self.callback_configs, self.given_callbacks, self.optimizer_config, self.scheduler_config))

    @property
    def placement(self) -> dict[str, Any]:
        """The options that apply when nothing is trained."""
        return {key: self.options[key] for key in _PLACEMENT_KEYS}

    def check(self, problems: Problems) -> None:
        check_trainer_options(self.options, problems)
        with problems.collect():
            self.callbacks()
        with problems.collect():
            groups = [{"params": [torch.zeros(1, requires_grad=True)], "lr": 1e-3}]
            self.schedule(self.optimizer(groups) or torch.optim.SGD(groups), 10, 1)

    def callbacks(self) -> list[Callback]:
        """For one fit. Those given as objects go back to their first state, so that no fold sways the next."""
        for callback, state in zip(self.given_callbacks, self._unused_states, strict=True):
            if state:
                callback.load_state_dict(copy.deepcopy(state))
        named = [build(f"callbacks.{name}", config, Callback) for name, config in self.callback_configs.items()]
        return [*named, *self.given_callbacks]

    def optimizer(self, groups: list[dict[str, Any]], weight_decay: float = 0.0) -> Optimizer | None:
        """The one that the job names, if any. Each group brings its own rate."""
        if not self.optimizer_config:
            return None
        offered = {"lr": groups[0]["lr"], "weight_decay": weight_decay}
        return build("optimizer", self.optimizer_config, Optimizer, groups, **offered)

    def schedule(self, optimizer: Optimizer, steps: int, warmup_steps: int = 0) -> dict[str, Any] | None:
        """Lightning's `lr_scheduler` entry for the scheduler that the job names, if any."""
        if not self.scheduler_config:
            return None
        lengths = dict.fromkeys(("num_training_steps", "total_steps", "T_max"), steps)
        scheduler = build(
            "scheduler", self.scheduler_config, LRScheduler, optimizer, **lengths, num_warmup_steps=warmup_steps
        )
        if isinstance(scheduler, ReduceLROnPlateau):
            return {"scheduler": scheduler, "monitor": "validation/loss", "strict": False}
        return {"scheduler": scheduler, "interval": "step"}

    def log_prefix(self, fit_name: str) -> str:
        return f"{fit_name}/" if self.has_several_fits else ""


def log_values(module: LightningModule, prefix: str, values: Mapping[str, Any], step: int) -> None:
    """Callbacks monitor a value by its plain name, and loggers keep the fits of one job apart by the prefix."""
    if prefix:
        module.log_dict(values, logger=False, batch_size=1)
    named = {prefix + name: value for name, value in values.items()}
    # Left alone, Lightning would count the steps from 0.
    module.log_dict(named if module.trainer.testing else named | {"step": float(step)}, batch_size=1)
