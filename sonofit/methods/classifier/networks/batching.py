"""Samples to batches of clips."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from sonofit.answers import Sample
from sonofit.data.tables.variables import variable_row
from sonofit.methods.classifier.learner import Schema
from sonofit.methods.classifier.networks.augmentation import augmented_clip
from sonofit.methods.classifier.networks.heads import ClipBatch
from sonofit.methods.classifier.stores import MediaStore
from sonofit.methods.method import Context
from sonofit.methods.workers import workers_with_room
from sonofit.storage import seed_from

Request = tuple[Sequence[Sample], int | None]  # with the seed of their augmentation


@dataclass
class Batcher(Dataset):
    """Every sample has at least one clip."""

    schema: Schema
    store: MediaStore  # of features, or of pictures
    class_weights: np.ndarray | None = None  # None where the labels are unknown
    movable: int = 0

    def __getitem__(self, request: Request) -> ClipBatch:
        samples, seed = request
        schema, media = self.schema, [entry for sample in samples for entry in sample.media]
        counts = torch.tensor([len(sample.media) for sample in samples])
        filled = torch.arange(int(counts.max())) < counts[:, None]
        labels = np.zeros(len(samples), int) if self.class_weights is None else schema.labels(samples)
        weights = np.ones(len(samples)) if self.class_weights is None else self.class_weights[labels]
        return ClipBatch(
            clips=torch.stack(
                [self._clip(self.store[entry], seed and seed_from(seed, entry.content_hash)) for entry in media]
            ),
            slots=torch.full(filled.shape, -1).masked_scatter(filled, torch.arange(len(media))),
            views=torch.tensor([1 + schema.views.index(e.view) if e.view in schema.views else 0 for e in media]),
            ratings=torch.tensor([[entry.ratings.get(name, -1) for name in schema.ratings] for entry in media]),
            variables=torch.tensor(np.stack([variable_row(s.variables, schema.variables) for s in samples])).float(),
            labels=torch.tensor(labels),
            weights=torch.tensor(weights).float()[:, None],
        )

    def _clip(self, array: np.ndarray, seed: int | None) -> Tensor:
        if array.ndim == 2:
            return torch.from_numpy(array)
        pictures = torch.from_numpy(array).movedim(-1, 1).float()
        return pictures if seed is None else augmented_clip(pictures, seed, self.movable)

    def loader(self, requests: "Sequence[Request] | Shuffled", context: Context) -> DataLoader:
        workers = 0 if self.store.small else context.workers
        if workers and len(requests):
            clips = max(([entry for sample in samples for entry in sample.media] for samples, _ in requests), key=len)
            batch_bytes = len(clips) * self._clip(self.store[clips[0]], None).nbytes
            workers = workers_with_room(workers, batch_bytes, context.ranks)
        return DataLoader(self, batch_size=None, sampler=requests, num_workers=workers)


def in_order(samples: Sequence[Sample], size: int, seed: int | None = None) -> list[Request]:
    return [(samples[start : start + size], seed) for start in range(0, len(samples), size)]


@dataclass
class Shuffled:
    samples: Sequence[Sample]
    size: int
    seed: int
    augment: bool
    epoch: int = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return math.ceil(len(self.samples) / self.size)

    def __iter__(self) -> Iterator[Request]:
        seed = seed_from(self.seed, self.epoch)
        order = np.random.default_rng(seed).permutation(len(self.samples))
        return iter(in_order([self.samples[index] for index in order], self.size, seed if self.augment else None))
