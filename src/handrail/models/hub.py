"""Hugging Face Hub names, and the hub's exceptions as `ModelError`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from handrail.errors import HandrailError, ModelError, first_line

HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")


@contextmanager
def hub_errors(model: str, what: str, revision: str | None) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
        return
    except HandrailError:
        raise
    except errors.RemoteEntryNotFoundError:
        remedy = "The model has no such file, and Handrail needs weights in safetensors or GGUF format."
    except errors.GatedRepoError:
        remedy = "It is gated: accept its licence on the hub, then run `hf auth login`."
    except errors.RevisionNotFoundError:
        remedy = f"It has no revision {revision!r}."
    except errors.RepositoryNotFoundError:
        remedy = "There is no such folder or public model. Check the name, or run `hf auth login`."
    except errors.LocalEntryNotFoundError:
        remedy = "Neither the disk nor the hub supplied that. Check the name and the connection."
    except Exception as error:  # The hub's transports share no base class.
        remedy = f"Check the name, the connection and the disk: {first_line(error)}"
    raise ModelError(f"Cannot get {what} of {model}. {remedy}")
