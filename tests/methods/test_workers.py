"""Loading processes where the machine does not suit them, and when one fails."""

import os
import signal
import tempfile
from pathlib import Path

import pytest
from commands import run, small
from scans import cohort, write_table
from torch.utils.data import DataLoader, get_worker_info

from sonofit.errors import InputError
from sonofit.methods import workers
from sonofit.methods.vlm.inputs.reader import InputReader
from sonofit.ranks import Ranks


@pytest.fixture
def counts(monkeypatch):
    """Of the loading processes of each loader that is gone through."""
    found, go_through = [], DataLoader.__iter__
    monkeypatch.setattr(DataLoader, "__iter__", lambda self: found.append(self.num_workers) or go_through(self))
    workers._warn_of_none.cache_clear()
    return found


@pytest.mark.quick
@pytest.mark.parametrize(("length", "count"), [(70, 2), (71, 0)])
def test_a_temporary_folder_too_deep_for_a_socket_leaves_none(monkeypatch, caplog, counts, length, count):
    monkeypatch.setattr(tempfile, "tempdir", "/".ljust(length, "x"))
    assert workers.worker_count(2, Ranks()) == count
    assert ("TMPDIR" in caplog.text) == (not count)


@pytest.mark.parametrize(("room", "count"), [(10**4, 0), (10**9, 1)])
def test_a_classifier_has_none_without_room_for_their_batches(lungs, seeing, monkeypatch, caplog, counts, room, count):
    monkeypatch.setattr(workers, "shared_room", lambda: room)
    words = ["model=video", "model.tuning=partial", "model.epochs=1", "cv.folds=2", "cv.repeats=1", "cv.refit=false"]
    run("train", *lungs, *words, *seeing(), "data.baselines=[]", "report.cases=0", "workers=1")
    assert max(counts) == count
    assert caplog.text.count("--shm-size") == 1 - count


def _unreadable():
    raise InputError("a.png cannot be read.")


def _killed():
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize(
    ("failure", "message"), [(_unreadable, r"^a\.png cannot be read\.$"), (_killed, "Lower workers")]
)
def test_a_failure_in_one_ends_in_a_sentence(tiny, monkeypatch, failure, message):
    read = InputReader.inputs
    monkeypatch.setattr(InputReader, "inputs", lambda *given: failure() if get_worker_info() else read(*given))
    with pytest.raises(InputError, match=message):
        run("eval", *write_table(Path("t.csv"), cohort(patients=6)), *small(tiny()), "workers=1")
