"""The wrong answers that the page lists, each beside its record's text, up to a limit."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from handrail.batch.records import Record
from handrail.evaluation.cells import Cell
from handrail.evaluation.display import clipped, literal

#: For each run.
MAX_ANSWERS = 10_000
#: For one text, and for all together.
MAX_TEXT_CHARACTERS, MAX_CHARACTERS = 200_000, 20_000_000
_MAX_VALUE_CHARACTERS = 1000


@dataclass(frozen=True, slots=True)
class WrongAnswer:
    run: int
    name: str
    outcome: str
    answer: str
    gold: str
    confidence: float | None


@dataclass(frozen=True, slots=True)
class WrongRecord:
    id: str
    place: str
    text: str
    cut_characters: int
    answers: list[WrongAnswer] = field(default_factory=list)


class Mistakes:
    def __init__(self) -> None:
        #: By the record's number, so that a text appears once however many runs and fields got it wrong.
        self.records: dict[int, WrongRecord] = {}
        self.left_out = 0
        self._characters = 0
        self._answers_by_run = Counter[int]()

    def add(self, run: int, number: int, record: Record, cells: Iterable[Cell]) -> None:
        for cell in cells:
            if cell.outcome == "right":
                continue
            no_room = number not in self.records and self._characters >= MAX_CHARACTERS
            if no_room or self._answers_by_run[run] >= MAX_ANSWERS:
                self.left_out += 1
                continue
            if number not in self.records:
                self.records[number] = self._entry(record)
            answer = "" if cell.outcome == "failed" else literal(cell.value, _MAX_VALUE_CHARACTERS)
            gold = clipped(" or ".join(map(literal, cell.accepted)), _MAX_VALUE_CHARACTERS)
            wrong = WrongAnswer(run, cell.name, cell.outcome, answer, gold, cell.confidence)
            self.records[number].answers.append(wrong)
            self._answers_by_run[run] += 1

    def _entry(self, record: Record) -> WrongRecord:
        whole = text if isinstance(text := record.data.get("transcript"), str) else ""
        shown = whole[:MAX_TEXT_CHARACTERS]
        self._characters += len(shown)
        return WrongRecord(clipped(str(record.id), 200), record.place, shown, len(whole) - len(shown))
