"""From a prompt, a constraint and settings to jobs. All that can be refused is refused here."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from handrail.backends.protocol import Limits
from handrail.constraints.compiler import Constraint
from handrail.constraints.fields import field_constraints
from handrail.engine.answer import Answer
from handrail.engine.drafts import Drafter
from handrail.engine.evidence import Basis
from handrail.engine.job import Job
from handrail.engine.thought import Thought, closing
from handrail.errors import BudgetError, ConstraintError, ContextLengthError
from handrail.guide.lexicon import Lexicon
from handrail.guide.rules import Rules
from handrail.guide.start import guide_for, stops_for
from handrail.options import SamplingParams
from handrail.sampling.bias import Bias, check_ids
from handrail.sampling.sampler import Sampler
from handrail.text.tokenizer import Tokenizer
from handrail.text.written import Written

_FOR_ONE_FIELD: dict[str, Any] = {
    **dict.fromkeys(["logprobs", "prompt_logprobs", "prediction"]),
    **dict.fromkeys(["stop", "prefix"], ()),
    **dict.fromkeys(["parallel_fields", "confidence"], False),
}
_FOR_A_ROUGH_ANSWER: dict[str, Any] = {
    **dict.fromkeys(["logprobs", "prompt_logprobs", "think"]),
    "parallel_fields": False,
    "confidence": True,
}


class Intake:
    """Any thread may use it."""

    def __init__(self, tokenizer: Tokenizer, limits: Limits, *, reasons: bool = False) -> None:
        """`reasons` says whether the model has markup for thoughts."""
        self._tokenizer, self._limits, self._reasons = tokenizer, limits, reasons
        self._lexicon = Lexicon(tokenizer)

    def check_length(self, prompt: list[int]) -> None:
        limit = self._limits.max_model_len
        if len(prompt) >= limit:
            remedy = ", or load the model with more context_tokens" * (limit == self._limits.cache_tokens)
            raise ContextLengthError(
                f"The prompt has {len(prompt)} tokens, and the context holds {limit} for prompt and answer "
                f"together. Shorten the text{remedy}."
            )

    def heals(self, prompt: list[int]) -> bool:
        """Whether some token is a longer form of the prompt's last."""
        end = self._lexicon.pieces[prompt[-1]]
        return len(prompt) > 1 and bool(end) and len(self._lexicon.ids_starting_with(end)) > 1

    def jobs(
        self,
        prompt: list[int],
        constraint: Constraint[Any] | None,
        settings: SamplingParams,
        created_at: float | None = None,
        basis: Basis | None = None,
        *,
        revised: bool = True,
    ) -> list[Job]:
        """One for each sample."""
        self.check_length(prompt)
        vocabulary, limit = self._tokenizer.vocabulary, self._limits.max_model_len
        check_ids("stop_ids", settings.stop_ids, len(vocabulary.pieces))
        goes_on = settings.ignore_eos and constraint is None
        stop_ids = frozenset([*settings.stop_ids, *(() if goes_on else vocabulary.stop_ids)])
        bias = Bias(settings.logit_bias, self._tokenizer)
        heals = settings.token_healing and settings.max_tokens and prompt[-1] not in bias.banned_ids
        healed_id = prompt[-1] if heals and self.heals(prompt) else None
        prompt = prompt if healed_id is None else prompt[:-1]
        # Where the context is short, a thought and its answer share it evenly.
        room = limit - len(prompt)
        think = min(settings.think or 0, max(room - settings.max_tokens, room // 2))
        room -= think and think + len(closing(self._tokenizer, marked=self._reasons))
        if room < 1:
            raise ContextLengthError(
                f"The prompt has {len(prompt)} tokens, and leaves no room to think in {limit}."
            )
        budget = min(settings.max_tokens, room)
        rules = Rules(budget, settings.on_budget == "close", settings.loop_guard, stop_ids)
        rules = replace(rules, healed_id=healed_id, keeps_snapshots=settings.confidence)
        prediction = self._tokenizer.spell(settings.prediction.encode()) if settings.prediction else []
        lexicon, jobs = self._lexicon.without(bias.banned_ids), []
        for sample in range(settings.n):
            try:
                guide = guide_for(written := Written(), constraint, settings, rules, lexicon, bias)
            except BudgetError as error:
                if error.needed_tokens <= room:
                    raise
                raise BudgetError(
                    f"The shortest valid answer needs {error.needed_tokens} tokens, but the prompt has "
                    f"{len(prompt)} and the context holds {limit}. "
                    "Shorten the text, or loosen the constraint.",
                    error.needed_tokens,
                ) from None
            answer = Answer(settings, budget, stops_for(constraint, settings), written, guide)
            sampler = Sampler(settings, prompt, bias, stop_ids, sample)
            thought = None
            if think:
                thought = Thought.of(
                    settings, think, prompt, bias, sample, self._tokenizer, marked=self._reasons
                )
            jobs.append(job := Job(prompt, settings, sampler, answer, thought, created_at))
            job.drafter, job.basis = Drafter(prediction), basis if healed_id is None else None
        if settings.parallel_fields:
            alone = replace(settings, **_FOR_ONE_FIELD)
            with suppress(ConstraintError):  # A field that is optional may not fit the budget or the bans.
                helpers = [
                    self.jobs(prompt, each, alone, created_at, basis)
                    for each in field_constraints(constraint)
                ]
                for sample, job in enumerate(jobs):
                    job.helpers = [each[sample] for each in helpers]
        may_abstain = basis and settings.grounded and constraint and constraint._compiled.may_hold_null
        if may_abstain and revised and healed_id is None and not jobs[0].helpers:
            rough = replace(
                settings,
                **_FOR_A_ROUGH_ANSWER,
                max_tokens=budget,
                min_tokens=min(budget, settings.min_tokens),
            )
            for job, first in zip(
                jobs, self.jobs(prompt, constraint, rough, created_at, basis, revised=False), strict=True
            ):
                job.rough = first
        return jobs
