"""The records that every data set and every model share."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from sonofit.answers.regions import Region
from sonofit.answers.registry import TASKS
from sonofit.answers.spelling import label_key
from sonofit.storage import digest

if TYPE_CHECKING:
    from sonofit.answers.answer_type import AnswerType

NO_PREDICTION = "no prediction"  # the error of a sample that a system did not answer
REFUSED = "refused"  # likewise, where a served model or its filter declined to


Box = tuple[int, int, int, int]  # left, top, right and bottom in pixels, the last two outside it
FieldKind = Literal["label", "labels", "grade", "number"]
Outline = tuple[tuple[int, int], ...]  # the corners of a convex shape, as x and y in pixels


@dataclass(frozen=True, slots=True)
class Cleaning:
    """What is done to every frame before a model sees it."""

    outline: Outline  # of the scan itself
    crops: bool
    masks: bool

    @property
    def box(self) -> Box:
        columns, rows = zip(*self.outline, strict=True)
        return min(columns), min(rows), max(columns) + 1, max(rows) + 1


@dataclass(frozen=True, slots=True)
class Media:
    """An image or a clip on disk. Samples hold paths, never pixels."""

    path: Path
    content_hash: str  # of the decoded pixels, so a copy in another container matches
    fps: float | None = None
    size: tuple[int, int] = (0, 0)  # width and height
    perceptual_hashes: tuple[str, ...] = ()  # of the image, or of a clip's distinct frames
    span: tuple[int, int] | None = None  # offset and length, for an image that lies in `path` as base64
    frame_count: int = 1
    decoder: str = "pyav"
    shuffled: bool = False  # its frames are shown out of order, to learn whether order matters
    view: str = ""  # where on the body a clip was taken, such as L1
    ratings: Mapping[str, int] = field(default_factory=dict)  # experts' grades of this clip, from 0
    container: Literal["", "dicom", "nifti", "metaimage", "tiff"] = ""
    is_timed: bool = True  # else the file states no frame rate, and `fps` is 1
    spacing: tuple[float, float] | None = None  # millimetres a pixel, across and down; None is unknown
    tissue_box: Box | None = None  # where the file says that the scan is
    cleaning: Cleaning | None = None

    @property
    def is_video(self) -> bool:
        return self.fps is not None

    @property
    def key(self) -> str:
        """Of the pixels that a model gets. Leak checks go by `content_hash`, which no cleaning changes."""
        key = digest(self.content_hash, astuple(self.cleaning)) if self.cleaning else self.content_hash
        return digest(key, "shuffled") if self.shuffled else key

    @property
    def shown_box(self) -> Box:
        return self.cleaning.box if self.cleaning and self.cleaning.crops else (0, 0, *self.size)

    @property
    def shown_size(self) -> tuple[int, int]:
        left, top, right, bottom = self.shown_box
        return right - left, bottom - top

    def as_shown(self, region: Region) -> Region:
        """From shares of the file to shares of what a model gets, where x and y take turns."""
        if self.shown_size == self.size:
            return region
        pixels = (value * self.size[axis % 2] - self.shown_box[axis % 2] for axis, value in enumerate(region))
        return tuple(min(max(value / self.shown_size[axis % 2], 0), 1) for axis, value in enumerate(pixels))

    def in_file(self, region: Region) -> Region:
        """The reverse."""
        if self.shown_size == self.size:
            return region
        pixels = (value * self.shown_size[axis % 2] + self.shown_box[axis % 2] for axis, value in enumerate(region))
        return tuple(value / self.size[axis % 2] for axis, value in enumerate(pixels))

    @property
    def extent_mm(self) -> tuple[float, float] | None:
        """The width and depth of what is shown. Unlike the spacing, it stays true however a model resizes the scan."""
        return self.spacing and (self.shown_size[0] * self.spacing[0], self.shown_size[1] * self.spacing[1])


@dataclass(frozen=True)
class Field:
    """One of several findings that a reply gives."""

    name: str
    kind: FieldKind
    options: tuple[str, ...] = ()  # a grade's are in rising order
    value_range: tuple[float, float] | None = None
    unit: str = ""


@dataclass(frozen=True)
class Question:
    """What is asked of all the samples of one scenario."""

    task: str
    scenario: str
    prompt: str | None  # None where it differs from row to row
    options: tuple[str, ...] = ()
    positive: str | None = None
    value_range: tuple[float, float] | None = None
    value_unit: str = ""
    template: str | None = None  # of a prompt with {column} placeholders, even where every row filled them alike
    measure: str = ""  # the size of a shape that its value is, such as a circumference
    fields: tuple[Field, ...] = ()

    @property
    def answer_type(self) -> "AnswerType":
        return TASKS[self.task].type_for(bool(self.measure or self.options))

    def option_for(self, label: str) -> str | None:
        return next((option for option in self.options if label_key(option) == label_key(label)), None)


@dataclass(frozen=True, slots=True)
class Sample:
    """One question about some media, with its gold answer."""

    id: str
    task: str
    prompt: str
    answer: str = ""  # the text to train on: a label, a sector, a number, a letter or prose
    media: tuple[Media, ...] = ()
    scenario: str = ""
    options: tuple[str, ...] = ()
    positive: str | None = None  # the option that sensitivity and specificity refer to
    value_range: tuple[float, float] | None = None
    value_unit: str = ""
    patient: str = ""  # as the data names them; never written to disk
    dicom_patients: tuple[str, ...] = ()  # or studies, as its files name them; never written to disk either
    patient_spellings: tuple[str, ...] = ()  # of both, as cohort/id before case and zeros went; nor are these
    group: str = ""  # samples joined by a patient, a unit or identical pixels: what splits and intervals keep whole
    unit: str = ""  # a lesion or patient whose samples are scored as one
    entry: str = ""  # the row or conversation that gave several samples
    source: str = ""  # the file and row that it came from
    attributes: Mapping[str, str] = field(default_factory=dict)
    variables: Mapping[str, float | str] = field(default_factory=dict)  # the clinical values that are known
    readings: Mapping[str, str] = field(default_factory=dict)  # people's answers, by the name of their system
    anatomy: str = ""
    region: Region = ()  # the box or point behind a sector
    contaminated: bool = False  # the adapter under test has seen this patient or these pixels
    shape: str = ""  # the mask or the points behind its answer, as `marks_text` writes them
    measure: str = ""
    fields: tuple[Field, ...] = ()
    tolerance: float | None = None  # how far off a value may be and still be right; None is a tenth of its range
    examples: tuple["Sample", ...] = ()  # shown with their answers before the question

    @property
    def answer_type(self) -> "AnswerType":
        return TASKS[self.task].type_for(bool(self.measure or self.options))

    @property
    def choices(self) -> tuple[str, ...]:
        """The replies that are allowed: letters for a multiple-choice question, else the options themselves."""
        return self.answer_type.choices(self.options)

    @property
    def gold(self) -> "Prediction":
        return Prediction(self.id, self.answer, shape=self.shape or None)

    @property
    def content_hash(self) -> str:
        return "+".join(media.content_hash for media in self.media)

    @property
    def fingerprint(self) -> str:
        """Tells one case from another, even where there are no scans."""
        return self.content_hash or f"text-{digest(self.prompt, self.variables)}"

    @property
    def perceptual_hashes(self) -> list[str]:
        return [code for media in self.media for code in media.perceptual_hashes]

    @property
    def question_hash(self) -> str:
        """Tells whether a stored prediction answered this very question."""
        examples = ((example.question_hash, example.answer) for example in self.examples)
        return digest("+".join(media.key for media in self.media), self.prompt, self.options, *examples)[:16]


@dataclass(frozen=True, slots=True)
class Judgement:
    """What a judge made of a free answer."""

    judge: str
    score: Literal[0, 1, 2] | None  # None where the judge failed
    error_type: str = "none"
    explanation: str = ""


@dataclass(frozen=True, slots=True)
class Prediction:
    """One system's reply to one sample."""

    id: str
    response: str  # raw, so that it can be parsed again
    probabilities: Mapping[str, float] | None = None  # over the sample's choices
    threshold: Mapping[str, float] | None = None  # an option, and the probability from which it is chosen
    coordinates: Region | None = None  # the reply's box or point, converted from the model's convention
    options: tuple[str, ...] | None = None  # the order that its letters refer to, where that is not the sample's
    judgement: Judgement | None = None
    inputs: str | None = None  # the kinds of input that a fused answer rests on
    tokens: Mapping[str, int] | None = None  # what a served model counted
    truncated: bool | None = None  # the reply ran into the token limit
    fold: int | None = None
    repeat: int | None = None  # the training seed
    error: str | None = None
    model: str | None = None  # the weights and adapter that answered
    question_hash: str | None = None
    reply: str | None = None  # the model's own words, where `response` is a translation or conversion of them
    shape: str | None = None  # the mask or the points that were measured
    source: Literal["head"] | None = None  # what answered, in a VLM that did not generate this
    faint: bool | None = None  # nothing was seen clearly, and this is the likeliest place
    field_probabilities: Mapping[str, Mapping[str, float]] | None = None  # by field, then by option
    abstain_below: float | None = None  # the confidence that it takes to stand by the answer
    margin: float | None = None  # the value's conformal interval reaches this far to either side


Systems = Mapping[str, Sequence[Prediction]]  # the predictions of each model and baseline, by its name


def answer_of(sample: Sample, prediction: Prediction) -> Any:
    """What a prediction says, or None if it gives no single answer."""
    return sample.answer_type.answer(sample, prediction)
