import inspect
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from commands import job, shell, small
from endpoints import QuietHandler, serving
from hypothesis import given, settings
from hypothesis import strategies as st
from lightning import Trainer
from scans import cohort, write_table

from sonofit.__main__ import COMMANDS
from sonofit.config.arguments import shipped
from sonofit.config.trainer_keys import trainer_keys
from sonofit.errors import InputError


@settings(max_examples=40)
@given(st.text("a1é ,()[]{}$\\'\"=:?", max_size=12).map(lambda text: f"x{text}"))
def test_text_arrives_as_typed(text):
    assert job("predict", "input=x", f"prompt={text}").prompt == text


@pytest.mark.quick
def test_lists_paths_and_trainer_keys_need_no_quoting():
    typed = ["data.root=Données/scans (1)", "data.options=[4A, 04,'a, b',yes]", "data.columns.answer=HC (mm)"]
    parsed = job("train", "data=table", *typed, "trainer.deterministic=true")
    assert parsed.data.root == Path("Données/scans (1)").absolute()
    assert (parsed.data.options, parsed.data.columns.answer) == (["4A", "04", "a, b", "yes"], "HC (mm)")
    assert parsed.trainer["deterministic"] is True
    assert job("train", "model=some-lab/some-model").model.id == "some-lab/some-model"


@pytest.mark.parametrize("group", ["data", "model", "recipe", "logger", "experiment"])
def test_every_shipped_config_is_valid(group):
    names = set(shipped(group)) - {"any", "served", "custom", "u2bench_size"}  # these need further words
    jobs = [job("eval" if name == "pretrained" else "train", f"{group}={name}") for name in names]
    assert len({entry.model_dump_json() for entry in jobs}) == len(jobs) > 0


@pytest.mark.quick
def test_all_bad_settings_are_reported_together():
    with pytest.raises(InputError, match=r"(?s)3 problems.*data\.task=xx.*seed=-1.*recipe\.rank=0"):
        job("train", "data.task=xx", "recipe.rank=0", "seed=-1")


@pytest.mark.parametrize(
    ("verb", "argument", "message"),
    [
        ("train", "data.colums.media=x", "Did you mean data.columns.media"),
        ("train", "data=fetal", "fetal_planes"),
        ("train", "scans", "key=value"),
        ("train", "--devices", "key=value"),
        ("score", "data=phantom", "predictions="),
        ("eval", "run=nowhere", "not a run folder"),
    ],
)
def test_a_mistake_ends_in_a_few_lines(verb, argument, message):
    error = shell(verb, argument, code=2).stderr
    assert message in error
    assert len(error.splitlines()) == 1


@pytest.mark.parametrize("verb", COMMANDS)
def test_help_is_short_and_has_examples(verb):
    text = subprocess.check_output([sys.executable, "-m", "sonofit", verb, "--help"], text=True)
    assert f"python -m sonofit.{verb} " in text
    assert len(text.splitlines()) < 30


def test_a_users_own_configs_are_found():
    Path("mine/data").mkdir(parents=True)
    Path("mine/data/thyroid.yaml").write_text("defaults: [table, _self_]\nanatomy: thyroid\n")
    assert "anatomy: thyroid" in shell("train", "data=thyroid", "--config-dir", "mine", "seed=1", "--cfg", "job").stdout


def test_a_description_pointed_at_another_table_is_not_public():
    assert job("train", "data=hc18", "data.root=somewhere").data.public
    assert not job("train", "data=hc18", "data.path=mine.csv").data.public


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_stopped_job_does_not_look_finished(tiny, number):
    arguments = [*write_table("t.csv", cohort()), *small(tiny()), "trainer.max_epochs=10000", "run_dir=run"]
    command = [sys.executable, "-m", "sonofit.train", *arguments]
    heeding = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a test run in the background would ignore it
    with subprocess.Popen(command, stderr=subprocess.PIPE, preexec_fn=heeding) as process:
        next(line for line in process.stderr if b"validation:" in line)
        process.send_signal(number)
        said = process.stderr.read().decode()
    assert process.returncode == 128 + number
    assert f"resume={Path('run').absolute()}" in said and "Traceback" not in said
    assert not Path("run/metrics.json").exists()


@pytest.mark.parametrize(
    ("verb", "arguments", "code", "unneeded"),
    [
        ("train", ["data.limt=4"], 2, {"torch", "scipy", "sklearn", "pandas"}),
        ("prepare", ["job=check", "data.phantom.patients=8"], 0, {"torch", "transformers"}),
    ],
)
def test_a_mistake_or_a_check_waits_for_no_library_that_it_does_not_need(verb, arguments, code, unneeded):
    command = [sys.executable, "-X", "importtime", "-m", f"sonofit.{verb}", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == code, done.stderr[-2000:]
    assert "hydra" in imported and not imported & unneeded


class _Hub(QuietHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        self.send(404, b"")

    do_HEAD = do_GET


def test_a_job_with_a_local_model_asks_the_hub_nothing_and_shows_no_librarys_warning(tiny, monkeypatch):
    words = [*write_table("t.csv", cohort(patients=6)), *small(tiny()), "recipe=textbook", "trainer.max_steps=1"]
    with serving(_Hub, asked=[]) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        said = shell("train", *words, "model.quantization=int8", "trainer.precision=16-mixed", "run_dir=run").stderr
        said += shell("export", "run=run", "output=out").stderr
    assert not hub.asked
    assert "site-packages" not in said and "kernels" not in said
    assert said.count("bf16-mixed takes its place") == 1


@pytest.mark.quick
def test_the_trainers_keys_are_read_as_lightning_has_them():
    assert trainer_keys() == list(inspect.signature(Trainer).parameters)
    with pytest.raises(InputError, match=r"no `max_epoch`. Did you mean trainer.max_epochs\?"):
        job("train", "trainer.max_epoch=2")
