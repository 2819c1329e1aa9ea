"""The folder that an adapter is written to."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from handrail.errors import InputError, ModelError
from handrail.models.adapter import CONFIG_FILE, WEIGHTS_FILE
from handrail.models.adapter_note import NOTE_FILE, AdapterNote
from handrail.tuning.checkpoint import Checkpoint

_REMEDY = "Choose another folder, or pass --overwrite to replace it."


@contextmanager
def reserved(folder: Path) -> Iterator[None]:
    """Makes the folder, and keeps other runs out. If it is new and stays empty, it is removed."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. An adapter is written to a folder.")
    if (
        folder / "config.json"
    ).exists():  # `transformers` would apply the adapter whenever it loads the model.
        raise InputError(f"{folder} holds a model. Give the adapter a folder of its own.")
    is_new, lock = not folder.exists(), FileLock(folder / ".handrail-lock", blocking=False)
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(lock)
        except Timeout:
            raise InputError(f"Another run is writing {folder}. Wait for it, or end it.") from None
        try:
            yield
        finally:
            with suppress(OSError):
                Path(lock.lock_file).unlink(missing_ok=True)
                if is_new:
                    folder.rmdir()


def earlier_work(folder: Path, fingerprint: str, overwrite: bool) -> Checkpoint | AdapterNote | None:
    """This run's checkpoint or finished adapter. Another run's is an error, unless it may be replaced."""
    try:
        if checkpoint := Checkpoint.read(folder):
            if checkpoint.fingerprint == fingerprint:
                return checkpoint
            raise InputError(f"{folder} holds an unfinished training on other records or settings. {_REMEDY}")
        if (folder / CONFIG_FILE).exists() or (folder / WEIGHTS_FILE).exists():
            note = AdapterNote.read(folder)
            if not (
                note and note.training.get("fingerprint") == fingerprint and (folder / WEIGHTS_FILE).exists()
            ):
                raise InputError(f"{folder} holds another adapter. {_REMEDY}")
            return None if overwrite else note
    except (InputError, ModelError):
        if not overwrite:
            raise
    return None


def write_adapter(folder: Path, save: Callable[[Path], None], note: AdapterNote) -> None:
    """A folder without its config is no adapter, so that file goes first and comes last."""
    with tempfile.TemporaryDirectory(prefix=".handrail-", dir=folder) as name:
        save(made := Path(name))  # PEFT also writes a README.md, which must not replace the user's.
        note.write(made)
        (folder / CONFIG_FILE).unlink(missing_ok=True)
        for file in (WEIGHTS_FILE, NOTE_FILE, CONFIG_FILE):
            (made / file).chmod((made / CONFIG_FILE).stat().st_mode)  # safetensors lets only the owner read.
            with (made / file).open("r+b") as written:
                os.fsync(written.fileno())
            (made / file).replace(folder / file)
