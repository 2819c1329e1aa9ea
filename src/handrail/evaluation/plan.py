"""What an evaluation is asked to do, from the command line or from Python."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from handrail.batch.inputs.source import Source
from handrail.batch.thresholds import Thresholds
from handrail.batch.worker import Task
from handrail.errors import InputError, OptionError
from handrail.evaluation.answers import Keep
from handrail.evaluation.calibration import check_precision
from handrail.options import is_integer

MAX_RUNS = 32


@dataclass(frozen=True, slots=True)
class Run:
    """One set of answers: a model's, or an output that exists."""

    name: str
    #: For an output, only its questions count.
    task: Task
    #: The file of questions as it was saved, so that thresholds get the fingerprint that `batch` would take.
    questions_text: str | None = None
    #: The path of the output.
    answers: str | None = None
    #: Whether the user chose the model, and so must be told if it is not used.
    names_model: bool = False


@dataclass(frozen=True, slots=True)
class Plan:
    source: Source
    #: The others are compared with the first.
    runs: Sequence[Run]
    gold: str | None = None
    gold_encoding: str | None = None
    limit: int | None = None
    precision: float | None = None
    #: To try. Those of a comparison are several, and each run takes the ones that fit it best.
    thresholds: Sequence[Thresholds] = ()
    report: str | None = None
    keep: Keep = field(default_factory=Keep)
    progress: bool = True

    def __post_init__(self) -> None:
        check_run_count(len(self.runs))
        if self.limit is not None and not (is_integer(self.limit) and self.limit > 0):
            raise OptionError(f"limit must be a whole number above 0, not {self.limit!r}.")
        if self.precision is not None:
            check_precision(self.precision)
            if self.thresholds:
                raise OptionError("A precision finds thresholds, so it cannot go with thresholds to try.")
        if self.source.path == self.gold == "-":
            raise InputError("The records and the gold cannot both come from standard input.")
        if self.report is not None:
            self.check_writable(self.report)

    @property
    def needs_confidence(self) -> bool:
        return self.precision is not None or bool(self.thresholds)

    def check_writable(self, name: str, *also_read: str | None) -> None:
        """A file that is written last is checked first, so that no answers are wasted."""
        path = Path(name)
        if name == "-" or (path.exists() and not path.is_file()) or not path.resolve().parent.is_dir():
            raise InputError(f"Cannot write {name}: name a file in a folder that exists.")
        read = [self.source.path, self.gold, *(run.answers for run in self.runs), *also_read]
        if any(path.resolve() == Path(each).resolve() for each in read if each):
            raise InputError(f"{name} is also a file that this evaluation uses. Choose another name.")


def check_run_count(count: int) -> None:
    if count > MAX_RUNS:
        raise OptionError(f"That makes {count:,} runs. One evaluation compares up to {MAX_RUNS}.")
