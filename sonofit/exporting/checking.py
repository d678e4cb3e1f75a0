"""Puts a few of a run's own scans to its export, through plain transformers, before the export is called done."""

import gc
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

import numpy as np
from PIL import Image

from sonofit.answers import Media, Prediction, Sample, answer_of
from sonofit.cache.upkeep import default_cache_dir
from sonofit.data.formats import reader_for
from sonofit.data.loading import load_dataset
from sonofit.data.splits.strata import stratum
from sonofit.errors import InputError, Problems
from sonofit.experiment.predicting.cases import data_settings
from sonofit.exporting.answer import Exported, Frames
from sonofit.libraries import import_bitsandbytes_offline
from sonofit.media import read_clip, read_still
from sonofit.methods.memory import memory_advice
from sonofit.methods.method import TUNED, Context
from sonofit.methods.trainers import Trainers
from sonofit.methods.vlm.inputs.encoding import Encoder
from sonofit.methods.vlm.method import VlmMethod, in_models_words
from sonofit.runs.fits import FitFolder
from sonofit.runs.folder import RunFolder
from sonofit.settings.models import ModelSettings

_CHECKED = 6
_NEAR = 0.05
Expected = list[tuple[Sample, str]]  # each with the reply, in the model's own words


def expected_replies(run: RunFolder, fit: FitFolder, settings: ModelSettings) -> Expected:
    """The stored test answers. The final model after folds has none, so sonofit asks it now."""
    stored = {p.id: p for p in run.predictions(TUNED) if (p.fold, p.repeat) == (None, fit.seed)}
    by_head, samples = fit.card.get("head", ()), _own_samples(run)
    samples = [s for s in samples if s.task not in by_head and s.media]
    if stored:
        unchanged = [s for s in samples if s.id in stored and stored[s.id].question_hash == s.question_hash]
        return [(sample, _own_words(stored[sample.id])) for sample in _varied(unchanged)]
    if not (samples := _varied(samples)) or settings.quantization:
        return []
    method = VlmMethod(settings)
    placement = {"accelerator": "cpu", "devices": 1, "num_nodes": 1, "strategy": "auto"}
    method.context = Context(_cache_of(run), trainers=Trainers(run.config["trainer"] | placement))
    method.setup(None, fit.card)
    return list(zip(samples, map(_own_words, method.load(fit.model).predict(samples)), strict=True))


def _cache_of(run: RunFolder) -> Path:
    """The run's own, if it is still there, since that is where its user wants what comes of these scans."""
    own = run.config.get("cache_dir")
    return Path(own) if own and Path(own).is_dir() else default_cache_dir()


def _own_words(prediction: Prediction) -> str:
    return prediction.response if prediction.reply is None else prediction.reply


def _own_samples(run: RunFolder) -> list[Sample]:
    """None where the data has moved, or would take code or a download to read."""
    settings = data_settings(run.path)
    if settings.model_extra or (hasattr(settings, "repository") and not settings.root):
        return []
    try:
        return load_dataset(reader_for(settings, _cache_of(run)), Problems(), run.asking).samples
    except InputError:
        return []


def _varied(samples: Sequence[Sample]) -> list[Sample]:
    classes = defaultdict(list)
    for sample in samples:
        classes[stratum(sample)].append(sample)
    return [sample for turn in zip_longest(*classes.values()) for sample in turn if sample][:_CHECKED]


def check_export(folder: Path, encoder: Encoder, expected: Expected) -> str:
    """A sentence on what was found. Rounding can change a close call, so it takes more to refuse."""
    if not expected:
        return "Its answers were NOT CHECKED, since the run's scans, or its answers to them, were not at hand."
    gc.collect()  # of the copy that was merged
    import_bitsandbytes_offline()
    settings, differing = encoder.settings, []
    with memory_advice("checking the export", "Export on a machine with more main memory."):
        exported = Exported(folder, encoder.base.id, trust_remote_code=settings.trust_remote_code)
        for asked, stored in expected:
            [sample] = in_models_words([asked])
            name, scans = f"{sample.task}/{sample.scenario}", [_scan(media, settings.frames) for media in sample.media]
            is_fixed = exported.question(name)["prompt"] and not exported.record["preprocessing"]["state_scale"]
            reply = exported.answer(scans, name, None if is_fixed else encoder.question(sample))
            if not _says_the_same(sample, reply, stored):
                differing.append((sample, reply, stored))
    # A quantised run's answers are known to differ.
    unexplained = [] if settings.quantization else [entry for entry in differing if _is_far(*entry)]
    if len(unexplained) > 1:
        sample, reply, stored = unexplained[0]
        raise InputError(
            f"Through plain transformers, {len(unexplained)} of {len(expected)} answers differ from the run's, so "
            f"nothing was exported. For {sample.id} it is {reply[:60]!r}, not {stored[:60]!r}. "
            "Use the library versions in the run's config.yaml, or the other value of merge."
        )
    same = len(expected) - len(differing)
    found = f"Through plain transformers, {same} of {len(expected)} checked answers were the same as the run's."
    if differing and settings.quantization:
        found += f" The run's base model was in {settings.quantization} and this one is not, so test it again."
    is_form = any(sample.fields for sample, _, _ in differing)
    return found + " There, nothing holds a reply to its form, as sonofit does." * is_form


def _scan(media: Media, frames: int) -> Image.Image | Frames:
    if not media.is_video:
        return Image.fromarray(read_still(media))
    clip = read_clip(media, frames)
    return Frames(list(map(Image.fromarray, clip.frames)), list(clip.indices), clip.fps, clip.total_frames)


def _says_the_same(sample: Sample, reply: str, stored: str) -> bool:
    ours, theirs = (answer_of(replace(sample, answer=""), Prediction(sample.id, text)) for text in (reply, stored))
    return reply == stored or (ours is not None and ours == theirs)


def _is_far(sample: Sample, reply: str, stored: str) -> bool:
    """Rounding can send prose another way and move a number a little, and a form was held to its schema."""
    if sample.answer_type.is_prose or sample.fields:
        return False
    ours, theirs = (np.array(re.findall(r"\d+\.?\d*", text), float) for text in (reply, stored))
    if sample.choices or not len(theirs) or len(ours) != len(theirs):
        return True
    return np.abs(ours - theirs).max() > _NEAR * theirs.max()
