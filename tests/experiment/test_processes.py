"""Two processes on gloo, started as a user starts them."""

import json
import re
import signal
import time
from pathlib import Path

import psutil
import pytest
import torch
from commands import metrics, predictions, run, shell, small
from safetensors.torch import load_file
from scans import clip, cohort, write_table
from trainings import assert_same_predictions
from u2_files import loaded, write_benchmark

from sonofit.answers import U2_TASKS, Prediction
from sonofit.scoring.rules import Scoring


def test_two_processes_make_one_folder_and_the_results_of_one(tiny):
    rows = [
        row | {"split": "test" if index >= 16 else "train"}
        for index, row in enumerate(cohort(patients=23, scans_each=1))
    ]
    arguments = [*write_table("t.csv", rows), *small(tiny()), "trainer.max_epochs=2", "seeds=[0,1]"]
    arguments += ["model.batch_size=1", "model.eval_batch_size=3"]
    done = shell("train", *arguments, "trainer.devices=2", "cache_dir=cold")
    [two] = Path("checkpoints").iterdir()
    assert {path.name for path in Path().iterdir() if path.is_dir()} == {"checkpoints", "cold"}
    assert done.stdout.count("Paired differences") == 1
    assert "site-packages" not in done.stderr  # as a library's warning has it

    one = run("train", *arguments, "run_dir=one").folder.path
    curves = [json.loads((folder / "adapter/sonofit.json").read_text())["training"] for folder in (one, two)]
    assert [step["loss"] for step in curves[1]] == pytest.approx([step["loss"] for step in curves[0]], rel=1e-4)
    moments = [torch.load(f / "last.ckpt", weights_only=True)["optimizer_states"][0]["state"] for f in (one, two)]
    torch.testing.assert_close(moments[1], moments[0], atol=1e-4, rtol=1e-2)
    assert len(predictions(two, "zero_shot")) == 7
    for system in ("zero_shot", "fine_tuned", "linear_probe", "deep_probe"):
        assert_same_predictions(one, two, system)

    shell("eval", f"run={one}", "trainer.devices=2", "run_dir=again")
    assert_same_predictions(one, "again", "fine_tuned")
    assert metrics("again")["systems"]["fine_tuned"]["accuracy"] == metrics(one)["systems"]["fine_tuned"]["accuracy"]


@pytest.mark.parametrize("family", ["qwen3_vl", "smolvlm"])
def test_mixed_modalities_with_checkpointing_train_every_tensor(tiny, family):
    rows = cohort(patients=9, scans_each=1)
    for index, row in enumerate(rows):
        row["media"] = [row["media"], clip(f"{index}.mp4", index).name, "[]"][index % 3]
        row["split"] = "train" if index < 6 else "val" if index == 6 else "test"
    arguments = ["recipe=textbook", "recipe.vision=true", "model.gradient_checkpointing=true", "recipe.global_batch=2"]
    shell(
        "train",
        *write_table("t.csv", rows),
        *small(tiny(family)),
        *arguments,
        "trainer.devices=2",
        "trainer.max_epochs=2",
        "run_dir=run",
    )
    state = torch.load("run/last.ckpt", weights_only=True)["optimizer_states"][0]["state"]
    names = list(load_file("run/adapter/adapter_model.safetensors"))
    assert any(re.search(r"visual\.blocks|vision_model", name) for name in names)
    assert len(state) == len(names)
    assert all(moments["exp_avg_sq"].any() for moments in state.values())


def test_a_sweep_on_several_devices_is_refused_at_the_start():
    assert "sweep" in shell("train", "-m", "seed=0,1", "trainer.devices=2", code=2).stderr
    assert not list(Path().rglob("config.yaml"))


def test_a_mistake_is_reported_once(tiny):
    failed = shell("train", "data=table", "data.path=none.csv", *small(tiny()), "trainer.devices=2", code=2)
    assert failed.stderr.count("none.csv cannot be opened") == 1


_FAILING = """
import atexit, os, signal, time
from pathlib import Path
from lightning import Callback
from sonofit import InputError

class Failing(Callback):
    def __init__(self, rank, how):
        self.rank, self.how = rank, how

    def on_train_batch_start(self, trainer, *_):
        Path(f"{os.getpid()}.pid").touch()
        atexit.register(time.sleep, 900)  # as NCCL waits for the others at exit
        trainer.strategy.barrier()
        if trainer.global_rank == self.rank and self.how == "error":
            raise InputError("This process gives up.")
        if trainer.global_rank == self.rank:
            os.kill(os.getpid(), getattr(signal, self.how))
        time.sleep(900)  # as in an all-reduce, which takes no notice of a process that has gone
"""


@pytest.mark.parametrize(
    ("rank", "how", "code", "message"),
    [
        (0, "error", 2, "Error: This process gives up."),
        (1, "error", -signal.SIGKILL, "Error: This process gives up."),
        (0, "SIGTERM", 143, ""),
        (0, "SIGKILL", -signal.SIGKILL, ""),
        (1, "SIGKILL", -signal.SIGKILL, "terminated with code -9"),
    ],
)
def test_when_one_process_fails_or_is_stopped_all_end(tiny, rank, how, code, message):
    Path("failing.py").write_text(_FAILING)
    words = [*write_table("t.csv", cohort(patients=6)), *small(tiny()), "recipe=textbook", "trainer.devices=2"]
    words += ["callbacks.own._target_=failing.Failing", f"callbacks.own.rank={rank}", f"callbacks.own.how={how}"]
    assert message in shell("train", *words, "data.baselines=[]", code=code).stderr
    processes = [int(path.stem) for path in Path().glob("*.pid")]
    assert len(processes) == 2
    deadline = time.monotonic() + 30  # a process closes its output just before it is gone
    while any(map(_is_running, processes)):
        assert time.monotonic() < deadline
        time.sleep(0.1)


def _is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _half_of_each_task(rank, samples, replies):
    torch.distributed.init_process_group("gloo", f"file://{Path('meeting').absolute()}", rank=rank, world_size=2)
    for mode in ("strict", "evalkit", "dolphin"):
        for task in U2_TASKS:
            asked = [sample for sample in samples if sample.task == task]
            measure = Scoring(mode).measures(asked)[0]
            metric, values = measure.metric, [measure.values(sample, replies[sample.id]) for sample in asked]
            metric.update(*zip(*values[slice(2, None) if rank else slice(2)], strict=True))
            whole = metric.figures(metric.to_rows(values), torch.ones(1, len(asked), dtype=torch.float64))
            torch.testing.assert_close(metric.compute(), {name: values[0] for name, values in whole.items()})
    torch.distributed.destroy_process_group()


def test_metrics_agree_across_processes_with_uneven_shares():
    samples = loaded(*write_benchmark(7)).samples
    replies = {s.id: Prediction(s.id, samples[index - index % 7 % 3].answer) for index, s in enumerate(samples)}
    torch.multiprocessing.spawn(_half_of_each_task, (samples, replies), nprocs=2)
