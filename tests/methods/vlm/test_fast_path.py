"""Each fast step against the plain reference, `model.fast=false`."""

import logging
import re

import pytest
import torch
from commands import predictions, run, small
from hypothesis import given
from hypothesis import strategies as st
from references import assert_close_throughout, loss_and_gradients
from safetensors.torch import load_file
from scans import backbone, cohort, mixed_samples, sample, scan, write_table
from torch.nn.attention import varlen
from trainings import Stopped, card

from sonofit.errors import InputError
from sonofit.methods import memory
from sonofit.methods.vlm import answering, batches
from sonofit.methods.vlm.families import FAMILIES
from sonofit.methods.vlm.fast import attention, layers, packing
from sonofit.methods.vlm.fast.continuations import Continuations
from sonofit.methods.vlm.inputs.passes import Budget

every_packing_family = pytest.mark.parametrize("family", ["qwen2_vl", "qwen2_5_vl", "qwen3_vl", "smolvlm"])


@pytest.fixture
def said(caplog):
    caplog.set_level(logging.INFO, "sonofit")
    return caplog


@pytest.fixture
def arguments(tiny):
    return [*write_table("t.csv", cohort(patients=8)), *small(tiny("qwen3_vl")), "trainer.max_steps=3"]


@pytest.fixture
def compiled_once(monkeypatch):
    """For all layers and shapes."""
    torch._dynamo.reset()
    compiled = torch.compile(layers._run, dynamic=True, backend="aot_eager", fullgraph=True)
    monkeypatch.setattr(layers, "_compiled", lambda: compiled)
    with torch._dynamo.config.patch(error_on_recompile=True):
        yield


def masked_varlen(query, key, value, bounds, _, longest, __, *, scale, window_size):
    """What torch documents its GPU kernel to compute."""
    assert bounds.dtype == torch.int32
    assert torch.compiler.is_compiling() or bounds.diff().max() <= longest
    owner = torch.bucketize(torch.arange(len(query)), bounds, right=True)
    allowed = (owner[:, None] == owner).tril(window_size[1])
    allowed = allowed if window_size[0] < 0 else allowed.triu(-window_size[0])
    weights = (torch.einsum("qhd,khd->hqk", query, key) * scale).masked_fill(~allowed, -torch.inf).softmax(2)
    return torch.einsum("hqk,khd->qhd", weights, value)


@every_packing_family
@pytest.mark.parametrize("variant", ["cached", "vision adapters", "varlen"])
def test_packed_loss_and_gradients_equal_the_reference(tiny, family, variant, monkeypatch, said):
    samples, recipe = mixed_samples(), [f"recipe.vision={variant == 'vision adapters'}"]
    if variant == "varlen":
        monkeypatch.setattr(attention, "has_varlen", lambda *_: True)
        monkeypatch.setattr(varlen, "varlen_attn", masked_varlen)
    fast = backbone(*small(tiny(family)), "model.image_tokens=30", "cache_dir=cache")
    plain = backbone(*small(tiny(family)), "model.image_tokens=30", "model.fast=false")
    assert (fast.kernel, plain.kernel, plain.reader.cache) == ("grouped", None, None)
    assert "Not using" not in said.text
    fast.kernel = "varlen" if variant == "varlen" else "grouped"
    ours, theirs = (loss_and_gradients(vlm, samples, *recipe) for vlm in (fast, plain))
    torch.testing.assert_close(ours[0], theirs[0], atol=2e-4, rtol=1e-5)
    assert_close_throughout(ours, theirs)


@every_packing_family
@torch.no_grad()
@pytest.mark.quick
def test_editing_a_packed_sample_leaves_its_neighbours_unchanged(tiny, family):
    vlm, samples = backbone(*small(tiny(family))), mixed_samples()
    edited = [samples[0], sample("two", scan("x.png", 9, (90, 200)), prompt="Which lesion is this?"), *samples[2:]]
    rows, sides = [], []
    with vlm.model.get_submodule(vlm.family.language).register_forward_hook(lambda *call: rows.append(call[2][0])):
        for side in (samples, edited):
            prompts = [vlm.reader.encoder.encode(s) for s in side]
            vlm.log_likelihoods(prompts, [s.answer for s in side], False)
            first, *others = (vlm.reader.prompt_length(s) + vlm.reader.target_length(s) - 1 for s in side)
            sides.append([first, *(length - packing._shared_text(vlm.model, prompts) for length in others)])
    assert [row.shape[:2] for row in rows] == [(1, sum(lengths)) for lengths in sides]  # no padding
    before, after = (list(row[0].split(lengths)) for row, lengths in zip(rows, sides, strict=True))
    assert len(before.pop(1)) != len(after.pop(1))
    torch.testing.assert_close(before, after, atol=1e-4, rtol=0)


@every_packing_family
def test_the_text_before_the_picture_is_read_once_for_all_samples(tiny, family):
    fast, plain = (backbone(*small(tiny(family)), f"model.fast={switch}") for switch in (True, False))
    samples = [
        sample(f"s{n}", scan(f"{n}.png", n, (60 + 40 * n, 90)), prompt="Which is it?" * (n + 1)) for n in range(3)
    ]
    widths = []
    with layers.blocks_of(fast.model, fast.family.language)[0].register_forward_pre_hook(
        lambda _, args: widths.append(args[0].shape[1])
    ):
        ours = loss_and_gradients(fast, samples)
    opening = fast.reader.encoder.encode(samples[0])["input_ids"][0].tolist().index(fast.model.config.image_token_id)
    apart = sum(fast.reader.prompt_length(s) + fast.reader.target_length(s) - 1 for s in samples)
    assert opening > 0 and widths[-1] == apart - 2 * opening
    assert_close_throughout(ours, loss_and_gradients(plain, samples))


@every_packing_family
@torch.no_grad()
def test_replies_are_generates_own_and_take_no_pass_where_they_were_scored(tiny, family):
    vlm, limits, shapes = backbone(*small(tiny(family))), [6, 2, 4], []
    prompts = list(map(vlm.reader.encoder.encode, mixed_samples()[:3]))
    inputs = batches.collate(prompts, vlm.chat.pad_id, pad_left=True)
    vlm.model.generation_config.eos_token_id = None
    generated = batches.generate(vlm.model, inputs, 6, -1, vlm.chat.pad_id)
    expected = [reply[:limit] for reply, limit in zip(generated, limits, strict=True)]

    def passes_after(scored):
        reading = Continuations(vlm.model, vlm.family, prompts, inputs)
        reading.log_likelihoods([[tuple(answer) for answer in own] for own in scored])
        shapes.clear()
        assert reading.replies(limits, set(), [None] * 3) == expected
        return shapes

    with layers.blocks_of(vlm.model, vlm.family.language)[0].register_forward_pre_hook(
        lambda _, args: shapes.append(len(args[0]))
    ):
        assert passes_after([[], [], []]) == [3, 2, 2, 1, 1]  # a finished reply leaves the batch
        assert passes_after([[[7, 8], reply] for reply in expected]) == []
        assert passes_after([[reply[:3]] for reply in expected]) == [2, 1, 1]


@every_packing_family
@torch.no_grad()
def test_all_options_and_the_gold_answer_cost_one_reading_of_the_prompts(tiny, family):
    fast, plain = (backbone(*small(tiny(family)), f"model.fast={switch}") for switch in (True, False))
    samples = [*mixed_samples(), sample("other", scan("o.png", 7), answer="a solid mass")]
    prompts, widths = list(map(plain.reader.encoder.encode, samples)), []
    with layers.blocks_of(fast.model, fast.family.language)[0].register_forward_pre_hook(
        lambda _, args: widths.append(args[0].shape[1])
    ):
        ours, our_losses = answering.validate(fast, samples, prompts, False, True)
    assert widths[0] == max(prompt["input_ids"].shape[1] for prompt in prompts)
    assert set(widths[2:]) == {1}  # the second pass reads every option
    theirs, their_losses = answering.validate(plain, samples, prompts, False, True)
    assert our_losses == pytest.approx(their_losses, abs=1e-3)
    for first, second in zip(ours, theirs, strict=True):
        assert first.response == second.response
        assert first.probabilities == pytest.approx(second.probabilities, rel=2e-3)


@pytest.mark.parametrize("family", ["qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_5"])
@torch.no_grad()
def test_the_tower_needs_no_convolution_and_one_attention_call_a_layer(tiny, family, monkeypatch):
    fast, plain = (backbone(*small(tiny(family)), f"model.fast={switch}") for switch in (True, False))
    inputs, calls = plain.reader.encoder.encode(mixed_samples()[1]), []

    def features(vlm):
        return vlm.model.model.visual(inputs["pixel_values"], grid_thw=inputs["image_grid_thw"]).pooler_output

    expected, isolated = features(plain), attention.isolated
    monkeypatch.delattr(torch.nn.functional, "conv3d")
    monkeypatch.setattr(attention, "isolated", lambda *args: calls.append(1) or isolated(*args))
    assert_close_throughout([features(fast)], [expected], 1e-5)
    assert len(calls) == len(fast.model.model.visual.blocks)


@pytest.mark.parametrize("family", [name for name, family in FAMILIES.items() if family.layout == "tiles"])
@torch.no_grad()
def test_a_tile_towers_patches_lie_row_by_row_and_give_the_same_features(tiny, family):
    fast, plain = (backbone(*small(tiny(family)), f"model.fast={switch}") for switch in (True, False))
    inputs, layouts = plain.reader.encoder.encode(mixed_samples()[1]), []
    last = layers.blocks_of(fast.model, fast.family.tower)[-1]
    last.register_forward_pre_hook(lambda _, args: layouts.append(args[0].is_contiguous()))
    ours, expected = (vlm.through_tower(inputs)[0]["pixel_values"] for vlm in (fast, plain))
    assert_close_throughout([ours], [expected], 1e-5)
    assert layouts == [True]


@pytest.mark.parametrize(
    ("family", "reason"), [("qwen3_5", "linear attention layers"), ("internvl", "internvl family has no fast path")]
)
def test_the_log_says_when_a_model_takes_the_padded_path(tiny, family, reason, said):
    assert backbone(*small(tiny(family))).kernel is None
    assert "padded path" in said.text
    assert reason in said.text


@pytest.mark.parametrize("causal", [True, False])
def test_torchs_own_kernel_takes_our_call(causal):
    """On tensors with no values, since it runs only on a GPU."""
    query, key = (torch.empty(1, heads, 9, 16, device="meta", requires_grad=True) for heads in (4, 2))
    segments = attention.Segments.of([4, 5], "varlen", query.device)
    attention.isolated(query, key, key, segments, causal, 0.25).sum().backward()
    assert key.grad.shape == key.shape


def assert_same_training(first, second):
    curves = [[step["loss"] for step in card(folder)["training"]] for folder in (first, second)]
    assert curves[0] == pytest.approx(curves[1], rel=1e-3)
    for ours, theirs in zip(predictions(first), predictions(second), strict=True):
        assert ours["probabilities"] == pytest.approx(theirs["probabilities"], abs=5e-3)


def test_whole_runs_agree_with_the_reference_however_they_are_run(arguments, monkeypatch, said, compiled_once):
    run("train", *arguments, "model.fast=false", "run_dir=plain")
    assert "Batches are padded" in said.text
    run("train", *arguments, "model.batch_tokens=100", "run_dir=fast")
    assert 50 < int(re.search(r"packed, with up to (\d+)", said.text)[1]) <= 100
    assert "checkpointed" not in said.text
    assert_same_training("fast", "plain")

    monkeypatch.setattr(memory, "free_bytes", lambda _: 0)
    monkeypatch.setattr(attention, "has_varlen", lambda *_: True)
    monkeypatch.setattr(varlen, "varlen_attn", masked_varlen)
    run("train", *arguments, "model.compile=true", "run_dir=compiled")
    assert "packed and compiled" in said.text
    assert "3 layers are checkpointed" in said.text
    assert_same_training("compiled", "plain")


def test_dropout_needs_no_second_compilation_and_still_drops(arguments, monkeypatch, caplog, compiled_once):
    monkeypatch.setattr(attention, "has_varlen", lambda *_: True)
    monkeypatch.setattr(varlen, "varlen_attn", masked_varlen)
    caplog.set_level("INFO", "sonofit")
    run("train", *arguments, "model.compile=true", "recipe.dropout=0.5", "recipe.connector=false", "run_dir=dropped")
    assert "packed and compiled" in caplog.text
    run("train", *arguments, "recipe.connector=false", "run_dir=whole")
    ours, theirs = (card(name)["training"] for name in ("dropped", "whole"))
    assert ours[0]["loss"] == pytest.approx(theirs[0]["loss"], rel=1e-4)  # a new adapter adds nothing to drop
    assert ours[-1]["loss"] != pytest.approx(theirs[-1]["loss"], rel=1e-6)


def test_steps_that_fail_or_differ_at_start_up_are_replaced(arguments, monkeypatch, said):
    def broken(*_, **__):
        raise RuntimeError("no compiler")

    run("train", *arguments, "model.fast=false", "run_dir=plain")
    monkeypatch.setattr(attention, "has_varlen", lambda *_: True)
    monkeypatch.setattr(varlen, "varlen_attn", lambda query, *_, **__: query)
    monkeypatch.setattr(layers, "_compiled", lambda: broken)
    monkeypatch.setattr(packing, "positions", lambda _, row: torch.arange(row["input_ids"].shape[1])[None])  # no M-RoPE
    run("train", *arguments, "model.compile=true", "run_dir=fallen", "cache_dir=cache")
    for expected in (
        "Not using variable-length attention in the vision tower: in the start-up check it differed",
        "Not using compilation: in the start-up check it failed (no compiler)",
        "Not using variable-length attention: in the start-up check it differed",
        "Not using packing: in the start-up check it differed",
    ):
        assert expected in said.text
    assert_same_training("fallen", "plain")


@pytest.mark.parametrize("leaks", [False, True])
def test_in_bfloat16_the_start_up_check_sees_samples_that_see_each_other(arguments, monkeypatch, said, leaks):
    if leaks:
        apart = attention.Segments.of
        monkeypatch.setattr(
            attention.Segments,
            "of",
            lambda lengths, kernel, device, shared=0: apart(
                [sum(lengths) - shared * (len(lengths) - 1)], kernel, device
            ),
        )
    run("train", *arguments, "model.dtype=bfloat16", "trainer.max_steps=1")
    assert ("Not using packing" in said.text) == leaks


def test_the_start_up_check_sees_a_wrong_adapter_product(arguments, monkeypatch, said):
    def halved(self, inputs):  # with the right gradients
        output = layers._lean_forward(self, inputs)
        return output + (self.base_layer(inputs) - output).detach() / 2

    monkeypatch.setattr(layers, "_lean_class", lambda own: type("Halved", (own,), {"forward": halved}))
    run("train", *arguments)
    assert "Not using packing" in said.text
    assert "Batches are padded" in said.text


@given(
    st.lists(st.lists(st.integers(1, 60), min_size=1, max_size=20), min_size=1, max_size=4),
    st.builds(Budget, st.integers(1, 200), st.none() | st.integers(1, 5), st.booleans()),
    st.integers(1, 4),
)
def test_every_sample_gets_one_pass_within_the_budget(steps, budget, devices):
    passes = budget.fewest_rounds(steps, devices) * devices
    for step in steps:
        dealt = budget.balanced(step, passes)
        assert len(dealt) == passes
        assert sorted(index for part in dealt for index in part) == list(range(len(step)))
        parts = [[step[index] for index in part] for part in dealt]
        in_order = [step[part] for part in budget.filled_in_order(step)]
        assert [length for part in in_order for length in part] == step
        for part in (part for part in parts + in_order if len(part) > 1):
            assert (sum(part) if budget.is_packed else len(part) * max(part)) <= budget.tokens
            assert len(part) <= (budget.samples or len(step))
        if budget.is_packed and not budget.samples:
            assert max(map(sum, parts)) - min(map(sum, parts)) <= max(step)


@pytest.mark.parametrize("verb", ["train", "eval"])
def test_a_stopped_evaluation_goes_on(arguments, monkeypatch, verb):
    asked, limit, answer = [], [], answering.answer

    def counted(backbone, samples, *rest):
        if len(asked) in limit:
            raise Stopped
        asked.extend(sample.id for sample in samples)
        return answer(backbone, samples, *rest)

    monkeypatch.setattr("sonofit.methods.vlm.module.answer", counted)
    arguments = [*arguments, "model.eval_batch_size=1", "data.baselines=[blind]"]
    whole, unbroken = run(verb, *arguments, "run_dir=whole"), asked.copy()
    asked.clear()
    limit.append(3)
    with pytest.raises(Stopped):
        run(verb, *arguments, "run_dir=broken")
    limit.clear()
    resumed = run(verb, "resume=broken")
    assert asked == unbroken
    assert resumed.metrics == whole.metrics
    assert predictions("broken", "zero_shot") == predictions("whole", "zero_shot")
    assert not resumed.folder.progress.exists()


@pytest.mark.parametrize(
    ("place", "advice"),
    [
        ("recipes.lora_module.LoraModule.training_step", "training.*model.batch_tokens"),
        ("answering.Continuations", "answering.*model.eval_batch_size"),
        ("features.towers.GridTower.run", "vision tower.*model.image_tokens"),
        ("backbone.load_weights", "loading.*model.quantization"),
    ],
)
def test_running_out_of_memory_says_what_to_lower(arguments, monkeypatch, place, advice):
    monkeypatch.setattr(f"sonofit.methods.vlm.{place}", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(InputError, match=f"Memory ran out while .*{advice}"):
        run("train", *arguments, "cache_dir=cache")


def test_mixed_precision_trains(arguments):
    run("train", *arguments, "trainer.precision=bf16-mixed", "run_dir=run")
    assert all(tensor.any() for tensor in load_file("run/adapter/adapter_model.safetensors").values())
