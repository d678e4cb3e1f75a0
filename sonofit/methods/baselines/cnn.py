"""`cnn`: a small image network with all its layers fine-tuned, which is what a VLM most often loses to."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning import LightningModule
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset

from sonofit.answers import Prediction, Sample
from sonofit.console import log
from sonofit.data.dataset import Dataset as Data
from sonofit.methods.augmentation import augmented
from sonofit.methods.baselines.simple import can_probe, linear_answer
from sonofit.methods.classifier.networks.backbones import ImageBackbone
from sonofit.methods.classifier.networks.batching import Request, Shuffled
from sonofit.methods.classifier.pictures import Pictures
from sonofit.methods.classifier.stores import MediaStore
from sonofit.methods.method import Card, Method, Model, Trial
from sonofit.methods.readings import by_scenario
from sonofit.methods.trainers import StepBar, single_trainer
from sonofit.storage import digest, seed_from

_BATCH, _FEWEST_STEPS, _FRAMES = 16, 150, 4


class Cnn(Method):
    """A network for each scenario of labels, sectors or numbers. Its settings are fixed, so it chooses nothing."""

    name = "cnn"

    def __init__(self, backbone: str = "resnet18", image_size: int = 192, epochs: int = 0, lr: float = 5e-4) -> None:
        """With no `epochs` it makes 10, and more on a small set."""
        self.backbone, self.image_size, self.epochs, self.lr = backbone, image_size, epochs, lr

    def setup(self, dataset: Data | None, card: Card | None) -> None:
        self._pretrained = ImageBackbone(self.backbone, self.image_size)
        still, clip = (Pictures(self.image_size, frames, standardise=False) for frames in (1, _FRAMES))
        folder = self.context.cache_dir / "pictures" / digest(self.name, vars(clip))
        self._pictures = MediaStore(folder, lambda media: (clip if media.is_video else still)(media), small=False)

    def takes(self, samples: Sequence[Sample]) -> list[Sample]:
        return [sample for sample in samples if can_probe(sample) and not sample.shape]

    def prepare(self, samples: Sequence[Sample], run_folder: Path) -> list[str]:
        self._pictures.fill(self.takes(samples), self.context.ranks, "Reading frames")
        return (
            []
            if self.takes(samples)
            else [f"There is no {self.name} baseline, which needs scans with labels or numbers."]
        )

    def fit(self, train: Sequence[Sample], validation: Sequence[Sample], trial: Trial) -> Model:
        """The probes and the relay learn from the validation patients too, so it does. A first fit answers those."""
        model = self._fitted([*train, *validation], trial.seed)
        if validation:
            model.held_out = {self.name: self._fitted(train, trial.seed).predict(validation)}
        return model

    def _fitted(self, samples: Sequence[Sample], seed: int) -> Model:
        networks = {key: self._trained(members, seed) for key, members in by_scenario(samples).items()}
        return _Networks(networks, self._pictures, self.context.ranks.device)

    def _trained(self, samples: Sequence[Sample], seed: int) -> "_Network":
        log.info(f"Training {self.name} on {len(samples)} samples.")
        torch.manual_seed(seed)
        network = _Network(copy.deepcopy(self._pretrained), samples, self.lr, self.context.balance)
        # An epoch shows each image or clip once.
        order = Shuffled([s for s in samples for _ in s.media], _BATCH, seed, augment=True)
        batches = DataLoader(_Batches(self._pictures), batch_size=None, sampler=order, collate_fn=tuple)
        epochs = self.epochs or max(10, math.ceil(_FEWEST_STEPS / len(order)))
        options = {"max_epochs": epochs, "precision": self.context.trainers.options.get("precision")}
        single_trainer(options, self.context.ranks, callbacks=[StepBar()]).fit(network, batches)
        return network.eval()


@dataclass
class _Batches(Dataset):
    pictures: MediaStore

    def __getitem__(self, request: Request) -> tuple[Tensor, list[str]]:
        """One picture of each sample, changed at random."""
        samples, seed, chosen = *request, []
        for place, sample in enumerate(samples):
            random = np.random.default_rng(view := seed_from(seed, place, sample.id))
            frames = self.pictures[sample.media[random.integers(len(sample.media))]]
            chosen.append(augmented(frames[random.integers(len(frames))], sample, 1 + view, flip=False))
        return torch.from_numpy(np.stack(chosen)), [sample.answer for sample in samples]


class _Network(LightningModule):
    def __init__(self, backbone: ImageBackbone, samples: Sequence[Sample], lr: float, balance: bool) -> None:
        super().__init__()
        answers, self._lr = [sample.answer for sample in samples], lr
        self.labels = [] if samples[0].answer_type.has_range else sorted(set(answers))
        self.backbone, self.head = backbone.requires_grad_(), nn.Linear(backbone.width, len(self.labels) or 1)
        nn.init.zeros_(self.head.weight)  # a random head's first gradients would only harm the pretrained layers
        if self.labels:
            counts = np.array(list(map(answers.count, self.labels)))
            self.decoder = np.column_stack([np.eye(len(counts)), -np.log(counts) * balance])
        else:
            values = np.array(answers, float)
            self.decoder = np.array([[values.std() or 1.0, values.mean()]])

    def forward(self, pictures: Tensor) -> Tensor:
        return self.head(self.backbone(pictures.movedim(-1, 1).float()))

    def training_step(self, batch: tuple[Tensor, list[str]], index: int) -> Tensor:
        pictures, answers = batch
        self.backbone.model.train(len(pictures) >= _BATCH // 2)  # fewer would spoil the batch norms' statistics
        outputs = self(pictures).float()
        if self.labels:
            labels = torch.tensor(list(map(self.labels.index, answers)), device=self.device)
            return functional.cross_entropy(outputs, labels, reduction="sum") / _BATCH
        unit, mean = self.decoder[0]
        targets = outputs.new_tensor([(float(answer) - mean) / unit for answer in answers])
        return functional.smooth_l1_loss(outputs[:, 0], targets, reduction="sum", beta=0.1) / _BATCH

    def configure_optimizers(self) -> Any:
        from transformers import get_cosine_schedule_with_warmup

        groups: list[dict[str, Any]] = [
            {"params": self.backbone.parameters()},
            {"params": self.head.parameters(), "lr": 10 * self._lr},
        ]
        optimizer, steps = torch.optim.AdamW(groups, self._lr), int(self.trainer.estimated_stepping_batches)
        schedule = get_cosine_schedule_with_warmup(optimizer, steps // 10, steps)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


@dataclass
class _Networks(Model):
    networks: dict[tuple[str, str], _Network]
    pictures: MediaStore
    device: torch.device

    @torch.no_grad()
    def predict(self, samples: Sequence[Sample]) -> list[Prediction]:
        """From the mean output over all of a sample's pictures."""
        predictions = []
        for sample in samples:
            if sample.media and (network := self.networks.get((sample.task, sample.scenario))):
                pictures = torch.from_numpy(np.concatenate([self.pictures[media] for media in sample.media]))
                outputs = network.to(self.device)(pictures.to(self.device)).mean(0).cpu().numpy()
                predictions.append(linear_answer(sample, network.labels, network.decoder, outputs))
        return predictions
