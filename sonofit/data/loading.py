"""The checks and changes that every data set goes through, whatever read it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from sonofit.answers import Sample
from sonofit.answers.tasks import COORDINATE_TASKS
from sonofit.data.dataset import Asking, Dataset
from sonofit.data.labels import note_conflicts
from sonofit.data.matching.dicom_details import add_dicom_patients
from sonofit.data.presentation import presented
from sonofit.data.reader import Reader
from sonofit.data.splits.hold_outs import leave_out_straddlers
from sonofit.data.splits.leaks import with_groups
from sonofit.data.splits.patients import join_spellings
from sonofit.data.subgroups import settle_subgroups
from sonofit.data.tables.variables import refuse_giveaways
from sonofit.data.trained_questions import ask_as_trained
from sonofit.data.variants import apply_variants
from sonofit.errors import Problems, some
from sonofit.media.decord_reader import check_decord_installed
from sonofit.media.masks import masks_among


def load_dataset(
    reader: Reader, problems: Problems, asking: Asking | None = None, skipped_in: str = "skipped.csv"
) -> Dataset:
    """Read and group the samples. What comes back is fit for further checks only until `problems` proves empty."""
    dataset = Dataset()
    with problems.collect():
        reader.prepare_data()
        dataset = reader.read(problems, asking.questions if asking else ())
    if asking and asking.is_binding:
        ask_as_trained(dataset, asking, bool(reader.settings.positive_label), problems)
    settings = reader.settings
    add_dicom_patients(dataset, settings, problems)
    join_spellings(dataset, settings)
    dataset.samples = with_groups(dataset.samples, by_likeness=reader.is_benchmark or settings.group_lookalikes)
    if settings.held_out:
        leave_out_straddlers(dataset, settings)
    settle_subgroups(dataset, settings, problems)
    _check_units(dataset.samples, problems)
    note_conflicts(dataset)
    if not reader.is_benchmark and not settings.blind:
        _note_samples_without_scans(dataset)
    dataset.samples, notes = presented(dataset.samples, settings, reader.cache_dir)
    dataset.notes += notes
    apply_variants(dataset, settings)
    if settings.tolerance:
        _set_tolerance(dataset, settings.tolerance, problems)
    variables = [name for names in (*dataset.variable_sets.values(), dataset.blood_variables) for name in names]
    for question in dataset.questions if variables else ():
        asked = [s for s in dataset.samples if (s.task, s.scenario) == (question.task, question.scenario)]
        refuse_giveaways(asked, list(dict.fromkeys(variables)), settings.trusted_variables, problems)
    if settings.decoder != "pyav":
        with problems.collect():
            check_decord_installed()
        dataset.samples = [
            replace(s, media=tuple(replace(m, decoder=settings.decoder) for m in s.media)) for s in dataset.samples
        ]
    if dataset.synthetic:
        dataset.notes.insert(0, "SYNTHETIC DATA: simulated phantoms, which say nothing about real scans.")
    if not reader.is_benchmark and not all(sample.patient for sample in dataset.samples):
        dataset.note(
            "NO PATIENT IDS were given, so each scan counts as its own patient. If patients have several scans, "
            "these figures are too good: set data.columns.patient or data.patient_pattern."
        )
    if settings.limit:
        dataset.note(f"data.limit keeps at most {settings.limit} samples of each split.")
    if settings.credit:
        dataset.note(f"Data: {settings.credit}.")
    if dataset.skipped:
        dataset.note(f"{len(dataset.skipped)} entries were left out ({_reasons(dataset)}); {skipped_in} lists them.")
    if not problems:
        if settings.positive_label and not any(sample.positive for sample in dataset.samples):
            dataset.note("data.positive applies to dd and vra only, so it is not used here.")
        if settings.coordinates and not any(s.task in COORDINATE_TASKS.values() for s in dataset.samples):
            problems.add("data.coordinates needs single images with boxes or masks (ll, od), or with points (kd).")
    return dataset


def _set_tolerance(dataset: Dataset, tolerance: str, problems: Problems) -> None:
    amount, is_percentage = float(tolerance.rstrip("% ")), tolerance.endswith("%")
    valued = {sample.id: sample for sample in dataset.samples if sample.answer_type.has_range and sample.answer}
    if len(units := {sample.value_unit or "none": 0 for sample in valued.values()}) > 1 and not is_percentage:
        problems.add(f"data.tolerance={tolerance} cannot serve values in several units ({some(units)}). Give it in %.")
    dataset.samples = [
        replace(s, tolerance=amount * abs(float(s.answer)) / 100 if is_percentage else amount) if s.id in valued else s
        for s in dataset.samples
    ]


def _note_samples_without_scans(dataset: Dataset) -> None:
    blind = [sample for sample in dataset.samples if not sample.media and not dataset.variable_sets]
    if blind:
        dataset.note(
            f"WARNING: {len(blind)} of {len(dataset.samples)} samples have NO SCAN, so a model sees only their text "
            f"({some((sample.id for sample in blind), 3)}). If another key names their files, set data.columns.media."
        )
    if masks := masks_among(list({media.path for sample in dataset.samples for media in sample.media})):
        dataset.note(f"WARNING: {len(masks)} of the files given as scans look like masks. Remove their rows.")


def _reasons(dataset: Dataset) -> str:
    kinds = dict.fromkeys(dataset.skip_reasons)
    return "; ".join(list(kinds)[:4]) + ("; and others" if len(kinds) > 4 else "")


def _check_units(samples: Sequence[Sample], problems: Problems) -> None:
    units = defaultdict(list)
    for sample in samples:
        if sample.unit:
            units[sample.task, sample.scenario, sample.unit].append(sample)
    for (task, _, _), members in units.items():
        if not members[0].answer_type.can_pool:
            problems.add(f"Answers of data.task={task} cannot be pooled by unit. Set data.columns.unit=null.")
        elif len(answers := dict.fromkeys(sample.answer for sample in members)) > 1:
            problems.add(
                f"{some((sample.source for sample in members), 4)} are one unit but have the answers {some(answers)}",
                "A unit needs one answer. Correct the rows, or choose a finer data.columns.unit.",
            )
