"""Turns the rows of tables into samples."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from sonofit.answers import Media, Question, Sample
from sonofit.answers.geometry import PIXELS, usual_unit
from sonofit.answers.spelling import folded, label_key
from sonofit.data.coordinates import add_coordinate_questions
from sonofit.data.dataset import Dataset
from sonofit.data.labels import multi_label_warning, refuse_garbled, suspect_labels
from sonofit.data.matching.dicom_details import with_dicom_columns
from sonofit.data.matching.file_finder import FileFinder, media_names
from sonofit.data.shapes.annotations import Unannotated
from sonofit.data.splits.hold_outs import hold_out_rule
from sonofit.data.splits.identities import patient_of, required_id, split_rule
from sonofit.data.splits.patients import patient_name
from sonofit.data.tables.answers import AnswerReader, answer_columns
from sonofit.data.tables.cells import has_no_value, id_key, placeholders, without_point
from sonofit.data.tables.questions import asked, settle_question
from sonofit.data.tables.spacings import SpacingReader
from sonofit.data.tables.table import Row, Table
from sonofit.data.tables.variables import VariableReader
from sonofit.errors import InputError, Problems
from sonofit.media import inspect_all
from sonofit.settings.formats import TableSettings

_FIX_THE_ROW = "Correct or remove these rows."
_FIX_THE_LABEL = (
    "Correct these rows, or leave them out with data.skip_answers. "
    "If such a label is meant, list all labels in data.options."
)
_GOLD = ("media", "answer", "options", "region", "shape", "measure", "value_unit")


@dataclass(frozen=True)
class Source:
    """A table, and where its rows belong."""

    table: Table
    media_root: Path
    id_prefix: str
    split: str | None = None  # for a table that is one split as a whole


def named_columns(settings: TableSettings) -> list[tuple[str, str]]:
    """Each column that the settings use, with the key that names it."""
    columns = settings.columns
    single = {key: getattr(columns, key) for key in ("patient", "split", "id", "unit", "prompt")}
    by_key = {
        "media": [name for entry in columns.media for name in placeholders(entry) or [entry]],
        **answer_columns(settings),
        **{key: [name] for key, name in single.items() if name and name != "auto"},
        "options": columns.options if settings.answer_type.has_row_options else [],
        "subgroups": columns.subgroups,
        "variables": columns.variables,
        "readers": columns.readers,
        "spacing": columns.spacing if settings.measured or settings.answer_type.is_shape else [],
    }
    named = [("data.fields", name) for name in by_key.pop("fields", ())]
    named += [(f"data.columns.{key}", name) for key, names in by_key.items() for name in names]
    named += [("data.test_by", settings.test_by)] if settings.test_by else []
    for key, template in {"data.prompt": settings.prompt, "data.context": settings.context}.items():
        named += [(key, name) for name in placeholders(template or "")]
    return named


class SampleBuilder:
    """Gathers samples from any number of tables into one data set, and every fault into `problems`."""

    def __init__(self, problems: Problems, trained_on: Sequence[Question], cache_dir: Path) -> None:
        self.dataset, self._cache_dir = Dataset(), cache_dir
        self.problems = problems
        self.trained_on = trained_on
        self._inspected: dict[Path, Media | InputError] = {}
        self._place_of_id: dict[str, str] = {}
        self._spellings: dict[tuple[str, str], str] = {}  # the commonest of each subgroup value

    def add(self, settings: TableSettings, sources: Sequence[Source]) -> None:
        """Add one scenario of one task."""
        wanted = [column for _, column in named_columns(settings)]
        sources = [replace(s, table=with_dicom_columns(s.table, wanted, settings, s.media_root)) for s in sources]
        if not all([self._has_columns(settings, source) for source in sources]):  # noqa: C419  (check every table)
            return
        drafts = [draft for source in sources for draft in self._drafts(settings, source)]
        if not drafts:
            return
        with self.problems.collect():
            if settings.measured:
                settings = self._with_unit(settings, {draft.value_unit for _, draft in drafts})
            video = {media.is_video for _, draft in drafts for media in draft.media} == {True}
            question = settle_question(settings, [draft.answer for _, draft in drafts], video, self.trained_on)
            samples = []
            is_inferred = question.answer_type.has_labels and not settings.options
            suspects = suspect_labels([draft.answer for _, draft in drafts]) if is_inferred else {}
            for field in (field for field in question.fields if field.kind in ("labels", "grade")):
                listed = (" < " if field.kind == "grade" else ", ").join(field.options)
                self.dataset.note(f"The values of {field.name}: {listed}.")
            if is_inferred and (warning := multi_label_warning(question.options)):
                self.dataset.note(f"WARNING: {warning}")
            for row, draft in drafts:
                if doubt := suspects.get(label_key(draft.answer)):
                    self.problems.add(f"the label '{draft.answer}' {doubt}", _FIX_THE_LABEL, row.place)
                with self.problems.collect(row.place, _FIX_THE_ROW):
                    samples.append(asked(draft, row, question, settings))
            if not suspects:
                refuse_garbled(samples, self.problems)
            self.dataset.add(question, samples)
            if settings.coordinates:
                add_coordinate_questions(self.dataset, samples, lambda _: (settings.anatomy, settings.structure))
            if question.value_range and not settings.range:
                low, high = question.value_range
                span = f"{low:g} to {high:g} {question.value_unit}".strip()
                self.dataset.note(f"Errors are scaled by the span {span}. Set data.range to choose it.")

    def _with_unit(self, settings: TableSettings, units: set[str]) -> TableSettings:
        if len(units) > 1:
            raise InputError("Only one of the two tables has a spacing. Give both one, or set data.value_unit=pixels.")
        if units == {PIXELS} and not settings.value_unit:
            self.dataset.note("WARNING: no scan has a spacing, so values are IN PIXELS. See data.columns.spacing.")
        return settings.overlaid({"value_unit": next(iter(units))})

    def _has_columns(self, settings: TableSettings, source: Source) -> bool:
        sound = True
        for key, column in named_columns(settings):
            try:
                source.table.require(column)
            except InputError as error:
                self.problems.add(f"{key}{' or report.by' * key.endswith('subgroups')}: {error}")
                sound = False
        shown = [*placeholders(f"{settings.prompt} {settings.context}"), settings.columns.prompt or ""]
        gold = {folded(name) for names in answer_columns(settings).values() for name in names}
        for column in (name for name in shown if folded(name) in gold):
            self.problems.add(f"The prompt shows column '{column}', which is the answer. Take it out of the prompt.")
        for key in ("variables", "readers"):
            for column in (name for name in getattr(settings.columns, key) if folded(name) in gold):
                self.problems.add(f"Column '{column}' is the answer. Take it out of data.columns.{key}.")
        patient = "" if settings.public else folded(settings.columns.patient or "")
        if patient in map(folded, settings.columns.subgroups):
            self.problems.add("Patient ids are never stored, so results cannot be broken down by them.")
        if patient and patient == folded(settings.test_by or ""):
            self.problems.add("Patient ids are never stored, so mark test patients in a column: data.columns.split.")
        return sound

    def _drafts(self, settings: TableSettings, source: Source) -> list[tuple[Row, Sample]]:
        files = FileFinder(source.media_root)
        source = replace(source, table=self._without_skipped_answers(settings, source.table))
        self.dataset.media_roots.add(source.media_root)
        located = self._locate(settings, source, files)
        new = (path for _, paths in located for path in paths if path not in self._inspected)
        self._inspected |= inspect_all(new, self._cache_dir)
        variables = VariableReader(source.table, settings.columns.variables, settings.decimal)
        answers, spacings = AnswerReader(settings, source.table, files), SpacingReader(settings, source.table)
        answers.check()
        blank = Sample("", settings.task[0], "", measure=settings.measured)
        if settings.measured:
            found = (self._inspected[path] for _, paths in located for path in paths)
            has_spacing = spacings.has_any or any(isinstance(media, Media) and media.spacing for media in found)
            blank = replace(
                blank, value_unit=settings.value_unit or (usual_unit(blank.measure) if has_spacing else PIXELS)
            )
        if answers.has_percentages and not settings.value_unit:
            self.dataset.note("WARNING: an answer such as 35% is read as 0.35. Set data.value_unit=% to make it 35.")
        split_of = hold_out_rule(settings, source.table) if settings.test_by else split_rule(settings, source.split)
        for column in settings.columns.subgroups:
            for cell, _ in Counter(row[column] for row in source.table.rows).most_common():
                self._spellings.setdefault((column, label_key(cell)), cell)
        drafts = []
        for rows, paths in self._by_scan(settings, located):
            row = rows[0]
            faults = [str(error) for path in paths if isinstance(error := self._inspected[path], InputError)]
            if faults and settings.missing == "skip":
                self.dataset.skip(row.place, "unreadable file", "; ".join(faults))
                continue
            # Each cell is judged alone, so that a row with two faults reports both.
            media, answer, identity = [m for path in paths if isinstance(m := self._inspected[path], Media)], None, None
            for fault in faults:
                self.problems.add(fault, "Replace these files, or leave them out with data.missing=skip.", row.place)
            if len({entry.is_video for entry in media}) > 1:
                self.problems.add("a sample takes images or clips, not both", _FIX_THE_ROW, row.place)
            with self.problems.collect(row.place, _FIX_THE_ROW):
                if media or not (answers.answer_type.is_position or blank.measure):
                    answer = self._answered(answers, replace(blank, media=spacings.scaled(media, row)), rows)
            with self.problems.collect(row.place, _FIX_THE_ROW):
                identity = replace(self._identity(settings, source, row, split_of), readings=answers.readings(row))
            known = variables.read(row, self.problems, "Write a number, or empty the cell.")
            if answer and identity:
                drafts.append((row, replace(identity, variables=known, **{key: getattr(answer, key) for key in _GOLD})))
        self.dataset.files |= files.found
        if names := variables.names(settings.columns.variables):
            self.dataset.variable_sets["clinical"] = list(
                dict.fromkeys([*self.dataset.variable_sets.get("clinical", ()), *names])
            )
        with self.problems.collect():
            for note in chain(variables.notes, spacings.notes(), answers.notes()):
                self.dataset.note(note)
        return drafts

    def _answered(self, answers: AnswerReader, draft: Sample, rows: Sequence[Row]) -> Sample | None:
        """None for a row that is left out."""
        try:
            draft = answers.answered(draft, rows)
        except Unannotated as error:
            if answers.settings.missing != "skip":
                raise InputError(f"{error}; annotate it, or leave such scans out with data.missing=skip") from error
            self.dataset.skip(rows[0].place, "not annotated", str(error))
            return None
        if answers.settings.form and not draft.answer:
            self.dataset.skip(rows[0].place, "no finding is known")
            return None
        return draft

    def _by_scan(
        self, settings: TableSettings, located: Sequence[tuple[Row, list[Path]]]
    ) -> list[tuple[list[Row], list[Path]]]:
        """Rows that differ only in what they mark are one scan's objects."""
        if not settings.answer_type.is_shape:
            return [([row], paths) for row, paths in located]
        own = {f"data.columns.{key}" for key in ("id", "media", *answer_columns(settings))}
        others = [column for key, column in named_columns(settings) if key not in own]
        scans: dict[tuple, tuple[list[Row], list[Path]]] = {}
        for row, paths in located:
            scans.setdefault((*paths, *(row[column] for column in others)), ([], paths))[0].append(row)
        if len(scans) < len(located):
            self.dataset.note(f"{len(located)} rows mark the objects of {len(scans)} scans.")
        return list(scans.values())

    def _without_skipped_answers(self, settings: TableSettings, table: Table) -> Table:
        if not settings.skip_answers or settings.task[0] == "fields":
            return table
        column, unwanted, rows = settings.columns.answer or "", set(map(label_key, settings.skip_answers)), []
        for row in table.rows:
            if table.has(column) and (has_no_value(row[column]) or label_key(row[column]) in unwanted):
                self.dataset.skip(row.place, "answer to be skipped", "its answer is empty, or in data.skip_answers")
            else:
                rows.append(row)
        return replace(table, rows=rows)

    def _locate(self, settings: TableSettings, source: Source, files: FileFinder) -> list[tuple[Row, list[Path]]]:
        located, absent, found_any = [], {}, False
        for row in source.table.rows:
            with self.problems.collect(row.place, _FIX_THE_ROW):
                entries = settings.columns.media
                names = media_names(settings, row)
                paths = {name: files.find(name) for name in names}
                lacking = [f"{files.spelled(name)} does not exist" for name, path in paths.items() if path is None]
                # `[]` says that a row is text alone; an empty cell is more likely a slip.
                if lacking or not (names or any(row[entry] == "[]" for entry in entries)):
                    absent[row.place] = "; ".join(lacking) or f"column '{entries[0]}' is empty"
                found_any = found_any or any(paths.values())
                if row.place not in absent or settings.missing == "error":
                    located.append((row, [path for name in names if (path := paths[name])]))
        if absent and not found_any:
            place, reason = next(iter(absent.items()))
            self.problems.add(
                f"None of the files that {source.table.name} names is there ({place}: {reason}).",
                "Point data.root at the scans' folder. data.columns.media must hold paths from there, folders, or "
                "DICOM accession numbers, UIDs or patient ids.",
            )
            return []
        for place, reason in absent.items():
            if settings.missing == "skip":
                self.dataset.skip(place, "no media file", reason)
            else:
                self.problems.add(reason, "Fix the paths, or leave such rows out with data.missing=skip.", place)
        return located

    def _identity(self, settings: TableSettings, source: Source, row: Row, split_of: Callable[[Row], str]) -> Sample:
        """The parts of a sample that say whose it is and where it belongs."""
        columns = settings.columns
        sample_id = source.id_prefix + (without_point(required_id(row, columns.id)) if columns.id else str(row.index))
        sample_id += "" if row.part is None else f"/{row.part}"
        if self._place_of_id.setdefault(sample_id, row.place) != row.place:
            raise InputError(f"the id '{sample_id}' is also on {self._place_of_id[sample_id]}")
        spelling = patient_of(settings, row)
        patient = patient_name(settings.cohort, spelling, settings.literal_ids)
        owner = patient or f"{settings.cohort}/"  # lesions are often numbered within each patient
        if split := split_of(row):
            self.dataset.declared[sample_id] = split
        return Sample(
            id=sample_id,
            task=settings.task[0],
            prompt="",
            patient=patient,
            patient_spellings=(f"{settings.cohort}/{spelling}",) if spelling else (),
            unit=f"{owner}/{id_key(required_id(row, columns.unit))}" if columns.unit else "",
            entry="" if row.part is None else f"{source.table.name}/{source.id_prefix}{row.index}",
            source=row.place,
            attributes={column: self._spellings[column, label_key(row[column])] for column in columns.subgroups},
            anatomy=settings.anatomy or "",
        )
