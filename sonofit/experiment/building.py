"""From a job's settings to its data's reader, its method and the baselines that go with them."""

import re
from collections.abc import Sequence
from pathlib import Path

from sonofit.answers import TASKS, Sample
from sonofit.components import build
from sonofit.data.dataset import Dataset, Split
from sonofit.data.formats import reader_for
from sonofit.data.reader import Reader
from sonofit.errors import InputError
from sonofit.methods.baselines.few_shot import FewShot, draw_examples, with_examples
from sonofit.methods.kinds import KINDS
from sonofit.methods.method import UNTUNED, Card, Context, Method, Unfitted
from sonofit.methods.trainers import Trainers
from sonofit.methods.workers import worker_count
from sonofit.ranks import Ranks
from sonofit.runs.ancestry import starting_point
from sonofit.runs.results import MAIN_SYSTEMS
from sonofit.scoring.breakdowns import BASELINES
from sonofit.scoring.rules import Scoring
from sonofit.settings.formats import U2Settings
from sonofit.settings.jobs import Job, ModelJob, Running, ScoredJob, TrainJob


def reader_of(job: ScoredJob) -> Reader:
    """Whatever the scorer, nothing is trained on a broken gold cell."""
    upstream_gold = job.scoring != "strict" and not isinstance(job, TrainJob)
    return reader_for(job.report.applied_to(job.data), job.cache, upstream_gold, job.given.data)


def rules_of(job: ScoredJob) -> Scoring:
    # Plain accuracy would undo balancing, by picking the checkpoint that favours the common class.
    balances_labels = job.data.balance and any(TASKS[task].answer_type.has_options for task in job.data.task)
    metric = job.data.metric or ("balanced_accuracy" if balances_labels else None)
    u2_weights = job.data.weights if isinstance(job.data, U2Settings) else None
    return Scoring(job.scoring, metric, u2_weights, job.data.bertscore)


def context_of(job: Job, ranks: Ranks) -> Context:
    context = Context(job.cache, ranks=ranks)
    if isinstance(job, ScoredJob):
        context.data, context.scoring = job.data, rules_of(job)
    if isinstance(job, ModelJob):
        context.trainers, context.workers = Trainers(job.trainer), worker_count(job.workers, ranks)
    if isinstance(job, TrainJob):
        context.trainers = Trainers(
            job.trainer, job.callbacks, job.given.callbacks, job.optimizer, job.scheduler, job.checkpoint_every
        )
    return context


def method_of(job: ModelJob, ranks: Ranks) -> Method:
    extras = {}
    if isinstance(job, TrainJob) and job.recipe:
        extras = {"recipe": job.recipe, "init": job.init and starting_point(job.init)[0]}
    method = job.given.model or KINDS[job.model.kind](job.model, **extras)
    method.context = context_of(job, ranks)
    return method


def set_up(method: Method, dataset: Dataset | None, card: Card | None = None) -> None:
    ranks = method.context.ranks
    if method.is_distributed:
        method.setup(dataset, card)
        return
    ranks.on_first(lambda: method.setup(dataset, card))  # so that it downloads once, and fails once
    if not ranks.is_first:
        method.setup(dataset, card)


def untrained_of(method: Method) -> list[Method]:
    model = method.untrained()
    return [Unfitted(UNTUNED, model)] if model else []


def prompted_baselines(job: Running, method: Method) -> list[Method]:
    """The untuned model with examples, and the adapter that tuning goes on from."""
    shots, untrained, start = getattr(job.model, "shots", 0), method.untrained(), method.started_from()
    few_shot = [FewShot(untrained, shots, job.data.split_seed)] if shots and untrained else []
    return [*few_shot, *([Unfitted("init", start)] if start else [])]


def few_shot_samples(job: Running, splits: Sequence[Split]) -> list[Sample]:
    """As they will be asked, so that one which is too long is refused before anything is run."""
    if not (shots := getattr(job.model, "shots", 0)):
        return []
    examples = ((split, draw_examples(split.train, shots, job.data.split_seed)) for split in splits)
    asked = [s for split, own in examples for s in with_examples([*split.validation, *split.test], own)]
    if not asked:
        raise InputError("model.shots needs training patients as examples, and a task other than shapes.")
    return asked


def own_baselines(job: Running) -> list[Method]:
    """Those that `baselines.<name>._target_` names."""
    methods = []
    for name, config in job.baselines.items():
        if name in (*MAIN_SYSTEMS, *BASELINES) or not re.fullmatch(r"\w+", name):
            raise InputError(
                f"baselines.{name}: choose a name of letters, digits and _ that no other system has, "
                "such as my_baseline; sonofit's own are all taken."
            )
        methods.append(build(f"baselines.{name}", config, Method))
        methods[-1].name = name
    return methods


def prepare_all(
    methods: Sequence[Method], context: Context, dataset: Dataset, samples: Sequence[Sample], run: Path
) -> None:
    """Also sets up those that have no context yet, which are the baselines."""
    for method in methods:
        if getattr(method, "context", None) is not context:
            method.context = context
            set_up(method, dataset)
        for note in method.prepare(samples, run):
            dataset.note(note)
