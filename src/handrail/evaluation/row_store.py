"""Rows by their id, in a temporary SQLite file, so that memory stays flat."""

import pickle
import re
import sqlite3
import unicodedata
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

from handrail.batch.values import amount_in, unguarded
from handrail.errors import InputError

T = TypeVar("T")


class RowStore(Generic[T]):
    """Ids compare as text without outer spaces. One id may have several rows, which keep their order."""

    def __init__(self) -> None:
        # A temporary file that has no name, and so is never left behind.
        self._db = sqlite3.connect("", check_same_thread=False)
        self._run("PRAGMA journal_mode = OFF")
        self._run("CREATE TABLE rows (id TEXT, number TEXT, row BLOB)")
        self._run("CREATE INDEX by_id ON rows (id)")
        self._run("CREATE INDEX by_number ON rows (number, id)")
        self._count = 0

    def close(self) -> None:
        self._db.close()

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[T]:
        return (pickle.loads(row) for (row,) in self._run("SELECT row FROM rows ORDER BY rowid"))

    def add(self, id_: object, row: T) -> None:
        self._run("INSERT INTO rows VALUES (?, ?, ?)", id_text(id_), _number(id_), pickle.dumps(row))
        self._count += 1

    def rows(self, id_: object, skip: int = 0) -> Iterator[T]:
        query = "SELECT row FROM rows WHERE id = ? ORDER BY rowid LIMIT -1 OFFSET ?"
        found = self._run(query, id_text(id_), skip)
        return (pickle.loads(row) for (row,) in found)

    def count(self, id_: object) -> int:
        return int(self._run("SELECT count(*) FROM rows WHERE id = ?", id_text(id_)).fetchone()[0])

    def ids(self) -> Iterator[str]:
        return (id_ for (id_,) in self._run("SELECT id FROM rows GROUP BY id ORDER BY min(rowid)"))

    def ids_like(self, id_: object) -> list[str]:
        """The ids that differ from this one at most as 007, 7 and 7.0 do, or in letter case."""
        return [each for (each,) in self._run("SELECT DISTINCT id FROM rows WHERE number = ?", _number(id_))]

    def _run(self, query: str, *values: Any) -> sqlite3.Cursor:
        try:
            return self._db.execute(query, values)
        except sqlite3.OperationalError as error:
            raise InputError(f"Cannot use the temporary folder: {error}. Make room, or set TMPDIR.") from None


def id_text(id_: object) -> str:
    """As batch writes it in a table."""
    return ("" if id_ is None else str(id_)).strip().encode(errors="backslashreplace").decode()


def _number(id_: object) -> str:
    """The digits of a whole number, without leading zeros. Any other id is put in lower case."""
    text = re.sub(r"""\A(?:'(?=\d)|="(.*)"\Z)""", r"\1", unguarded(id_text(id_)))  # Ways to keep zeros.
    for mark in ".," if re.fullmatch(r"[\d.,\s]+", text) else "":
        if (amount := amount_in(text, mark)) and amount.number == int(amount.number):
            return str(int(amount.number))
    return unicodedata.normalize("NFC", text.casefold())
