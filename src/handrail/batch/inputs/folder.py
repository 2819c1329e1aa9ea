"""A folder of text files, each a record."""

import os
from collections.abc import Iterator
from pathlib import Path

from handrail.batch import files
from handrail.batch.inputs.source import Source
from handrail.batch.records import Record, unreadable
from handrail.errors import InputError

SUFFIXES = (".txt", ".text", ".md", ".vtt", ".srt")


def read(source: Source, _: object) -> Iterator[Record]:
    """In the order of their names, subfolders and links included. Hidden files and folders are left out."""
    root, encoding = source.path, source.encoding
    others, top, linked = 0, Path(root).resolve(), set[Path]()

    def is_new(folder: Path) -> bool:
        """A link may lead back into the input, or to a folder that another link led to."""
        target = folder.resolve()
        if target.is_relative_to(top):
            return not folder.is_symlink()
        known = target in linked or top.is_relative_to(target)
        linked.add(target)
        return not known

    for folder, inner, names in os.walk(root, onerror=_refuse, followlinks=True):
        inner[:] = [name for name in sorted(inner) if not name.startswith(".") and is_new(Path(folder, name))]
        for path in (Path(folder, name) for name in sorted(names) if not name.startswith(".")):
            if path.suffix.lower() not in SUFFIXES:
                others += 1
                continue
            name = path.relative_to(root).as_posix()
            place, id_ = f"file {name}", name.removesuffix(path.suffix)
            try:
                yield Record(place, id_, {"transcript": files.read_text(str(path), encoding).rstrip("\n")})
            except InputError as error:
                yield unreadable(place, "", str(error), id_)
    if others:
        source.note(f"Files left out, as their names end in none of {' '.join(SUFFIXES)}: {others:,}.")


def _refuse(error: OSError) -> None:
    raise InputError(f"Cannot read {error.filename}: {error.strerror}.")
