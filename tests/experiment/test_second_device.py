"""Whole jobs on a stand-in for a GPU, which tells where a tensor would have been left on the wrong device."""

import pytest
import torch
from commands import metrics, run, small
from scans import scan
from second_device import SECOND, second_device

FEW = "data.phantom.patients=16", "trainer.max_steps=2", "run_dir=run"
VLM_JOBS = {
    "labels": ("qwen3_vl", "data.baselines=[blind]", "model.shots=1", "report.saliency=2"),
    "clips": ("qwen2_5_vl", "data.phantom.video=true", "recipe=guided", "report.saliency=2"),
    "padded": ("gemma3", "data.task=cve", "report.saliency=2"),
    "plain": ("qwen3_5", "model.fast=false", "data.task=fields", "recipe=full"),
    "shapes": ("smolvlm", "data.task=seg", "data.baselines=[cnn]"),
}


@pytest.mark.quick
def test_the_stand_in_refuses_what_cuda_refuses():
    with second_device() as clashes:
        here, there = torch.ones(2), torch.ones(2).to(SECOND)
        assert (there * here.sum() + there[here.long()]).cpu().add(here).numpy().tolist() == [4, 4]
        assert not clashes
        torch.cat([here, 2 * there])
        here[there.long()]
        there.numpy()
    assert {name for name, *_ in clashes} == {"cat", "__getitem__", "numpy"}


@pytest.mark.parametrize("name", VLM_JOBS)
def test_a_vlm_trains_and_answers(tiny, name):
    family, *words = VLM_JOBS[name]
    with second_device() as clashes:
        run("train", *small(tiny(family, wide=True)), *words, *FEW)
        run("predict", "run=run", f"input={scan('new.png', 0)}", "output=new.csv")
    assert "fine_tuned" in metrics("run")["systems"]
    assert not clashes


def test_an_adapter_is_trained_further_and_merged(tiny):
    with second_device() as clashes:
        run("train", *small(tiny(wide=True)), *FEW)
        run("train", "init=run", *FEW[:2], "run_dir=further")
        run("export", "run=further", "output=merged", "merge=true")
    assert "init" in metrics("further")["systems"]
    assert not clashes


@pytest.mark.parametrize("model", ["model=fusion model.trees=10", "model=video model.tuning=partial"])
def test_a_classifier_and_the_cnn_train(lungs, seeing, model):
    backbone = seeing("timm")
    cnn = ["_target_=sonofit.extend.Cnn", backbone[0].removeprefix("model."), "image_size=32", "epochs=1"]
    words = [*lungs, *model.split(), *backbone, "cv.folds=2", "cv.repeats=1", "cv.refit=false", *FEW[1:]]
    with second_device() as clashes:
        run("train", *words, *(f"baselines.small.{word}" for word in cnn))
    assert "fine_tuned" in metrics("run")["systems"]
    assert not clashes
