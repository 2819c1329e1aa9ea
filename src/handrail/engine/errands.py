"""What a job needs other jobs for before it can go on."""

from handrail.engine.abstaining import revise
from handrail.engine.fields import answer_apart
from handrail.engine.job import Job
from handrail.engine.particles import Swarm
from handrail.engine.picking import pick_option, pick_token
from handrail.engine.probes import Errand
from handrail.engine.ratings import rate
from handrail.text.tokenizer import Tokenizer


def errand_for(job: Job, tokenizer: Tokenizer) -> Errand | None:
    if job.helpers:
        return answer_apart(job, tokenizer.spell)
    if (guide := job.part.guide) is None or job.read_at is None:  # A queued job is to cost little memory.
        return None
    if not job.pauses:
        unrated = job.settings.confidence and job.ratings is None and job.part_is_done
        return rate(job, guide) if unrated and (guide.is_accepting or job.part.cut) else None
    if job.rough:
        return revise(job, guide, job.rough, tokenizer.spell)
    if job.settings.particles > 1:
        return Swarm(job, tokenizer.vocabulary).waves()
    return pick_option(job, guide) if guide.at_options else pick_token(job, guide, tokenizer.vocabulary)
