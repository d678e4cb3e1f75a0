"""`model=patterns`: the areas of pleura, A-lines, B-lines and consolidation go into a tabular classifier."""

from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save
from torch.utils.data import DataLoader

from sonofit.answers import Sample
from sonofit.console import progress
from sonofit.data.phantoms.lungs import PATTERNS
from sonofit.data.splits.leaks import similar_samples
from sonofit.errors import InputError, some
from sonofit.methods.classifier.learner import Schema
from sonofit.methods.classifier.networks.backbones import load_weights
from sonofit.methods.classifier.pictures import Pictures
from sonofit.methods.classifier.segmentation import SegmentationData, Segmenter, masked_scans
from sonofit.methods.classifier.stores import MediaStore
from sonofit.methods.classifier.tabular import TabularLearner
from sonofit.methods.method import Context
from sonofit.methods.trainers import single_trainer
from sonofit.methods.workers import workers_with_room
from sonofit.settings.models import PatternSettings
from sonofit.storage import atomic_path, digest

_BATCH = 8
_PHANTOMS = "phantoms"
_REMEDY = "It must be a MONAI UNet(2, 1, 5, model.channels, strides of 2, num_res_units=1, norm='batch')."


class PatternLearner(TabularLearner):
    """One segmenter serves all folds, since it never sees a label. The run folder keeps it."""

    settings: PatternSettings
    _store: MediaStore

    def __init__(self, settings: PatternSettings, schema: Schema, context: Context) -> None:
        names = [f"{pattern} area" for pattern in PATTERNS[1:]]
        super().__init__(settings, names, schema, context, lambda sample: self._store.mean(sample, len(names)))

    def prepare(self, samples: Sequence[Sample], run_folder: Path) -> list[str]:
        settings, path = self.settings, run_folder / "segmenter.safetensors"
        self.context.ranks.on_first(lambda: None if path.exists() else self._make_segmenter(path, samples))
        segmenter = Segmenter(settings.channels).to(self.context.ranks.device)
        load_weights(segmenter.network, path, _REMEDY)
        pictures = Pictures(settings.image_size, settings.frames, standardise=True)
        folder = self.context.cache_dir / "pattern-areas" / digest(path.read_bytes(), vars(pictures))
        self._store = MediaStore(folder, lambda media: segmenter.areas(pictures(media)))
        self._store.fill(samples, self.context.ranks, "Segmenting")
        if _learnt_from(path) == _PHANTOMS:
            return ["The segmenter learnt from SYNTHETIC lung phantoms alone, and has seen no real mask."]
        return ["Whether the segmenter's checkpoint has seen these patients is unknown."] if settings.checkpoint else []

    def _make_segmenter(self, path: Path, samples: Sequence[Sample]) -> None:
        settings = self.settings
        torch.manual_seed(0)
        segmenter = Segmenter(settings.channels)
        scans = masked_scans(settings.masks, settings.image_size) if settings.masks else []
        if shared := dict(similar_samples(samples, [media.perceptual_hashes for media, _ in scans])):
            names = some(scans[index][0].path.name for index in shared.values())
            raise InputError(f"model.masks holds frames of patients who will be tested ({names}). Take them out.")
        if settings.checkpoint:
            load_weights(segmenter.network, settings.checkpoint, _REMEDY)
        if scans or not settings.checkpoint:
            data = SegmentationData(scans, settings.image_size, settings.steps * _BATCH)
            batch_bytes = _BATCH * sum(part.nbytes for part in data[0])
            workers = workers_with_room(self.context.workers, batch_bytes, self.context.ranks)
            loader = DataLoader(data, _BATCH, num_workers=workers)
            single_trainer({"max_epochs": 1}, self.context.ranks).fit(
                segmenter, progress("Training the segmenter", loader)
            )
        source = "masks" if scans else _learnt_from(settings.checkpoint) if settings.checkpoint else _PHANTOMS
        with atomic_path(path) as scratch:
            scratch.write_bytes(save(segmenter.network.cpu().state_dict(), {"learnt_from": source}))


def _learnt_from(path: Path) -> str:
    if path.suffix != ".safetensors":
        return "unknown"
    with safe_open(path, "pt") as file:
        return (file.metadata() or {}).get("learnt_from", "unknown")
