"""`model=video` and `model=frame_cnn`: a head on an image backbone that is frozen, partly tuned or has LoRA."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np
import torch
from lightning.pytorch.callbacks import EarlyStopping
from torch.utils.data import DataLoader

from sonofit.answers import Media, Sample
from sonofit.data.dataset import Split
from sonofit.data.splits.drawing import grouped_folds
from sonofit.data.tables.variables import variable_row
from sonofit.errors import InputError
from sonofit.methods.classifier.learner import INNER_FOLDS, Fit, Learner, Probabilities, Schema, State, learnt_from
from sonofit.methods.classifier.networks.backbones import ImageBackbone
from sonofit.methods.classifier.networks.batching import Batcher, Shuffled, in_order
from sonofit.methods.classifier.networks.heads import FrameHead, Head, VideoHead
from sonofit.methods.classifier.networks.module import ClipModule
from sonofit.methods.classifier.pictures import Pictures
from sonofit.methods.classifier.stores import MediaStore
from sonofit.methods.method import TUNED, ActivationMap, Context, Trial
from sonofit.methods.trainers import has_timed_out, single_trainer
from sonofit.settings.models import FrameSettings, Summary, VideoSettings
from sonofit.storage import digest

_VERSION = 1  # raise it whenever a clip would give other pictures or features
_HEAD_STEPS = 100


def encoded(backbone: ImageBackbone, pictures: np.ndarray) -> np.ndarray:
    with torch.no_grad():
        return backbone(torch.from_numpy(pictures).to(backbone.mean.device).movedim(-1, 1).float()).cpu().numpy()


class _Patience(EarlyStopping):
    """Lightning refuses two callbacks of one class, and users bring their own."""


class NetworkLearner(Learner):
    def __init__(self, settings: FrameSettings | VideoSettings, schema: Schema, context: Context) -> None:
        super().__init__(schema, context)
        self.settings = settings
        wanted = settings.summaries if isinstance(settings, VideoSettings) and schema.has_video else []
        summaries = [name for name in get_args(Summary) if name in wanted]
        frames = settings.frames if schema.has_video else 1
        self.pictures = Pictures(settings.image_size, frames, settings.standardise, tuple(summaries))
        middle = isinstance(settings, VideoSettings) and settings.features == "middle"
        self.backbone = ImageBackbone(settings.backbone, settings.image_size, middle=middle).to(context.ranks.device)
        key = digest(_VERSION, vars(self.pictures))
        self._picture_store = MediaStore(context.cache_dir / "pictures" / key, self.pictures, small=False)
        folder = context.cache_dir / "clip-features" / f"{self.backbone.revision}-{key}{'-middle' if middle else ''}"
        self._features = MediaStore(folder, self._encode)

    @property
    def identity(self) -> str:
        return f"{self.settings.backbone}@{self.backbone.revision}"

    def _encode(self, media: Media) -> np.ndarray:
        return encoded(self.backbone, self.pictures(media) if self.settings.is_frozen else self._picture_store[media])

    def prepare(self, samples: Sequence[Sample], run_folder: Path) -> list[str]:
        if self.settings.is_frozen:
            self._features.fill(samples, self.context.ranks, "Running the backbone")
        else:
            self._picture_store.fill(samples, self.context.ranks, "Reading frames")
        return []

    def forget(self) -> None:
        self._features.forget()

    def _batcher(self, labelled: Sequence[Sample] = (), frozen: bool = False) -> Batcher:
        weights = None
        if labelled:
            weights = self.schema.prior(labelled, self.context.balance) / self.schema.prior(labelled, False)
        store = self._features if frozen or self.settings.is_frozen else self._picture_store
        movable = self.pictures.frames + sum(name != "m_mode" for name in self.pictures.summaries)
        return Batcher(self.schema, store, weights, movable)

    def _video_head(self, penalties: Sequence[float]) -> VideoHead:
        assert isinstance(self.settings, VideoSettings)
        shape = self.pictures.frames, len(self.pictures.summaries), self.backbone.width
        return VideoHead(self.settings, self.schema, shape, penalties)

    def _module(self, head: Head, samples: int = 1, log_prefix: str = "") -> ClipModule:
        backbone = None if self.settings.is_frozen else copy.deepcopy(self.backbone)
        if backbone and self.settings.tuning == "lora":
            backbone.add_lora(self.settings.rank)
        elif backbone:
            backbone.tune_last(self.settings.tuned_layers)
        return ClipModule(head, backbone, self.settings.lr, self.context.trainers, samples, log_prefix)

    def fit(self, split: Split, trial: Trial) -> Fit:
        samples = learnt_from(split)
        seen = Split([s for s in split.train if s.media], [s for s in split.validation if s.media])
        if not seen.train or not seen.validation:
            raise InputError("Too few training patients have scans. Add some, or use model=tabular.")
        torch.manual_seed(trial.seed)
        if isinstance(self.settings, VideoSettings) and self.settings.is_frozen:
            fit, answered = self._cross_fit(learnt_from(seen), self.settings.penalties, trial.seed), learnt_from(seen)
        else:
            fit, answered = self._fit_in_batches(seen, trial), list(seen.validation)
        by_id = dict(zip((sample.id for sample in answered), fit.held_out[TUNED], strict=True))
        absent = np.full(len(self.schema.classes), np.nan)
        return replace(fit, held_out={TUNED: np.stack([by_id.get(sample.id, absent) for sample in samples])})

    def _cross_fit(self, samples: list[Sample], penalties: Sequence[float], seed: int) -> Fit:
        """A head for each inner fold and penalty. Held-out loss picks the penalty, and its heads vote."""
        folds = grouped_folds(samples, INNER_FOLDS, seed)
        held = torch.tensor([[sample.group in fold for fold in folds] for sample in samples])
        batch = self._batcher(samples)[samples, None]
        head = self._video_head([penalty for penalty in penalties for _ in folds])
        head.calibrate(batch.clips)
        module = self._module(head, len(samples))
        masked = replace(batch, weights=batch.weights * ~held.repeat(1, len(penalties)))
        steps = max(self.context.trainers.options.get("max_steps") or 0, 0) or _HEAD_STEPS
        options = {"max_epochs": 1, "precision": "32-true", "limit_val_batches": 0}
        options["max_time"] = self.context.trainers.options.get("max_time")
        trainer = single_trainer(options, self.context.ranks, callbacks=self.context.trainers.callbacks())
        trainer.fit(module, DataLoader([masked] * steps, batch_size=None))  # type: ignore[arg-type]
        with torch.no_grad():
            answers = head.cpu()(batch).unflatten(1, (len(penalties), len(folds)))
        rows = torch.arange(len(samples))
        held_out = answers[rows, :, held.int().argmax(1)]  # (samples, penalties, classes)
        best = int((held_out[rows, :, batch.labels] * batch.weights).sum(0).argmax())
        members, voting = dict(module.named_parameters()), slice(best * len(folds), (best + 1) * len(folds))
        record = {"penalty": penalties[best], "timed_out": has_timed_out(trainer)}
        state = {name: (t[voting] if name in members else t).numpy() for name, t in module.learnt().items()}
        return Fit(state, {TUNED: held_out[:, best].exp().double().numpy()}, record)

    def _fit_in_batches(self, split: Split, trial: Trial) -> Fit:
        """Validation loss picks the epoch."""
        settings, train = self.settings, list(split.train)
        head: FrameHead | VideoHead
        if isinstance(settings, FrameSettings):
            head = FrameHead(settings, self.schema, self.backbone.width)
            head.calibrate(np.stack([variable_row(sample.variables, self.schema.variables) for sample in train]))
            train = [replace(sample, media=(media,)) for sample in train for media in sample.media]
        else:
            head = self._video_head([float(np.median(settings.penalties))])
            head.calibrate(self._batcher(frozen=True)[train, None].clips)
        trainers, batcher = self.context.trainers, self._batcher(train)
        module = self._module(head, len(train), trainers.log_prefix(trial.name))
        shuffled = Shuffled(train, settings.batch_size, trial.seed, settings.augment)
        validation = batcher.loader(in_order(split.validation, self._size(split.validation)), self.context)
        options = dict(trainers.options)
        options["max_epochs"] = options.get("max_epochs") or settings.epochs
        stopping = _Patience("validation/loss", patience=settings.patience, check_on_train_epoch_end=False)
        callbacks = [stopping, *trainers.callbacks()]
        trainer = single_trainer(options, self.context.ranks, callbacks=callbacks, logger=trainers.loggers or False)
        trainer.fit(module, batcher.loader(shuffled, self.context), validation)
        if not module.history or module.history[-1]["step"] != trainer.global_step:
            trainer.validate(module, validation, verbose=False)
        record = {"validation": module.history, "timed_out": has_timed_out(trainer)}
        state = {name: tensor.numpy() for name, tensor in module.best.items()}
        return Fit(state, self.predict(state, split.validation), record)

    def _size(self, samples: Sequence[Sample]) -> int:
        """How many whole samples make a batch of the training size."""
        clips = max(len(sample.media) for sample in samples) if isinstance(self.settings, FrameSettings) else 1
        return 256 if self.settings.is_frozen else max(self.settings.batch_size // clips, 1)

    def restored(self, state: State) -> ClipModule:
        if isinstance(self.settings, FrameSettings):
            module = self._module(FrameHead(self.settings, self.schema, self.backbone.width))
        else:
            module = self._module(self._video_head([1.0] * len(state["head.weight"])))
        if state.keys() != module.learnt().keys():
            raise InputError("The stored classifier does not fit these model settings. Leave them as the run had them.")
        module.load_state_dict({name: torch.from_numpy(array) for name, array in state.items()}, strict=False)
        return module.to(self.context.ranks.device).eval()

    @torch.no_grad()
    def predict(self, state: State, samples: Sequence[Sample]) -> Probabilities:
        module = self.restored(state)
        result = np.full((len(samples), len(self.schema.classes)), np.nan)
        if seen := [sample for sample in samples if sample.media]:
            batches = self._batcher().loader(in_order(seen, self._size(seen)), self.context)
            answers = [module(module.transfer_batch_to_device(batch, module.device, 0)) for batch in batches]
            result[[bool(sample.media) for sample in samples]] = torch.cat(answers).exp().mean(1).cpu().numpy()
        return {TUNED: result}

    def activation_maps(self, state: State, samples: Sequence[Sample]) -> dict[str, ActivationMap]:
        module, maps = self.restored(state), {}
        for sample in (sample for sample in samples if sample.media):
            with torch.no_grad():
                batch = module.encoded(
                    module.transfer_batch_to_device(self._batcher()[[sample], None], module.device, 0)
                )
            features = batch.clips.clone().requires_grad_()
            with torch.enable_grad():
                said = module.head(replace(batch, clips=features))[0, :, self.schema.classes.index(sample.answer)]
                [slopes] = torch.autograd.grad(said.mean(), features)
            clip = int(slopes.flatten(1).norm(dim=1).argmax())
            frame = int((slopes * batch.clips)[clip, : self.pictures.frames].sum(1).argmax())
            picture = self._picture_store[sample.media[clip]][frame]
            pixels = torch.tensor(picture, device=module.device).movedim(-1, 0).float()
            heat = (module.backbone or self.backbone).activation_map(pixels, slopes[clip, frame])
            # The heads centre their features, so only differences between places have a meaning.
            heat = (heat - heat.mean()).clamp(min=0)
            maps[sample.id] = ActivationMap(sample.media[clip], picture, (heat / heat.max()).nan_to_num().cpu().numpy())
        return maps
