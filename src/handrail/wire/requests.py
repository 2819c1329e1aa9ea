"""The bodies of requests. A null counts as absent, and an unknown key is refused."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

from handrail.options import MAX_ALTERNATIVES, MAX_PARTICLES

MAX_CHOICES = 128
MAX_TOOLS = 128
MAX_MESSAGES = 10_000

Schema = dict[str, Any] | bool
Alternatives = Annotated[int, Field(ge=0, le=MAX_ALTERNATIVES)]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, hide_input_in_errors=True)
    #: Keys that change nothing here, whatever their value.
    harmless: ClassVar[set[str]] = set()
    #: Keys that are not supported, with the values at which they change nothing.
    neutral: ClassVar[dict[str, list[Any]]] = {}

    @model_validator(mode="before")
    @classmethod
    def _without_what_changes_nothing(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {
            key: value
            for key, value in data.items()
            if value is not None and key not in cls.harmless and value not in cls.neutral.get(key, ())
        }


class Part(Body):
    """Clients send back what they got, with keys that other servers added."""

    model_config = ConfigDict(extra="ignore")


class TextPart(Part):
    type: Literal["text", "input_text", "output_text", "refusal"]
    text: str | None = None
    refusal: str | None = None


class Called(Part):
    name: str
    arguments: str | dict[str, Any] = "{}"


class ToolCall(Part):
    id: str = ""
    type: Literal["function"] = "function"
    function: Called


class Message(Part):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[TextPart] | None = None
    name: str | None = None
    tool_calls: list[ToolCall] = []
    tool_call_id: str | None = None
    reasoning_content: str | None = None
    function_call: None = None
    audio: None = None


class Function(Part):
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9_.:/-]{1,128}$")]
    description: str | None = None
    parameters: dict[str, Any] | None = None


class Tool(Part):
    type: Literal["function"]
    function: Function


class Name(Part):
    name: str


class NamedTool(Part):
    type: Literal["function"]
    function: Name


class Allowed(Part):
    mode: Literal["auto", "required"]
    tools: list[NamedTool]


class AllowedTools(Part):
    type: Literal["allowed_tools"]
    allowed_tools: Allowed


class NamedSchema(Body):
    harmless = {"name", "description", "strict"}
    schema_: Schema | None = Field(default=None, alias="schema")


class Format(NamedSchema):
    """The schema stands beside `type` for Responses and llama.cpp, and under `json_schema` for chat."""

    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None


class StructuredOutputs(Body):
    harmless = {"disable_any_whitespace", "disable_fallback"}
    neutral = {"disable_additional_properties": [False]}
    json_: Schema | str | None = Field(default=None, alias="json")
    regex: str | None = None
    choice: list[str] | None = None
    grammar: str | None = None
    json_object: bool = False


class StreamOptions(Body):
    harmless = {"include_obfuscation"}
    neutral = {"continuous_usage_stats": [False]}
    include_usage: bool = False


class Generation(Body):
    """What the three routes that generate have in common."""

    harmless = {
        *("user", "metadata", "store", "service_tier", "safety_identifier", "request_id"),
        *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention", "cache_prompt", "id_slot"),
        "guided_decoding_backend",
    }
    neutral = {
        **{
            key: [False]
            for key in ("mirostat", "dry_multiplier", "xtc_probability", "dynatemp_range", "top_a")
        },
        **{
            key: [False]
            for key in ("use_beam_search", "include_stop_str_in_output", "continue_final_message")
        },
        **{
            key: [True]
            for key in ("best_of", "length_penalty", "skip_special_tokens", "add_generation_prompt")
        },
        **{key: [[], ""] for key in ("suffix", "functions", "grammar", "grammar_string", "regex_pattern")},
        **{
            "modalities": [["text"]],
            "verbosity": ["medium"],
            "truncation": ["disabled"],
            "background": [False],
        },
    }

    model: str | None = None
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    temperature: Annotated[float, Field(ge=0, le=2)] = 1
    top_p: Annotated[float, Field(ge=0, le=1)] = 1
    top_k: Annotated[int, Field(ge=-1)] = 0
    min_p: float | None = None
    typical_p: float | None = None
    frequency_penalty: Annotated[float, Field(ge=-2, le=2)] = 0
    presence_penalty: Annotated[float, Field(ge=-2, le=2)] = 0
    repetition_penalty: float | None = None
    repeat_penalty: float | None = None
    seed: int | None = None
    min_tokens: int | None = None
    stop: str | list[str] = []
    stop_token_ids: list[int] = []
    ignore_eos: bool = False
    logit_bias: dict[str, float | bool] | list[list[int | str | float | bool]] = {}
    banned_strings: str | list[str] = []
    logprobs_mode: Literal["model", "sampled", "raw_logprobs", "processed_logprobs"] = "model"
    post_sampling_probs: bool = False
    loop_guard: bool = True
    parallel_fields: bool = False
    confidence: bool = False
    particles: Annotated[int, Field(ge=1, le=MAX_PARTICLES)] | None = None
    whole_options: bool | None = None
    describe_schema: bool | None = None
    careful: bool = False
    think: Annotated[int, Field(ge=0, le=1 << 30)] | None = None

    structured_outputs: StructuredOutputs = StructuredOutputs()
    guided_json: Schema | str | None = None
    guided_regex: str | None = None
    guided_choice: list[str] | None = None
    guided_grammar: str | None = None
    json_schema: Schema | None = None
    grammar: str | None = None
    grammar_string: str | None = None
    regex_pattern: str | None = None


class Choices(Generation):
    n: Annotated[int, Field(ge=1, le=MAX_CHOICES)] = 1
    response_format: Format | None = None
    return_token_ids: bool = False


class TemplateSwitches(Body):
    enable_thinking: bool | None = None


class Prediction(Body):
    type: Literal["content"]
    content: str | list[TextPart]


class ChatRequest(Choices):
    prediction: Prediction | None = None
    messages: Annotated[list[Message], Field(min_length=1, max_length=MAX_MESSAGES)]
    max_tokens: Annotated[int, Field(ge=1)] | None = None
    max_completion_tokens: Annotated[int, Field(ge=1)] | None = None
    logprobs: bool = False
    top_logprobs: Alternatives = 0
    tools: Annotated[list[Tool], Field(max_length=MAX_TOOLS)] = []
    tool_choice: Literal["none", "auto", "required"] | NamedTool | AllowedTools = "auto"
    parallel_tool_calls: bool = True
    reasoning_effort: Effort | None = None
    chat_template_kwargs: TemplateSwitches = TemplateSwitches()


class CompletionRequest(Choices):
    prompt: str | list[str] | list[int] | list[list[int]]
    max_tokens: Annotated[int, Field(ge=0)] = 16
    logprobs: Alternatives | None = None
    echo: bool = False
    token_healing: bool = False


class Item(Part):
    """A message, a call or its output, in a Responses input."""

    type: Literal["message", "function_call", "function_call_output", "reasoning"] = "message"
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: Any = None
    name: str = ""
    call_id: str = ""
    arguments: str = "{}"
    output: str | list[TextPart] = ""


class FlatTool(Function):
    type: Literal["function"]
    strict: bool | None = None


class FlatNamedTool(Name):
    type: Literal["function"]


class FlatAllowedTools(Part):
    type: Literal["allowed_tools"]
    mode: Literal["auto", "required"]
    tools: list[FlatNamedTool]


class TextOptions(Body):
    neutral = {"verbosity": ["medium"]}
    format: Format | None = None


class Reasoning(Body):
    harmless = {"summary", "generate_summary"}
    effort: Effort | None = None


class ResponseRequest(Generation):
    harmless = Generation.harmless - {"metadata"}
    input: str | Annotated[list[Item], Field(min_length=1, max_length=MAX_MESSAGES)]
    instructions: str | None = None
    max_output_tokens: Annotated[int, Field(ge=1)] | None = None
    text: TextOptions = TextOptions()
    include: list[Literal["message.output_text.logprobs", "reasoning.encrypted_content"]] = []
    top_logprobs: Alternatives = 0
    tools: Annotated[list[FlatTool], Field(max_length=MAX_TOOLS)] = []
    tool_choice: Literal["none", "auto", "required"] | FlatNamedTool | FlatAllowedTools = "auto"
    parallel_tool_calls: bool = True
    reasoning: Reasoning = Reasoning()
    metadata: dict[str, str] = {}


class AskRequest(Body):
    """Any other key is an option for all questions."""

    model_config = ConfigDict(extra="allow")
    model: str | None = None
    id: str | int | None = None
    text: str | None = None
    transcript: str | None = None
    system: str | None = None
    questions: Annotated[list[dict[str, Any] | str], Field(min_length=1)]
    stream: bool = False


class TokenizeRequest(Body):
    model: str | None = None
    prompt: str | None = None
    content: str | None = None
    messages: Annotated[list[Message], Field(min_length=1, max_length=MAX_MESSAGES)] | None = None
    tools: Annotated[list[Tool], Field(max_length=MAX_TOOLS)] = []
    chat_template_kwargs: TemplateSwitches = TemplateSwitches()
    add_special_tokens: bool | None = None
    add_special: bool | None = None
    parse_special: bool = True
    return_token_strs: bool = False
    with_pieces: bool = False
    neutral = {"add_generation_prompt": [True], "continue_final_message": [False]}


class DetokenizeRequest(Body):
    model: str | None = None
    tokens: list[int]
