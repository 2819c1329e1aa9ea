"""Fast, typed, counted answers from local language models. The names below are the whole public API."""

from handrail.api.ask import Ask
from handrail.api.handle import Job
from handrail.api.loading import load, load_async
from handrail.api.model import Context, Model
from handrail.api.streams import Stream, Streams
from handrail.api.tokenizer import Tokenizer
from handrail.constraints.compiler import Constraint, compile
from handrail.constraints.forms import Choice, Grammar, Regex
from handrail.errors import (
    BudgetError,
    ClosedError,
    ConstraintError,
    ContextLengthError,
    GenerationError,
    HandrailError,
    InputError,
    ModelError,
    OptionError,
)
from handrail.text.prompts import Raw
from handrail.types import Alternative, Confidence, Result, Token, Update, Usage

__version__ = "0.1.0"

__all__ = [
    "Alternative",
    "Ask",
    "BudgetError",
    "Choice",
    "ClosedError",
    "Confidence",
    "Constraint",
    "ConstraintError",
    "Context",
    "ContextLengthError",
    "GenerationError",
    "Grammar",
    "HandrailError",
    "InputError",
    "Job",
    "Model",
    "ModelError",
    "OptionError",
    "Raw",
    "Regex",
    "Result",
    "Stream",
    "Streams",
    "Token",
    "Tokenizer",
    "Update",
    "Usage",
    "compile",
    "load",
    "load_async",
]
