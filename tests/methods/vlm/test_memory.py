"""Training fits its memory: by measuring, by checkpointing, by smaller passes, and with little shared memory."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch
from commands import predictions, run, small
from scans import backbone, cohort, mixed_samples, write_table
from tiny_models import BUILDERS
from trainings import Stopped, adapter, watch_steps

from sonofit.methods import memory, workers
from sonofit.methods.vlm import families
from sonofit.methods.vlm.backbone import Backbone
from sonofit.methods.vlm.fast.layers import blocks_of
from sonofit.methods.vlm.inputs import parcels
from sonofit.methods.vlm.recipes.finetune import Finetune


def words(model):
    return [*write_table("t.csv", cohort()), *small(model), "recipe=textbook", "trainer.max_steps=4", "report.cases=0"]


@pytest.mark.parametrize("family", BUILDERS)
def test_the_estimate_is_never_under_what_a_real_step_keeps_and_within_15_percent(tiny, family, monkeypatch):
    found, loss = [], Finetune.loss

    def watched(self, module, batch):
        weights = {t.untyped_storage().data_ptr() for t in (*module.parameters(), *module.buffers())}
        blocks, kept = blocks_of(module.model, module.backbone.family.language), {}
        hooks = torch.autograd.graph.saved_tensors_hooks(
            lambda t: kept.setdefault(t.untyped_storage().data_ptr(), t), id
        )
        blocks[0].register_forward_pre_hook(lambda *_: hooks.__enter__() and None)
        blocks[-1].register_forward_hook(lambda *_: hooks.__exit__())
        loss(self, module, batch)
        real = sum(tensor.untyped_storage().nbytes() for place, tensor in kept.items() if place not in weights)
        found.append(sum(module.backbone.memory_needs.by_block) / real)
        raise Stopped

    monkeypatch.setattr(Finetune, "loss", watched)
    with pytest.raises(Stopped):
        run("train", *words(tiny(family)), "recipe.global_batch=16", "model.eval_batch_size=64")
    assert 1 <= found[0] <= 1.15


@pytest.mark.parametrize("family", ["qwen2_5_vl", "qwen3_vl", "smolvlm"])
def test_a_tower_that_trains_is_in_the_estimate(tiny, family, monkeypatch):
    found, loss = [], Finetune.loss

    def watched(self, module, batch):
        weights, kept = {t.untyped_storage().data_ptr() for t in (*module.parameters(), *module.buffers())}, {}
        with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.setdefault(t.untyped_storage().data_ptr(), t), id):
            loss(self, module, batch)
        real = sum(tensor.untyped_storage().nbytes() for place, tensor in kept.items() if place not in weights)
        found.append((module.backbone.memory_needs, real))
        raise Stopped

    monkeypatch.setattr(Finetune, "loss", watched)
    for vision in ("false", "true"):
        with pytest.raises(Stopped):
            run("train", *words(tiny(family)), "recipe.global_batch=16", f"recipe.vision={vision}")
    (frozen, without), (trained, with_tower) = found
    assert trained.others - frozen.others >= with_tower - without > 0


def test_the_start_up_check_is_checkpointed_where_it_would_outgrow_the_training(tiny, monkeypatch):
    counts, needs, likelihoods = [], [], Backbone.log_likelihoods

    def watched(self, prompts, *rest):
        counts.append((len(prompts), sum("forward" in vars(block) for block in self.model.model.language_model.layers)))
        return likelihoods(self, prompts, *rest)

    def stop(module, _):
        needs.append(module.backbone.memory_needs)
        assert not any("forward" in vars(block) for block in module.model.model.language_model.layers)
        raise Stopped

    watch_steps(monkeypatch, stop)
    monkeypatch.setattr(Backbone, "log_likelihoods", watched)
    for free, checkpointed in ((lambda _: 10**9, 0), (lambda _: needs[0].peak(0) / 0.84, 2)):
        monkeypatch.setattr(memory, "free_bytes", free)
        counts.clear()
        with pytest.raises(Stopped):
            run("train", *words(tiny()), "recipe.global_batch=1")
        assert set(counts) == {(1, 0), (2, checkpointed)}


def test_only_as_many_layers_are_checkpointed_as_memory_needs(tiny, monkeypatch):
    counts, needs = [], []

    def stop(module, _):
        counts.append(sum("forward" in vars(block) for block in module.model.model.language_model.layers))
        needs.append(module.backbone.memory_needs)
        raise Stopped

    watch_steps(monkeypatch, stop)
    for free in (lambda _: 10**9, lambda _: needs[0].peak(1) / 0.84, lambda _: 10**5):
        monkeypatch.setattr(memory, "free_bytes", free)
        with pytest.raises(Stopped):
            run("train", *words(tiny()))
    assert counts == [0, 1, 2]


@pytest.mark.parametrize("from_step", [0, 3])
def test_when_memory_runs_out_training_goes_on_in_smaller_passes_with_the_same_gradient(tiny, monkeypatch, from_step):
    run("train", *words(tiny()), "run_dir=roomy")
    loss, sizes = Finetune.loss, []

    def cramped(self, module, batch):
        sizes.append(len(batch.samples))
        if len(batch.samples) > 1 and module.global_step >= from_step:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return loss(self, module, batch)

    monkeypatch.setattr(Finetune, "loss", cramped)
    run("train", *words(tiny()), "checkpoint_every=2", "run_dir=cramped")
    assert set(sizes) == {4, 2, 1}
    torch.testing.assert_close(adapter("cramped"), adapter("roomy"), atol=2e-5, rtol=0)


@pytest.mark.parametrize("family", ["qwen3_vl", "smolvlm", "gemma3", "internvl"])
@pytest.mark.parametrize("room", [0, 10**9])
def test_pixels_leave_a_loading_process_as_bytes_and_arrive_unchanged(tiny, family, room, monkeypatch):
    monkeypatch.setattr(workers, "shared_room", lambda: room)
    encoder = backbone(*small(tiny(family))).reader.encoder
    prompts = list(map(encoder.encode, mixed_samples()))
    parcel = parcels.Parcel.of(prompts, encoder.processor, 2)
    torch.testing.assert_close(parcel.opened(), prompts, atol=0, rtol=0)
    assert {key: t.dtype for key, t in parcel.shared[0].items()} == ({"pixel_values": torch.uint8} if room else {})


def test_with_no_shared_memory_loading_processes_give_the_same_run(tiny, monkeypatch):
    run("train", *words(tiny()), "model.cache=false", "run_dir=alone")
    monkeypatch.setattr(workers, "shared_room", lambda: 0)
    run("train", *words(tiny()), "model.cache=false", "workers=2", "run_dir=helped")
    assert predictions("helped") == predictions("alone")


def test_a_family_says_which_of_its_kernels_do_not_load(monkeypatch):
    Path("sound_kernel.py").write_text("")
    Path("stale_kernel.py").write_text("raise OSError('undefined symbol')")
    monkeypatch.syspath_prepend(".")
    kernels = {"sound_kernel": "sound", "stale_kernel": "stale", "absent_kernel": "absent"}
    family = replace(families.FAMILIES["qwen3_5"], kernels=kernels)
    assert families.missing_kernels(family).startswith("Without a working stale and absent, ")
    assert families.missing_kernels(families.FAMILIES["qwen3_vl"]) is None
