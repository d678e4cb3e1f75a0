"""Trains a network to find what is marked on scans. It keeps the last step, so validation chooses nothing."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from lightning import LightningModule
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, Sampler

from sonofit.answers import Sample
from sonofit.answers.marks import Marks, marks_in
from sonofit.errors import InputError
from sonofit.methods.memory import memory_advice
from sonofit.methods.method import Trial
from sonofit.methods.shapes.views import View, Views
from sonofit.methods.trainers import StepBar, Trainers, has_timed_out, log_values, single_trainer
from sonofit.ranks import Ranks
from sonofit.storage import seed_from

_BATCH, _LR, _WEIGHT_DECAY = 8, 3e-3, 0.05
_EPOCHS, _PICTURES_SEEN = 24, (6_000, 40_000)  # with no length given: so many epochs, within these bounds
_STORED_VIEWS, _VIEWS_OF_A_SCAN = 2_400, (2, 16)  # likewise; each is a pass of the tower
_VALIDATIONS = 4


def marks_of(sample: Sample) -> Marks:
    marks = marks_in(sample.shape, sample.media[0].size)
    assert marks is not None
    return marks


@dataclass(frozen=True)
class Course:
    """Which pictures a network is shown."""

    scans: int
    epochs: int
    steps: int
    views: int | None  # of each scan; None never repeats one

    @classmethod
    def of(cls, scans: int, trainers: Trainers, repeats_views: bool) -> "Course":
        per_epoch, options = math.ceil(scans / _BATCH), trainers.options
        usual = per_epoch * math.ceil(np.clip(_EPOCHS * scans, *_PICTURES_SEEN) / (per_epoch * _BATCH))
        limits = (per_epoch * (options.get("max_epochs") or 0), options.get("max_steps") or 0)
        steps = min((limit for limit in limits if limit > 0), default=usual)
        epochs = math.ceil(steps / per_epoch)
        views = min(int(np.clip(math.ceil(_STORED_VIEWS / scans), *_VIEWS_OF_A_SCAN)), epochs)
        return cls(scans, epochs, steps, views if repeats_views else None)

    def stored(self, samples: Sequence[Sample]) -> list[View]:
        return [(sample.media[0], number) for sample in samples for number in range(self.views or 0)]


class _Order(Sampler[list[tuple[int, int]]]):
    """Full batches of a sample's place and a view's number."""

    def __init__(self, course: Course, seed: int) -> None:
        self._course, self._seed, self._epoch = course, seed, 0

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def __len__(self) -> int:
        return math.ceil(self._course.scans / _BATCH)

    def __iter__(self) -> Iterator[list[tuple[int, int]]]:
        random, views = np.random.default_rng([self._seed, self._epoch]), self._course.views
        for places in np.resize(random.permutation(self._course.scans), (len(self), _BATCH)).tolist():
            yield [(place, (place + self._epoch) % views if views else int(random.integers(2**31))) for place in places]


class _Examples(Dataset):
    def __init__(self, samples: Sequence[Sample], views: Views) -> None:
        self._views, self._media = views, [sample.media[0] for sample in samples]
        self._targets = [views.target(marks_of(sample), sample.media[0]) for sample in samples]

    def __getitem__(self, request: list[tuple[int, int]]) -> list[Tensor]:
        rows = []
        for place, number in request:
            view = self._media[place], number
            rows.append((*self._views.changed(view, self._targets[place]), self._views.maps(view)))
        return [torch.stack(column) for column in zip(*rows, strict=True)]


class ShapeModule(LightningModule):
    def __init__(self, network: nn.Module, steps: int, trainers: Trainers, prefix: str) -> None:
        from monai.losses import DiceCELoss

        super().__init__()
        self.network, self._steps, self._trainers, self._prefix = network, steps, trainers, prefix
        self._loss = DiceCELoss(sigmoid=True, squared_pred=True, smooth_nr=1, smooth_dr=1)
        self._validation_losses: list[float] = []

    def _loss_of(self, batch: Sequence[Tensor]) -> Tensor:
        pictures, targets, maps = batch
        return self._loss(self.network(pictures, maps).float(), targets)

    def training_step(self, batch: Sequence[Tensor], index: int) -> Tensor:
        if not (loss := self._loss_of(batch)).isfinite():
            raise InputError(f"The loss of a shape's network became {loss} at step {self.global_step + 1}.")
        log_values(self, self._prefix, {"train/loss": loss.detach()}, self.global_step + 1)
        return loss

    def validation_step(self, batch: Sequence[Tensor], index: int) -> None:
        self._validation_losses += [self._loss_of(batch).item()] * len(batch[0])

    def on_validation_epoch_end(self) -> None:
        log_values(self, self._prefix, {"validation/loss": np.mean(self._validation_losses)}, self.global_step)
        self._validation_losses = []

    def configure_optimizers(self) -> Any:
        from transformers import get_cosine_schedule_with_warmup

        groups, warmup = [{"params": list(self.parameters()), "lr": _LR}], self._steps // 20
        optimizer = self._trainers.optimizer(groups, _WEIGHT_DECAY)
        optimizer = optimizer or torch.optim.AdamW(groups, weight_decay=_WEIGHT_DECAY)
        usual = {"scheduler": get_cosine_schedule_with_warmup(optimizer, warmup, self._steps), "interval": "step"}
        schedule = self._trainers.schedule(optimizer, self._steps, warmup) if self._trainers.scheduler_config else usual
        return {"optimizer": optimizer, "lr_scheduler": schedule}


@dataclass(frozen=True)
class Teacher:
    build: Callable[[int], nn.Module]  # from the number of the maps' channels
    views: Views
    trainers: Trainers
    ranks: Ranks

    def trained(self, train: Sequence[Sample], validation: Sequence[Sample], trial: Trial, name: str) -> dict[str, Any]:
        """On every process: the network's `state`, and how long it was trained. The first process does that."""
        course = Course.of(len(train), self.trainers, self.views.has_maps)
        self.views.fill([*course.stored(train), *((sample.media[0], 0) for sample in validation)], self.ranks)
        return self.ranks.on_first(lambda: self._trained(train, validation, course, trial, name))

    def _trained(
        self, train: Sequence[Sample], validation: Sequence[Sample], course: Course, trial: Trial, name: str
    ) -> dict[str, Any]:
        trainers, views = self.trainers, self.views
        torch.manual_seed(seed_from(trial.seed))
        network = self.build(channels := len(views.maps((train[0].media[0], 0))))
        module = ShapeModule(network, course.steps, trainers, f"{trainers.log_prefix(trial.name)}{name}/")
        callbacks, options = trainers.callbacks(), dict(trainers.options)
        options |= {"max_epochs": course.epochs, "max_steps": course.steps}
        options |= {} if validation else {"limit_val_batches": 0}
        if not (callbacks or trainers.scheduler_config or options.get("check_val_every_n_epoch")):
            options["check_val_every_n_epoch"] = math.ceil(course.epochs / _VALIDATIONS)
        callbacks.append(StepBar())
        trainer = single_trainer(options, self.ranks, callbacks=callbacks, logger=list(trainers.loggers) or False)
        whole = [(place, 0) for place in range(len(validation))]
        in_order = [whole[start : start + _BATCH] for start in range(0, len(whole), _BATCH)]
        with memory_advice("training the head", "Lower model.image_tokens."):
            trainer.fit(
                module,
                DataLoader(_Examples(train, views), None, sampler=_Order(course, trial.seed)),
                DataLoader(_Examples(validation, views), None, sampler=in_order) if validation else None,
            )
        state = {key: value.cpu().contiguous() for key, value in network.state_dict().items()}
        return {"state": state, "channels": channels, "steps": trainer.global_step, "timed_out": has_timed_out(trainer)}
