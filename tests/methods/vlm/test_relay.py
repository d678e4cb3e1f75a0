"""The relay and its rehearsal, on tiny models with random weights and a tower wide enough for them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from commands import csv_rows, job, metrics, predictions, run, shell, small
from lightning import Trainer
from peft import PeftModel
from PIL import Image
from references import plain_inputs, plain_log_likelihood
from scans import backbone, cohort, sample, scan, write_table
from trainings import Stopped, adapter, assert_same_predictions, card, watch_steps
from transformers import AutoModelForImageTextToText
from u2_files import write_benchmark

from sonofit import api
from sonofit.answers import U2_TASKS
from sonofit.media.clips import write_clip
from sonofit.methods.method import Context, Trial
from sonofit.methods.vlm.adapters import Adapter
from sonofit.methods.vlm.families import FAMILIES
from sonofit.methods.vlm.features.towers import PIXEL_KEYS
from sonofit.methods.vlm.inputs.loaders import Batch
from sonofit.methods.vlm.recipes import relay
from sonofit.methods.vlm.recipes.lessons import next_tokens
from sonofit.methods.vlm.recipes.rehearsal import Rehearsal
from sonofit.methods.vlm.recipes.relay import Relay
from sonofit.methods.vlm.recipes.stage import Tuning
from sonofit.methods.vlm.relay import wiring


def bright_or_dark(count):
    paths = [scan(f"t{n}.png", n, [(200, 90), (64, 48), (60, 140)][n % 3], bright=n % 2) for n in range(count)]
    return [sample(f"t{n}", path, answer=("benign", "malignant")[n % 2]) for n, path in enumerate(paths)]


def relayed(model_folder, samples, *settings):
    arguments = [*small(model_folder), "model.image_tokens=40", "recipe=relay", "recipe.augment=none", *settings]
    vlm, recipe = backbone(*arguments), job("train", *arguments).recipe
    lora = Adapter(vlm.model, vlm.family, recipe, 0)
    tuning = Tuning(vlm, lora, recipe, samples, [], Trial(Path(), 0, None), Context(Path("cache")))
    return vlm, tuning


@pytest.mark.parametrize(
    "family", [pytest.param(name, marks=[pytest.mark.quick] * (name == "qwen3_vl")) for name in FAMILIES]
)
@torch.no_grad()
def test_every_patch_of_a_new_picture_leaves_the_tower_with_that_pictures_reading(tiny, family):
    vlm, tuning = relayed(tiny(family, wide=True), bright_or_dark(12))
    frames = [np.array(Image.open(scan("f.png", 52 + n, bright=n < 4)).convert("RGB")) for n in range(8)]
    write_clip(Path("c.mp4"), np.stack(frames), 4)
    new = sample("new", scan("a.png", 50, (200, 90), bright=True), scan("b.png", 51, (70, 120)), "c.mp4")
    [depths] = vlm.depths([(new, 0)])
    tuning.run(Relay(), is_last=False)
    assert "no_relay" not in tuning.record
    [reading], room = tuning.relayed.readings.values(), tuning.relayed.room

    inputs, tower, found = vlm.reader.encoder.encode(new), vlm.reader.tower, []
    for key in (key for key in PIXEL_KEYS if key in inputs):
        features = [seen.features for seen in tower.run(vlm.model, tower.pieces(inputs, key))]
        found += tower.pictures(inputs | {key: tower.stand_in(features, list(inputs[key].shape))}, key)
    expected = depths @ reading.ridge.weights.T
    assert expected.max() - expected.min() > 1
    for patches, wanted in zip(found, expected, strict=True):
        carried = patches @ room.outward.T / (wiring.OUTWARD_SIZE * room.spread)
        assert carried.mean(0).tolist() == pytest.approx([*wanted.tolist(), 1], abs=0.25)
        assert carried.std(0).max() < 0.2


def test_the_cache_never_holds_the_relayed_towers_features(tiny):
    vlm, tuning = relayed(tiny(wide=True), bright_or_dark(8), "cache_dir=cache")
    tuning.run(Relay(), is_last=False)
    new = sample("new", scan("a.png", 50))
    vlm.fill_cache([(new, 0)])
    plain = backbone(*small(tiny(wide=True)), "model.image_tokens=40", "cache_dir=other")
    plain.fill_cache([(new, 0)])
    assert torch.equal(vlm.reader.inputs(new)["pixel_values"], plain.reader.inputs(new)["pixel_values"])


def test_readings_are_fitted_again_where_making_room_for_them_changes_the_tower(tiny, monkeypatch):
    samples = [replace(own, scenario=str(n % 7)) for n, own in enumerate(bright_or_dark(56))]
    errors = []
    for limit in (9, 0):
        monkeypatch.setattr("sonofit.methods.vlm.recipes.relay._fine_delivery", lambda _, limit=limit: limit)
        monkeypatch.setattr("sonofit.methods.vlm.recipes.relay._WORST_DELIVERY", 9)
        _, tuning = relayed(tiny(wide=True), samples)
        tuning.run(Relay(), is_last=False)
        assert tuning.record["relay"]["refitted"] == (limit == 0)
        errors.append(tuning.record["relay"]["delivery_error"])
    assert errors[1] < 0.9 * errors[0]


@torch.no_grad()
def test_a_shift_of_every_reading_is_rehearsed_as_the_tower_delivers_it(tiny, monkeypatch):
    pooled = wiring._pooled_output

    def shifted(layer, room, carriers, biases):
        return pooled(layer, room, carriers, torch.cat([biases[:-1] - 0.5, biases[-1:]]))

    monkeypatch.setattr(wiring, "_pooled_output", shifted)
    vlm, tuning = relayed(tiny(wide=True), bright_or_dark(12))
    tuning.run(Relay(), is_last=False)
    assert not tuning.record["relay"]["refitted"]
    assert tuning.record["relay"]["delivery_error"] < 0.12

    new = sample("new", scan("a.png", 50, bright=True))
    tuning.relayed.read([(new, 0)])
    batch = Batch([new], [0], True, [vlm.reader.inputs(new)])
    [rehearsed] = Rehearsal().module(tuning)._showing(batch, [tuning.relayed.unseen(new, 0)])
    real, room = vlm.through_tower(vlm.reader.encoder.encode(new), frozen=False)[0], tuning.relayed.room
    ours, theirs = (own["pixel_values"][:, 0].mean(0) @ room.outward.T / room.spread for own in (rehearsed, real))
    assert abs(ours[0] / ours[1] - theirs[0] / theirs[1]) < 0.15
    assert tuning.relayed.shift.item() == pytest.approx(0.5, abs=0.1)


def test_what_the_second_fit_reads_does_not_depend_on_the_answers(tiny, monkeypatch):
    monkeypatch.setattr(relay, "_fine_delivery", lambda _: 0)
    samples, seen, fit = bright_or_dark(12), [], relay.fitted_readings

    def watched(rows, depths, balance, earlier=None):
        if earlier:
            seen.append(torch.cat(list(depths([(own, 0) for own in samples]))))
        return fit(rows, depths, balance, earlier)

    monkeypatch.setattr(relay, "fitted_readings", watched)
    for answers in (["benign", "malignant"] * 6, ["benign"] * 6 + ["malignant"] * 6):
        relabelled = [replace(own, answer=answer) for own, answer in zip(samples, answers, strict=True)]
        relayed(tiny(wide=True), relabelled)[1].run(Relay(), is_last=False)
    torch.testing.assert_close(*seen)


@pytest.mark.parametrize("family", ["qwen2_5_vl", "qwen3_vl"])
def test_bfloat16_weights_deliver_the_readings_too(tiny, family):
    _, tuning = relayed(tiny(family, wide=True), bright_or_dark(12), "model.dtype=bfloat16")
    tuning.run(Relay(), is_last=False)
    assert tuning.record["relay"]["delivery_error"] < 0.12


def test_a_relay_that_fails_its_own_check_is_taken_out(tiny, monkeypatch):
    monkeypatch.setattr(wiring, "UPWARD_SIZE", 1e-7)
    _, tuning = relayed(tiny(wide=True), bright_or_dark(8))
    tuning.run(Relay(), is_last=False)
    assert "with an error of" in tuning.record["no_relay"]
    assert list(tuning.adapter.layers) == ["model.visual.merger.mlp.2"]


@pytest.mark.quick
def test_a_target_follows_the_answers_that_have_begun_alike():
    answers = [([1, 7, 0], 0.5), ([1, 8, 0], 0.25), ([2, 0], 0.25)]
    assert list(next_tokens([1, 8, 0], answers)) == [
        {1: 0.75, 2: 0.25},
        pytest.approx({7: 2 / 3, 8: 1 / 3}),
        {0: 1},
    ]


@pytest.fixture
def table():
    return [*write_table("t.csv", cohort(patients=16)), "recipe=relay", "recipe.augment=none", "recipe.lr=0.005"]


@pytest.mark.parametrize("family", ["qwen2_5_vl", "qwen3_vl", "smolvlm"])
def test_the_adapter_is_plain_peft_and_says_what_the_relay_reads(tiny, table, family):
    run("train", *table, *small(tiny(family, wide=True)), "trainer.max_steps=80", "run_dir=run")
    assert metrics("run")["systems"]["fine_tuned"]["accuracy"]["value"] == 1
    assert card("run")["relay"]["learnt_from_validation"]
    assert "middle blocks" in Path("run/report.html").read_text()

    vlm, said = backbone(*small(tiny(family, wide=True))), predictions("run")[0]
    [source] = [row["source"] for row in csv_rows("run/splits.csv") if row["id"] == said["id"]]
    path = csv_rows("t.csv")[int(source.split()[-1]) - 2]["media"]
    base = AutoModelForImageTextToText.from_pretrained(tiny(family, wide=True))
    tuned = PeftModel.from_pretrained(base, "run/adapter").merge_and_unload()
    prompt = card("run")["questions"][0]["prompt"]
    inputs = plain_inputs(vlm.reader.encoder.processor, path, prompt)
    scores = torch.stack([plain_log_likelihood(tuned, inputs, vlm.chat.answer_ids(o)) for o in said["probabilities"]])
    assert scores.softmax(0).tolist() == pytest.approx(list(said["probabilities"].values()), abs=5e-3)


def test_labels_that_can_only_be_memorised_do_not_flatter_validation(tiny):
    """The relay fits the validation scans too, and could tell each one's label."""
    rows = [
        {"media": scan(f"{n}.png", n).name, "answer": ("benign", "malignant")[n % 2], "patient": f"P{n}", "split": part}
        for n, part in enumerate(["train"] * 20 + ["val"] * 20 + ["test"] * 4)
    ]
    settings = ["recipe=relay", "recipe.augment=none", "recipe.lr=0.01", "trainer.max_steps=30"]
    run("train", *write_table("t.csv", rows), *small(tiny(wide=True)), *settings, "run_dir=run")
    assert card("run")["relay"]["learnt_from_validation"]
    for system in ("fine_tuned", "deep_probe"):
        assert metrics("run")["validation"][system]["accuracy"]["value"] <= 0.75


@pytest.mark.parametrize("point", ["a step", "the adapter"])
def test_a_resumed_rehearsal_repeats_an_unbroken_one(tiny, table, monkeypatch, point):
    def stop(module, *_):
        if point != "a step" or module.global_step == 3:
            raise Stopped

    arguments = [*table, *small(tiny(wide=True)), "trainer.max_steps=6", "checkpoint_every=1"]
    run("train", *arguments, "run_dir=whole")
    with monkeypatch.context() as patch, pytest.raises(Stopped):
        if point == "a step":
            watch_steps(patch, stop)
        else:
            patch.setattr("sonofit.methods.vlm.method.VlmMethod.load", stop)
        run("train", *arguments, "run_dir=broken")
    run("train", "resume=broken")
    torch.testing.assert_close(adapter("broken"), adapter("whole"), atol=0, rtol=0)
    assert metrics("broken") == metrics("whole")
    assert predictions("broken", "validation/fine_tuned") == predictions("whole", "validation/fine_tuned")


def test_the_plain_path_and_two_processes_give_the_same_answers(tiny, table):
    arguments = [*table, *small(tiny(wide=True)), "trainer.max_steps=3", "recipe.lr=0.001", "recipe.guided_lr=0.001"]
    run("train", *arguments, "run_dir=fast")
    run("train", *arguments, "model.fast=false", "run_dir=plain")
    shell("train", *arguments, "trainer.devices=2", "run_dir=two")
    for other in ("plain", "two"):
        losses = [[step["loss"] for step in card(name)["training"]] for name in ("fast", other)]
        assert losses[1] == pytest.approx(losses[0], rel=2e-3)
        assert_same_predictions("fast", other, "deep_probe")


def test_a_prompt_that_differs_between_cases_is_taught_with_the_real_answers(tiny, monkeypatch):
    """Here the prompt tells the answer, and the scan does not."""
    rows = [
        {"media": scan(f"{n}.png", n).name, "answer": label, "patient": f"P{n}", "hint": label}
        for n, label in enumerate(["benign", "malignant"] * 16)
    ]
    settings = ["recipe=relay", "recipe.augment=none", "recipe.lr=0.01", "recipe.guided_lr=0.001", "run_dir=run"]
    table = write_table("t.csv", rows)
    run("train", *table, *small(tiny(wide=True)), *settings, "data.context='It is {hint}.'", "trainer.max_steps=60")
    assert "relay" in card("run")
    assert metrics("run")["systems"]["fine_tuned"]["accuracy"]["value"] == 1


@pytest.mark.parametrize(
    ("wide", "setting", "reason"),
    [(False, "seed=0", "the tower is too small"), (True, "recipe.vision=true", "recipe.vision=false")],
)
def test_where_there_can_be_no_relay_the_guided_recipe_runs_and_the_results_say_so(tiny, table, wide, setting, reason):
    arguments = [*table, *small(tiny(wide=wide)), setting, "trainer.max_steps=2"]
    run("train", *arguments, "run_dir=relay")
    run("train", *arguments, "recipe=guided", "run_dir=guided")
    assert any(reason in note for note in metrics("relay")["notes"])
    torch.testing.assert_close(adapter("relay"), adapter("guided"), atol=0, rtol=0)


def test_answers_that_lie_in_the_order_of_frames_go_to_the_guided_connector(tiny):
    samples = []
    for n in range(12):
        frames = [np.array(Image.open(scan("f.png", 9 * n + k, bright=k < 4)).convert("RGB")) for k in range(8)]
        write_clip(Path(f"{n}.mp4"), np.stack(frames[:: 1 if n % 2 else -1]), 4)
        samples.append(sample(str(n), f"{n}.mp4", answer=("benign", "malignant")[n % 2]))
    _, tuning = relayed(tiny(wide=True), samples)
    tuning.run(Relay(), is_last=False)
    assert "order of the frames" in tuning.record["no_relay"]


def test_all_eight_tasks_share_one_relay_and_those_without_room_are_named(tiny, monkeypatch):
    monkeypatch.setattr("sonofit.methods.vlm.recipes.relay._WIDTH_FOR_A_READING", 16)
    settings = ["recipe=relay", "recipe.augment=none", "trainer.max_steps=4", "data.baselines=[]", "run_dir=run"]
    run("train", *write_benchmark(12), *small(tiny("qwen3_vl", wide=True)), *settings, "data.bertscore=null")
    relayed, left_out = card("run")["relay"]["held_out_errors"], card("run")["not_relayed"]
    assert {name.partition("/")[0] for name in (*relayed, *left_out)} == set(U2_TASKS)
    assert any(left_out[0] in note for note in metrics("run")["notes"])


def test_a_users_own_trainer_rehearses_and_then_tests_the_whole_model(tiny, table):
    module, data = api.lightning_modules(*table, *small(tiny(wide=True)))
    trainer = Trainer(max_steps=80, logger=False, enable_checkpointing=False, enable_progress_bar=False)
    trainer.fit(module, datamodule=data)
    assert trainer.test(module, datamodule=data, verbose=False)[0]["test/dd/accuracy"] == 1


def test_each_part_can_have_its_own_learning_rate(tiny, monkeypatch):
    rates = {}

    def observe(module, _):
        names = {tensor: name for name, tensor in module.model.named_parameters()}
        for group in module.trainer.optimizers[0].param_groups:
            for name in map(names.get, group["params"]):
                part = next(part for part in ("merger", "visual", "language") if part in name)
                rates.setdefault(part, set()).add(group["initial_lr"])

    watch_steps(monkeypatch, observe)
    settings = ["recipe=full", "recipe.connector_lr=0.002", "recipe.vision_lr=0.003", "trainer.max_steps=1"]
    run("train", *write_table("t.csv", cohort(patients=6)), *small(tiny()), *settings)
    assert rates == {"language": {1e-4}, "merger": {0.002}, "visual": {0.003}}
