import json
import os
import subprocess
import sys
from pathlib import Path

import pytest


def test_the_tools_get_the_same_work():
    script = Path(__file__).parents[1] / "scripts" / "benchmark"
    arguments = ["--model", "qwen_trial", "--samples", "4", "--epochs", "2", "--rounds", "1", "--json", "out.json"]
    command = [script, *arguments, "--tools", "sonofit", "stock", "stock_flash"]
    done = subprocess.run(command, env=os.environ | {"PYTHON": sys.executable}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Not timed: stock_flash, since it needs a GPU" in done.stdout
    found = json.loads(Path("out.json").read_text())
    assert (set(found["train"]), set(found["eval"])) == ({"sonofit", "stock"}, {"sonofit", "stock", "stock_batched"})
    for key in ("tokens_a_sample", "adapter_parameters"):
        assert found[key]["sonofit"] == found[key]["stock"] > 0


def test_rounds_are_pooled_by_their_total_time(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    from speed.figures import figures

    same = {"peak_gib": 1, "tokens": 50, "parameters": 9}
    rounds = [same | {"epochs": [4, 2], "eval": {"": 1.0}}, same | {"epochs": [12, 6], "eval": {"": 3.0}}]
    found = figures({"stock": rounds}, samples=12)
    assert [found[key]["stock"] for key in ("train", "cold_epoch", "later_epochs", "eval")] == [2, 1.5, 3, 1.5]


def test_the_gpu_check_can_be_rehearsed_and_says_when_there_is_no_gpu():
    """The benchmark is rehearsed above, `kinds` on the stand-in device, and `compile` needs minutes and a compiler."""
    script, variables = Path(__file__).parents[1] / "scripts" / "gpu_check", os.environ | {"PYTHON": sys.executable}
    parts = ["paths", "train", "resume", "devices", "memory"]
    subprocess.run([script, "--rehearse", "--parts", *parts], env=variables, check=False)
    done = subprocess.run([script, "--parts", "compile"], env=variables, capture_output=True, text=True)
    assert done.returncode == 1 and "torch sees no GPU" in done.stderr
    found = json.loads(Path("gpu_check.json").read_text())
    assert {part: own["passed"] for part, own in found.items()} == dict.fromkeys(parts, True), found


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("benchmark --python swift", "an interpreter that exists"),
        ("benchmark --rounds 0", "above 0"),
        ("benchmark --scans nowhere", "not a folder"),
        ("benchmark --json nowhere/out.json", "a folder that exists"),
        ("benchmark --default-recipes data=tabel", "table"),
        ("gpu_check --json nowhere/out.json", "a folder that exists"),
        ("gpu_check --json notes.txt", "not written by this check"),
    ],
)
def test_a_wrong_argument_is_refused_before_any_work(command, message):
    Path("notes.txt").write_text("mine")
    name, *arguments = command.split()
    script, variables = Path(__file__).parents[1] / "scripts" / name, os.environ | {"PYTHON": sys.executable}
    done = subprocess.run([script, *arguments], env=variables, capture_output=True, text=True)
    assert done.returncode and message in done.stderr and "Traceback" not in done.stderr
