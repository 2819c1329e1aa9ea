"""An input file or folder, and the options for reading it."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from pathlib import Path

from handrail.batch import files
from handrail.batch.inputs.columns import Columns


@dataclass(frozen=True, slots=True)
class Source:
    path: str
    columns: Columns
    encoding: str | None
    #: Whether each record must bring its questions.
    own_questions: bool
    #: Tells the user of something that does not stop the run.
    note: Callable[[str], None] = lambda _: None

    @property
    def suffix(self) -> str:
        """In lower case, and "/" for a folder."""
        return "/" if self.path != "-" and Path(self.path).is_dir() else Path(self.path).suffix.lower()

    @property
    def is_pipe(self) -> bool:
        """Whether it can be read only once."""
        return self.path in ("-", "/dev/stdin") or files.is_device(Path(self.path))

    def lines(self) -> Generator[str, None, None]:
        """The file is opened only when the first line is asked for."""
        with files.open_text(self.path, self.encoding) as stream:
            yield from files.lines(stream)
