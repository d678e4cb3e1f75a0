"""The stage that trains LoRA by gradient descent on the answers, with validation picking the checkpoint."""

import gc
import math
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from pydantic import ValidationError
from torch import Tensor

from sonofit.console import log
from sonofit.data.datamodule import SplitDataModule
from sonofit.data.dataset import Split
from sonofit.errors import InputError, describe_fault, first_line, some
from sonofit.methods.memory import is_out_of_memory, memory_advice
from sonofit.methods.trainers import has_timed_out, make_trainer
from sonofit.methods.vlm.adapters import adapted_layers, adapter_tensors, set_adapter_tensors
from sonofit.methods.vlm.inputs.loaders import Batch
from sonofit.methods.vlm.recipes.callbacks import AtomicCheckpoints, Curves, ResumePoints, Selection
from sonofit.methods.vlm.recipes.lessons import lesson_of, taught
from sonofit.methods.vlm.recipes.lora_module import LoraModule
from sonofit.methods.vlm.recipes.stage import Stage, Tuning
from sonofit.metrics.base import scoring_mode
from sonofit.scoring.primary import selection_metrics
from sonofit.settings.recipe import Recipe

_OWN_KEYS = (
    *("language", "connector", "vision", "rank", "alpha"),
    *("lr", "connector_lr", "vision_lr", "weight_decay", "warmup_share", "global_batch"),
)
_LENGTH_AND_VALIDATION = ("max_epochs", "check_val_every_n_epoch", "val_check_interval")
_IF_OUT_OF_MEMORY = (
    "Set model.gradient_checkpointing=true, or lower model.eval_batch_size if it was validating; resume= accepts both. "
    "Else start anew with model.quantization=nf4, or lower model.batch_tokens, model.image_tokens or model.frames."
)


class Finetune(Stage):
    """Adds LoRA to the recipe's parts that have none yet, and trains the whole adapter.

    `changes` replace the recipe's keys, and `epochs` the trainer's length, for this stage alone.
    """

    def __init__(self, epochs: int | None = None, **changes: Any) -> None:
        if unknown := [key for key in changes if key not in _OWN_KEYS]:
            raise ValueError(f"it has no {some(unknown)}; choose from epochs, {', '.join(_OWN_KEYS)}")
        if epochs is not None and not (isinstance(epochs, int) and epochs > 0):
            raise ValueError("epochs must be a whole number above 0")
        self.epochs, self.changes = epochs, changes

    def own_recipe(self, recipe: Recipe) -> Recipe:
        try:
            return Recipe(**recipe.model_dump() | self.changes)
        except ValidationError as error:
            raise InputError(f"recipe.stages: {describe_fault(error)}.") from error

    def loss(self, module: LoraModule, batch: Batch) -> Tensor:
        """Summed over the passes of a step, it is the mean cross-entropy of that step's answer tokens."""
        if any(sample.fields for sample in batch.samples):
            lessons = [lesson_of(module.backbone, sample, {}, module.random_for(sample)) for sample in batch.samples]
            return taught(module.backbone, batch.prompts, lessons, batch.loss_weights, batch.cached)
        targets = list(map(module.backbone.reader.target, batch.samples))
        likelihoods = module.backbone.log_likelihoods(batch.prompts, targets, batch.cached)
        return -(likelihoods * likelihoods.new_tensor(batch.loss_weights)).sum()

    def module(self, tuning: Tuning) -> LoraModule:
        backbone, adapter, recipe = tuning.backbone, tuning.adapter, self.own_recipe(tuning.recipe)
        parts = adapted_layers(backbone.model, backbone.family, recipe)
        if adapter.held.intersection(parts.get("connector", ())):
            # Those layers were fitted to their inputs, so the layers before them have to stay as they are.
            parts["connector"] = [path for path in parts["connector"] if path in adapter.layers]
        adapter.add([path for paths in parts.values() for path in paths], recipe.rank, recipe.alpha)
        size = sum(tensor.numel() for tensor in adapter_tensors(backbone.model).values())
        listed = ", ".join(f"{part} ({len(paths)})" for part, paths in parts.items())
        log.info(f"LoRA has {size:,} parameters. These layers train: {listed}.")
        return self._module(tuning, recipe)

    def _module(self, tuning: Tuning, recipe: Recipe) -> LoraModule:
        return LoraModule(tuning, recipe, self.loss)

    def run(self, tuning: Tuning) -> None:
        self._fit(self.module(tuning), tuning)

    def _fit(self, module: LoraModule, tuning: Tuning) -> None:
        options = dict(tuning.context.trainers.options)
        if self.epochs:
            options |= {"max_epochs": self.epochs, "max_steps": None}
        length = options["max_epochs"], options["max_steps"], options.pop("limit_train_batches", None)
        with memory_advice("training", _IF_OUT_OF_MEMORY), module.dealing(*length, str(options["precision"])):
            tuning.record |= _train_in_ever_smaller_pieces(module, tuning, options)
        tuning.record |= {"changes": self.changes} if self.changes else {}


def _train_in_ever_smaller_pieces(module: LoraModule, tuning: Tuning, options: dict[str, Any]) -> dict[str, Any]:
    """If memory runs out, it goes on from the last checkpoint, with the same gradient in smaller passes."""
    start = {name: tensor.detach().cpu().clone() for name, tensor in adapter_tensors(module.model).items()}
    while True:
        try:
            return _train(module, tuning, dict(options))
        except (RuntimeError, MemoryError) as error:
            can_shrink = module.is_in_a_pass and module.pieces < module.batches.most_samples
            # Other processes would be left waiting in the middle of a step.
            if not (is_out_of_memory(error) and can_shrink and tuning.backbone.ranks.count == 1):
                raise
        module.pieces, module.is_in_a_pass = 2 * module.pieces, False
        log.warning(f"Memory ran out, so each pass is now cut into {module.pieces}. The global batch stays the same.")
        module.zero_grad()
        set_adapter_tensors(module.model, start)
        gc.collect()
        torch.cuda.empty_cache()


def _train(module: LoraModule, tuning: Tuning, options: dict[str, Any]) -> dict[str, Any]:
    """From the checkpoint, if there is one. Afterwards the model holds the adapter that validation picked."""
    batches, trainers, ranks = module.batches, tuning.context.trainers, tuning.backbone.ranks
    epochs, users_own = math.ceil(batches.total_steps / batches.steps_per_epoch), trainers.callbacks()
    if not (users_own or trainers.scheduler_config or any(map(options.get, _LENGTH_AND_VALIDATION))):
        options["check_val_every_n_epoch"] = module.epochs_between_validations(epochs)
    options |= {"max_epochs": epochs, "max_steps": None}
    if isinstance(interval := options.get("val_check_interval"), int):  # Lightning would count passes
        options["val_check_interval"] = interval * batches.accumulation
    scoring = tuning.context.scoring.for_validation()
    metrics = selection_metrics(tuning.train, tuning.validation, scoring)
    selection, curves = (
        Selection(metrics, list(scoring.u2_score(tuning.validation).weights)),
        Curves(batches.total_steps),
    )
    module.validates_options = bool(users_own) or any(scoring_mode(name) == "likelihood" for name in metrics)
    resume_points = ResumePoints(tuning.checkpoint, trainers.checkpoint_every, batches.total_steps)
    trainer = make_trainer(
        options,
        ranks,
        accumulate_grad_batches=batches.accumulation,
        logger=trainers.loggers or False,
        callbacks=[selection, curves, *users_own, resume_points],
        plugins=[AtomicCheckpoints()],
    )
    data = SplitDataModule(Split(tuning.train, tuning.validation))
    resume_from = ranks.on_first(lambda: _usable(tuning.checkpoint))
    trainer.fit(module, datamodule=data, ckpt_path=resume_from, weights_only=True)
    if not selection.history or selection.history[-1]["step"] != trainer.global_step:
        trainer.validate(module, datamodule=data, verbose=False)
    set_adapter_tensors(module.model, selection.best)
    log.info(f"Validation picked step {selection.chosen['step']} of {trainer.global_step}.")
    return {
        "augmentation": module.recipe.augmentation(len(tuning.train)),
        "lr": module.lr,
        "planned_steps": batches.total_steps,
        "selected_step": selection.chosen["step"],
        "timed_out": has_timed_out(trainer) and trainer.global_step < batches.total_steps,
        "validation": selection.history,
        "training": curves.steps,
    }


def _usable(checkpoint: Path) -> Path | None:
    if not checkpoint.exists():
        return None
    try:
        step = torch.load(checkpoint, map_location="meta", weights_only=True)["global_step"]
    except (OSError, RuntimeError, EOFError, UnpicklingError) as error:
        raise InputError(
            f"{checkpoint} is damaged ({first_line(error)}). Delete it to train from the start."
        ) from error
    log.info(f"Going on from step {step}.")
    return checkpoint
