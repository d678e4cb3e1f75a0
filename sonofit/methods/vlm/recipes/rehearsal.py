"""The stage that teaches the language model to say what the relay reads.

A regression reads its own training scans far too well, and those are few. So the tower stays out of the loop, and
readings are written into its cached output. Where a reading decides the answer, each is imagined afresh, and the
target is the probability of every reply. Elsewhere, and in validation, it is the scan's own reading by a regression
that never saw the patient, and the target is the real answer.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from sonofit.answers import Prediction, Sample
from sonofit.answers.types.form import Form
from sonofit.data.datamodule import LoopStage
from sonofit.methods.readings import Reading, by_scenario
from sonofit.methods.simplified import simpler
from sonofit.methods.trainers import make_trainer
from sonofit.methods.vlm.families import connector_paths
from sonofit.methods.vlm.features.towers import PIXEL_KEYS
from sonofit.methods.vlm.inputs.encoding import Inputs
from sonofit.methods.vlm.inputs.loaders import Batch
from sonofit.methods.vlm.recipes.finetune import Finetune
from sonofit.methods.vlm.recipes.lessons import Lesson, lesson_of, taught
from sonofit.methods.vlm.recipes.lora_module import LoraModule
from sonofit.methods.vlm.recipes.stage import Tuning
from sonofit.methods.vlm.relay.wiring import write_readings
from sonofit.settings.recipe import Recipe

# With no length given: how many imagined readings teach one scenario.
_FOR_CLASSES, _FOR_A_NUMBER = 400, 2400
_MOST_VALIDATIONS = 4
_LR = 1e-3


class Rehearsal(Finetune):
    """With no relay before it, it is `finetune`."""

    def _module(self, tuning: Tuning, recipe: Recipe) -> LoraModule:
        return RehearsalModule(tuning, recipe) if tuning.relayed else super()._module(tuning, recipe)

    def _fit(self, module: LoraModule, tuning: Tuning) -> None:
        super()._fit(module, tuning)
        if isinstance(module, RehearsalModule) and tuning.record["relay"]["learnt_from_validation"]:
            tuning.held_out = _validation_answers(module, tuning)


class RehearsalModule(LoraModule):
    """Its test and predict steps run the whole model, relay and all."""

    def __init__(self, tuning: Tuning, recipe: Recipe) -> None:
        super().__init__(tuning, recipe, lambda _, batch: self._taught(batch))
        assert tuning.relayed is not None
        self._relayed = tuning.relayed
        self.answered: dict[int, list[Prediction]] = defaultdict(list)  # by this process, in each step's validation

    def _deciding(self, sample: Sample) -> list[tuple[Sample, Reading]]:
        """The readings from which its answer follows: its own, or one for each simpler question of a form."""
        parts = simpler([replace(sample, answer="")], (Form,)) if sample.media else []
        found = ((part, self._relayed.readings.get((part.task, part.scenario))) for part in parts)
        return [(part, reading) for part, reading in found if reading and reading.decides(part)]

    def reads_cache(self, stage: LoopStage) -> bool:
        return (
            self.backbone.reader.cache is not None if stage in ("train", "validation") else super().reads_cache(stage)
        )

    def _needs(self) -> dict[tuple[str, str], int]:
        """How many imagined readings teach each scenario that has them."""
        needs = {}
        for sample in self.tuning.train:
            if (key := (sample.task, sample.scenario)) not in needs and (deciding := self._deciding(sample)):
                each = [_FOR_CLASSES if part.answer_type.has_classes else _FOR_A_NUMBER for part, _ in deciding]
                needs[key] = round(math.hypot(*each))  # one reply teaches all of a form's fields at once
        return needs

    def usual_steps(self, steps_per_epoch: int) -> int:
        """What one scenario teaches helps the others, so each of several gets half."""
        needs, train = self._needs(), self.tuning.train
        imagined = sum(needs.values()) / min(len(by_scenario(train)), 2) / self.recipe.global_batch
        real_share = sum((sample.task, sample.scenario) not in needs for sample in train) / len(train)
        return math.ceil(imagined + real_share * super().usual_steps(steps_per_epoch))

    def emphasis(self) -> dict[tuple[str, str], float]:
        is_alone = len(by_scenario(self.tuning.train)) == 1
        return {key: need / _FOR_CLASSES for key, need in self._needs().items() if need > _FOR_CLASSES and not is_alone}

    @property
    def lr(self) -> float:
        return self.recipe.lr or _LR

    def epochs_between_validations(self, epochs: int) -> int:
        """Imagined readings never repeat, so there is no overfitting to stop."""
        return epochs if all(map(self._deciding, self.tuning.train)) else math.ceil(epochs / _MOST_VALIDATIONS)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for path in connector_paths(self.model, self.backbone.family):  # dropout would drown the readings
            self.model.get_submodule(path).eval()
        return self

    def dataloader(self, samples: Sequence[Sample], stage: LoopStage) -> DataLoader:
        if stage == "validation":
            self._relayed.read([(sample, 0) for sample in samples])
        return super().dataloader(samples, stage)

    def validation_step(self, batch: Batch, index: int) -> dict[str, Any]:
        readings = [self._relayed.unseen(sample, 0) for sample in batch.samples]
        batch = replace(batch, prompts=self._showing(batch, readings), cached=True)
        outputs = self._score(batch, "validation", score_options=True)
        self.answered[self.global_step] += outputs["predictions"]
        return outputs

    def _showing(self, batch: Batch, readings: Sequence[Tensor | None]) -> list[Inputs]:
        """The prompts with the frozen tower's output, into which these readings are written."""
        tower, prompts = self.backbone.reader.tower, list(batch.prompts)
        assert tower is not None
        if not batch.cached:
            prompts = [self.backbone.through_tower(prompt)[0] for prompt in prompts]
        for prompt, values in zip(prompts, readings, strict=True):
            pictures = [picture for key in PIXEL_KEYS if key in prompt for picture in tower.pictures(prompt, key)]
            for picture, own in zip(pictures, () if values is None else values, strict=True):
                write_readings(picture, self._relayed.room, own + self._relayed.shift)
        return prompts

    def _imagined(self, sample: Sample, view: int, random: np.random.Generator) -> tuple[Tensor | None, Lesson]:
        """A reading of each of the sample's pictures, and what is to be said of it."""
        values, beliefs = self._relayed.unseen(sample, view), {}
        if values is not None:
            values = values.clone()
            for part, reading in self._deciding(sample):
                place = self._relayed.places[part.task, part.scenario]
                own = values[:, place].mean(0)
                imagined = reading.imagined(own.numpy(), random)
                values[:, place] += torch.from_numpy(imagined) - own  # a clip's frames still differ as they did
                beliefs[part.id] = reading.answers(part, imagined)
        return values, lesson_of(self.backbone, sample, beliefs, random)

    def _taught(self, batch: Batch) -> Tensor:
        """Each sample goes through one reply. At each of its tokens, the target is what all the replies go on with."""
        views = zip(batch.samples, batch.views, strict=True)
        readings, lessons = zip(*(self._imagined(s, view, self.random_for(s)) for s, view in views), strict=True)
        return taught(self.backbone, self._showing(batch, readings), lessons, batch.loss_weights, cached=True)


def _validation_answers(module: RehearsalModule, tuning: Tuning) -> list[Prediction]:
    """The relay has learnt from the validation patients, so the finished model's own answers would flatter it."""
    ranks = tuning.backbone.ranks

    def answers_at(step: int) -> dict[str, Prediction]:
        return {prediction.id: prediction for part in ranks.gather(module.answered[step]) for prediction in part}

    by_id = answers_at(tuning.record["selected_step"])
    if len(by_id) < len(tuning.validation):  # that step came before a resume, or its validation was cut short
        module.answered.clear()
        trainer = make_trainer(tuning.context.trainers.placement, ranks, logger=False)
        trainer.validate(module, module.dataloader(tuning.validation, "validation"), verbose=False)
        by_id = answers_at(trainer.global_step)
    return [by_id[sample.id] for sample in tuning.validation]
