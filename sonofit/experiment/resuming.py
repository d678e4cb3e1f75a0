"""Opens a job's run folder, new or stopped, and keeps finished work in it so that a resume can skip that."""

import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout
from pydantic import TypeAdapter

from sonofit.console import log
from sonofit.errors import InputError
from sonofit.experiment.outcome import Outcome
from sonofit.experiment.plans import Plan, samples_in
from sonofit.methods.method import Method
from sonofit.ranks import Ranks
from sonofit.runs.census import census
from sonofit.runs.folder import RunFolder
from sonofit.runs.membership import members_of
from sonofit.settings.jobs import Running
from sonofit.storage import digest, write_text

T = TypeVar("T")
_NETWORK_DISK_DELAY = 90  # seconds


@contextmanager
def open_run(job: Running, method: Method, plan: Plan, label: str) -> Iterator[RunFolder]:
    """No other job can work in the folder until the block ends."""
    ranks = method.context.ranks
    with ExitStack() as locks:
        folder = ranks.on_first(lambda: _opened(job, method, plan, label, locks))
        plan.dataset.figures |= census(plan.dataset, plan.splits)
        if not all(ranks.gather(_appears(folder.path / "config.yaml"))):
            raise InputError(f"Not every node can see {folder.path}. Give a run_dir on a disk that they share.")
        method.context.progress = folder.progress
        # The results repeat these notes, but by then hours may have gone into the wrong job.
        log.info("\n".join([f"Run folder: {folder.path}", *(f"Note: {note}" for note in plan.dataset.notes)]))
        try:
            yield folder
        except (KeyboardInterrupt, SystemExit):
            log.warning(f"Stopped. To go on, give resume={folder.path}")
            raise


def _opened(job: Running, method: Method, plan: Plan, label: str, locks: ExitStack) -> RunFolder:
    """Refuses to go on with other data, or on a machine where the settings mean something else."""
    if job.resume:
        folder = RunFolder.open(job.resume)
    else:
        config = job.model_dump(mode="json")
        config["model"] |= method.settled
        folder = RunFolder.create(job.run_dir, label, job.verb, config)
    locks.enter_context(_locked(folder))
    folder.tidy()
    # Labels and prompts are not in splits.csv, but a resumed run must not see them change either.
    samples = samples_in(plan.splits)
    members = [vars(member) for member in members_of(plan.splits, "", False)]
    data = digest(
        [(s.id, s.question_hash, s.answer, s.variables, [m.ratings for m in s.media]) for s in samples],
        # A run that was stopped before splits.csv had patient_keys must come to the same digest.
        [{key: value for key, value in member.items() if key != "patient_keys"} for member in members],
    )
    if not (folder.progress / "data").exists():
        if plan.ancestry:
            plan.ancestry.hand_down(folder)
        folder.write_data(plan.dataset, plan.splits, plan.tested)
    if _first_value(folder, "data", data) != data:
        raise InputError(
            f"The data has changed since {folder.path} was started, or a newer sonofit reads it more correctly. "
            "Restore it, or start a new run."
        )
    plan.dataset.notes[:0] = _first_value(folder, "warnings", "\n".join(job.warnings)).splitlines()
    for key, value in method.machine_dependent.items():
        if (before := _first_value(folder, key, value)) != value:
            raise InputError(f"The run began with {before}, but here {key} gives {value}. Set it so that they agree.")
    return folder


@contextmanager
def _locked(folder: RunFolder) -> Iterator[None]:
    """The system frees the lock when its job ends, however it ends."""
    with ExitStack() as held:
        try:
            held.enter_context(FileLock(folder.progress / "lock", timeout=0))
        except Timeout as error:
            raise InputError(f"Another job is at work in {folder.path}. Wait for it, or stop it first.") from error
        except (OSError, NotImplementedError):
            log.warning(f"The disk of {folder.path} has no locks. Take care that no second job resumes this run.")
        yield


def _first_value(folder: RunFolder, name: str, value: str) -> str:
    if not (path := folder.progress / name).exists():
        write_text(path, value)
    return path.read_text(encoding="utf-8")


def _appears(path: Path) -> bool:
    deadline = time.monotonic() + _NETWORK_DISK_DELAY
    while not path.exists() and time.monotonic() < deadline:
        time.sleep(1)
    return path.exists()


def kept(folder: RunFolder, name: str, kind: type[T], work: Callable[[], T], team: Ranks) -> T:
    """What the work gave when it first ran. `team` are the processes that do it together."""
    path, form = folder.progress / f"{name}.json", TypeAdapter(kind)
    if stored := team.on_first(lambda: path.read_bytes() if path.exists() else None):
        return form.validate_json(stored)
    result = work()
    team.on_first(lambda: write_text(path, form.dump_json(result).decode()))
    return result


def finished_outcome(resume: Path | None) -> Outcome | None:
    """Of a run that needs no resuming. One that is still going is refused here, before any data is read."""
    if not resume:
        return None
    if not (run := RunFolder.open(resume)).is_finished:
        with _locked(run):
            return None
    log.info("This run has already finished.")
    shutil.rmtree(run.progress, ignore_errors=True)
    return Outcome(run, run.metrics)
