"""The loop: modes, gradients, checkpoints and resuming."""

from collections import defaultdict
from pathlib import Path
from statistics import fmean

import pytest
import torch
from commands import metrics, predictions, run, small
from scans import cohort, write_table
from trainings import Stopped, adapter, card, watch_steps
from u2_files import write_benchmark

from sonofit.errors import InputError
from sonofit.methods.vlm.adapters import adapter_tensors
from sonofit.methods.vlm.recipes.lora_module import LoraModule


@pytest.fixture
def arguments(tiny):
    """14 training samples: three steps of four and a short one."""
    return [*write_table("t.csv", cohort(patients=11)), *small(tiny()), "recipe.lr=0.003"]


def test_the_model_trains_in_train_mode_but_a_frozen_tower_does_not(arguments, monkeypatch):
    modes = set()

    def observe(module, _):
        core = module.model.model
        parts = core.language_model.layers[0], core.visual.merger.mlp[2].lora_dropout["default"], core.visual.blocks[0]
        modes.add((module.current_epoch, *(part.training for part in parts)))

    watch_steps(monkeypatch, observe)
    run("train", *arguments, "trainer.max_epochs=2", "recipe.dropout=0.1", "trainer.num_sanity_val_steps=1")
    assert modes == {(0, True, True, False), (1, True, True, False)}


def test_a_long_report_weighs_as_much_as_a_label(tiny, monkeypatch):
    weights = defaultdict(list)

    def observe(module, batch):
        for own, weight in zip(batch.samples, batch.loss_weights, strict=True):
            weights[own.task].append((weight, len(module.backbone.chat.answer_ids(own.answer))))

    watch_steps(monkeypatch, observe)
    settings = ["data.task=[rg,dd]", "data.bertscore=null", "recipe.global_batch=64", "trainer.max_steps=1"]
    run("train", *write_benchmark(12), *small(tiny()), "recipe=textbook", *settings)
    report, label = (fmean(weight * length for weight, length in weights[task]) for task in ("rg", "dd"))
    assert weights["rg"][0][1] > 2 * weights["dd"][0][1]
    assert report == pytest.approx(label, rel=0.05)


@pytest.mark.parametrize("recipe", ["guided", "textbook"])
def test_accumulated_gradients_equal_one_large_batch(arguments, monkeypatch, recipe):
    gradients, checked = [], []

    def keep(module, optimizer):
        tensors = [tensor for tensor in adapter_tensors(module.model).values() if tensor.requires_grad]
        gradients.append(torch.cat([tensor.grad.flatten() for tensor in tensors]))

    def observe(module, batch):
        if len(batch.samples) == batch.step_size:  # the whole step in one pass: its loss is the mean over tokens
            tokens = sum(len(module.backbone.chat.answer_ids(sample.answer)) for sample in batch.samples)
            checked.append(batch.loss_weights[0] * tokens / module.trainer.accumulate_grad_batches)

    rows = cohort(patients=11)
    for row in rows[::3]:
        row["answer"] = "a much longer label than the others"
    write_table("t.csv", rows)
    monkeypatch.setattr(LoraModule, "on_before_optimizer_step", keep)
    watch_steps(monkeypatch, observe)
    for size in (5, 2):
        settings = [f"model.batch_size={size}", "recipe.global_batch=5", "recipe.lr=1e-6", "recipe.guided_lr=1e-6"]
        run("train", *arguments, f"recipe={recipe}", *settings, "trainer.max_epochs=1")
    assert checked == pytest.approx([1, 1, 1])
    assert len(gradients) == 6  # of 5, 5 and 4 samples
    for whole, accumulated in zip(gradients[:3], gradients[3:], strict=True):
        torch.testing.assert_close(accumulated, whole, atol=1e-3 * whole.abs().max().item(), rtol=0)


@pytest.mark.parametrize(
    ("stop_at", "more"),
    [
        (0, []),
        (2, []),
        (4, []),
        (4, ["trainer.max_steps=7"]),
        (7, []),
        (6, ["trainer.max_steps=7", "workers=1"]),
        (6, ["trainer.val_check_interval=2"]),
    ],
)
def test_a_resumed_run_repeats_an_unbroken_one(arguments, monkeypatch, stop_at, more):
    seen, stop = {}, []

    def observe(module, batch):
        if module.global_step in stop:
            raise Stopped
        rate = module.trainer.optimizers[0].param_groups[0]["lr"]
        seen.setdefault((module.global_step, rate), set()).update(
            zip((s.id for s in batch.samples), batch.views, strict=True)
        )

    watch_steps(monkeypatch, observe)
    noisy = ["recipe.dropout=0.2", "recipe.augment=fresh", "model.batch_size=2", "data.balance=true"]
    arguments = [*arguments, *noisy, "trainer.max_epochs=2", "checkpoint_every=1", *more]
    run("train", *arguments, "run_dir=whole")
    unbroken, seen = seen, {}
    stop.append(stop_at)
    with pytest.raises(Stopped):
        run("train", *arguments, "run_dir=broken")
    stop.clear()
    before, seen = seen, {}
    run("train", "resume=broken")
    assert min(step for step, _ in seen) >= stop_at - 1
    assert before | seen == unbroken
    assert card("broken") == card("whole")
    torch.testing.assert_close(adapter("broken"), adapter("whole"), atol=0, rtol=0)
    assert metrics("broken") == metrics("whole")


@pytest.mark.parametrize("length", ["trainer.max_epochs=1", "trainer.max_steps=3"])
@pytest.mark.parametrize("stage", ["sonofit.runs.fits.FitFolder.write_model", "sonofit.experiment.train.conclude"])
def test_a_run_stopped_after_training_does_not_train_again(arguments, monkeypatch, stage, length):
    def stop(*_):
        raise Stopped

    run("train", *arguments, length, "run_dir=whole")
    with monkeypatch.context() as patch:
        patch.setattr(stage, stop)
        with pytest.raises(Stopped):
            run("train", *arguments, length, "run_dir=broken")
    watch_steps(monkeypatch, stop)
    run("train", *arguments, length, "run_dir=broken", "resume=broken")
    assert metrics("broken") == metrics("whole")
    assert card("broken") == card("whole")


def test_a_resume_refuses_other_settings_and_other_data(arguments, monkeypatch):
    def stop(*_):
        raise Stopped

    watch_steps(monkeypatch, stop)
    with pytest.raises(Stopped):
        run("train", *arguments, "run_dir=run")
    with pytest.raises(InputError, match=r"recipe\.lr was 0\.003"):
        run("train", "resume=run", "recipe.lr=0.1")
    write_table("t.csv", cohort(patients=12))
    with pytest.raises(InputError, match="data has changed"):
        run("train", "resume=run")


def test_checkpoints_hold_adapters_only_and_load_safely(arguments):
    run("train", *arguments, "trainer.max_steps=2", "run_dir=run")
    checkpoint = torch.load("run/last.ckpt", weights_only=True)
    assert checkpoint["global_step"] == 2
    assert len(checkpoint["state_dict"]) == len(adapter("run"))
    assert all("lora_" in name for name in checkpoint["state_dict"])
    assert checkpoint["sonofit"]["base_model"] == metrics("run")["protocol"]["model"]


def test_validation_scores_generated_answers_and_picks_the_adapter(tiny, monkeypatch):
    def spoil_the_last_step(module, _):
        for tensor in adapter_tensors(module.model).values() if module.global_step == 23 else ():
            tensor.data.normal_()

    watch_steps(monkeypatch, spoil_the_last_step)
    rows = [
        row | {"split": ("train", "train", "val", "test")[index // 4 % 4]}
        for index, row in enumerate(cohort(patients=16))
    ]
    settings = [*small(tiny()), "recipe.lr=0.02", "trainer.max_epochs=6", "run_dir=run"]
    run("train", *write_table("t.csv", rows), *settings)
    history = card("run")["validation"]
    best = max(history, key=lambda entry: (entry["dd/accuracy"], -entry["loss"]))
    assert card("run")["selected_step"] == best["step"] < history[-1]["step"]
    assert best["dd/accuracy"] > 0.5 > history[-1]["dd/accuracy"]

    # The saved adapter, tested on a copy of the validation rows, repeats the validation figure.
    Path("run/splits.csv").write_text(Path("run/splits.csv").read_text().splitlines()[0] + "\n")
    as_test = [row | {"split": "test"} for row in rows if row["split"] == "val"]
    again = run("eval", "run=run", *write_table("v.csv", as_test))
    assert again.metrics["systems"]["fine_tuned"]["accuracy"]["value"] == best["dd/accuracy"]


@pytest.mark.quick
def test_test_labels_choose_nothing(tiny):
    rows = [row | {"split": "test" if index >= 20 else "train"} for index, row in enumerate(cohort())]
    settings = [*small(tiny()), "trainer.max_epochs=2", "data.positive=malignant", "data.threshold=youden"]
    run("train", *write_table("t.csv", rows), *settings, "run_dir=true")
    for row in rows[20:]:
        row["answer"] = {"benign": "malignant", "malignant": "benign"}[row["answer"]]
    run("train", *write_table("t.csv", rows), *settings, "run_dir=swapped")
    for system in ("zero_shot", "fine_tuned", "majority", "linear_probe", "deep_probe"):
        assert predictions("true", system) == predictions("swapped", system)
    assert all("threshold" in line for line in predictions("true"))
