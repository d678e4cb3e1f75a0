import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from commands import predictions, run, small
from safetensors.torch import load_file, save_file
from scans import backbone, clip, cohort, sample, scan, write_table

from sonofit.answers import Sample
from sonofit.methods.augmentation import augmented
from sonofit.methods.vlm.fast.tower import _PROBE_GRIDS
from sonofit.methods.vlm.features.towers import GridTower


@pytest.fixture
def tower_runs(monkeypatch):
    """One entry for each image that passes through the real tower, by whichever path."""
    from transformers.models.qwen2_5_vl.modeling_qwen2_5_vl import Qwen2_5_VisionTransformerPretrainedModel as Tower

    runs, forward = [], Tower.forward

    def counted(self, pixels, grid_thw, **options):
        runs.extend(grid_thw if grid_thw.tolist() != _PROBE_GRIDS else ())
        return forward(self, pixels, grid_thw=grid_thw, **options)

    monkeypatch.setattr(Tower, "forward", counted)
    return runs


def test_the_tower_runs_once_for_each_image_across_stages_and_runs(tiny, tower_runs):
    arguments = [*write_table("t.csv", cohort(patients=6)), *small(tiny()), "cache_dir=cache", "recipe.augment=none"]
    arguments.append("trainer.max_epochs=2")
    cached = run("train", *arguments).folder.path
    assert len(tower_runs) == 12
    run("train", *arguments, "data.prompt=Another question?", "seed=1")
    assert len(tower_runs) == 12
    plain = run("train", *arguments, "model.cache=false").folder.path
    for ours, theirs in zip(predictions(cached), predictions(plain), strict=True):
        assert ours["probabilities"] == pytest.approx(theirs["probabilities"], abs=1e-3)


@pytest.mark.parametrize(
    ("arguments", "further_runs"),
    [(["recipe.augment=cached", "recipe.views=3"], 16), (["recipe.augment=fresh"], 24 + 8)],  # and to start up
)
def test_stored_views_run_once_and_fresh_ones_every_epoch(tiny, tower_runs, arguments, further_runs):
    table = write_table("t.csv", cohort(patients=6))
    run("train", *table, *small(tiny()), "cache_dir=cache", "trainer.max_epochs=3", *arguments)
    assert len(tower_runs) == 12 + further_runs


def test_where_the_tower_is_fast_answering_uses_the_cache_and_does_not_fill_it(tiny, tower_runs, monkeypatch):
    arguments = [*write_table("t.csv", cohort(patients=4)), *small(tiny()), "cache_dir=cache", "report.saliency=0"]
    with monkeypatch.context() as as_on_a_gpu:
        as_on_a_gpu.setattr("sonofit.methods.vlm.module._FASTER_THAN_STORING", ("cpu",))
        run("eval", *arguments, "run_dir=unstored")
    assert not Path("cache/features").exists()
    run("eval", *arguments, "run_dir=stored")
    for ours, theirs in zip(*(predictions(name, "zero_shot") for name in ("unstored", "stored")), strict=True):
        assert ours["probabilities"] == pytest.approx(theirs["probabilities"], abs=1e-3)
    tower_runs.clear()
    monkeypatch.setattr("sonofit.methods.vlm.module._FASTER_THAN_STORING", ("cpu",))
    run("eval", *arguments)
    assert not tower_runs


def test_vision_adapters_bypass_the_cache(tiny, tower_runs):
    table = write_table("t.csv", cohort(patients=6))
    run("train", *table, *small(tiny()), "trainer.max_epochs=1")
    tower_runs.clear()
    folder = run("train", *table, *small(tiny()), "trainer.max_epochs=1", "recipe.vision=true").folder.path
    assert len(tower_runs) >= 12
    tensors = load_file(folder / "adapter" / "adapter_model.safetensors")
    assert all(tensor.any() for name, tensor in tensors.items() if "visual.blocks" in name)


def test_the_key_follows_pixels_preprocessing_and_weights(tiny, tower_runs):
    def new_runs(model, path, *arguments):
        before = len(tower_runs)
        backbone(*small(model), "cache_dir=cache", *arguments).fill_cache([(sample("a", path), 0)])
        return len(tower_runs) - before

    assert new_runs(tiny(), scan("a.png", 0, (200, 200))) == 1
    assert new_runs(shutil.copytree(tiny(), "moved"), scan("renamed.bmp", 0, (200, 200))) == 0
    assert new_runs(tiny(), "a.png", "model.image_tokens=30") == 1
    assert new_runs(tiny(), "a.png", "model.dtype=bfloat16") == 1
    assert new_runs(tiny(), scan("a.png", 1, (200, 200))) == 1
    weights = {name: tensor * 1.01 for name, tensor in load_file("moved/model.safetensors").items()}
    save_file(weights, "moved/model.safetensors", {"format": "pt"})
    assert new_runs("moved", "a.png") == 1


def test_filling_reads_each_new_sample_once_and_runs_shared_pixels_once(tiny, tower_runs, monkeypatch):
    vlm, read = backbone(*small(tiny()), "cache_dir=cache"), []
    first, second = sample("a", scan("a.png", 0)), sample("b", scan("b.png", 1))
    views = [(each, 0) for each in (first, second, first, sample("c", "a.png", prompt="What else?"))]
    encode = vlm.reader.encoder.encode
    monkeypatch.setattr(vlm.reader.encoder, "encode", lambda each, view: read.append(each.id) or encode(each, view))
    tower_runs.clear()
    for _ in range(2):
        vlm.fill_cache(views)
        assert sorted(read) == ["a", "b", "c"]
        assert len(tower_runs) == 2
        assert all(vlm.reader.cache.holds(*view) for view in views)


def test_damaged_entries_are_rebuilt(tiny):
    vlm, asked = backbone(*small(tiny()), "cache_dir=cache"), sample("a", scan("a.png", 0))
    assert isinstance(vlm.reader.cache.tower, GridTower)
    vlm.fill_cache([(asked, 0)])
    before = vlm.reader.inputs(asked)["pixel_values"].clone()
    entries = list(Path("cache").rglob("*.entry"))
    assert len(entries) == 3
    for path in entries:
        path.write_bytes(path.read_bytes()[:-5])
    vlm.fill_cache([(asked, 0)])
    assert torch.equal(vlm.reader.inputs(asked)["pixel_values"], before)


@pytest.mark.parametrize(("task", "moves"), [("dd", True), ("ll", False), ("cve", False), ("rg", False)])
def test_augmentation_moves_nothing_that_an_answer_could_locate(task, moves):
    frames = np.zeros((2, 60, 80, 3), np.uint8)
    frames[:, 10:20, 10:20] = 200
    changed = augmented(frames, Sample("a", task, ""), 1, flip=True)
    assert (changed[0] == changed[1]).all()
    assert (changed != frames).any()
    assert ((changed > 0) != (frames > 0)).any() == moves


@pytest.mark.parametrize("family", ["qwen2_5_vl", "qwen3_vl", "smolvlm"])
def test_remembered_lengths_equal_those_of_encoding_each_sample(tiny, family):
    reader = backbone(*small(tiny(family))).reader
    files = [
        scan("a.png", 0),
        scan("b.png", 1),
        scan("c.png", 0, (90, 200)),
        clip("d.mp4", 0),
        clip("e.mp4", 1),
        clip("f.mp4", 0, 40, 1),
    ]
    for entry in [*(sample("a", path) for path in files), sample("a", "a.png", prompt="What?")]:
        assert reader.prompt_length(entry) == reader.encoder.encode(entry)["input_ids"].shape[1]
