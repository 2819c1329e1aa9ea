"""Answering a request of OpenAI's batch format as the server would, in OpenAI's output format."""

from typing import Any

from handrail.api.model import Model, client_of
from handrail.api.streams import Streams
from handrail.batch.records import Outcome, Record
from handrail.errors import InputError
from handrail.wire.bodies import validated
from handrail.wire.errors import WireError, from_refusal
from handrail.wire.routes import POSTS
from handrail.wire.served import Exchange, Json, Served, new_id


def answer_request(model: Model, record: Record) -> Outcome:
    try:
        body = _reply(model, **record.data)
    except WireError as error:
        return refused_request(record, error)
    except InputError as error:
        return refused_request(record, from_refusal(error))
    return Outcome(_row(record, 200, body, None), any(each["error"] for each in body.get("answers", ())))


def refused_request(record: Record, error: WireError) -> Outcome:
    summary = {"code": error.code or "invalid_request", "message": record.located(str(error))}
    return Outcome(_row(record, error.status, error.body(), summary), failed=True)


def _row(record: Record, status: int, body: Json, error: Json | None) -> Json:
    response = {"status_code": status, "request_id": new_id("req_"), "body": body}
    return {"id": new_id("batch_req_"), "custom_id": record.id, "response": response, "error": error}


def _reply(model: Model, method: Any, url: Any, body: Any) -> Json:
    if method != "POST" or not isinstance(url, str) or url not in POSTS:
        raise WireError(f"The request must be a POST to one of {', '.join(POSTS)}.", "url", "invalid_url")
    kind, answer = POSTS[url]
    if not isinstance(exchange := answer(validated(kind, body), Served(model)), Exchange):
        return exchange
    with Streams(client_of(model), exchange.prepared) as updates:
        for update in updates:
            exchange.on(update)
    return exchange.whole()
