import pytest
from mypy import api

PROGRAM = """
from typing import Any, assert_type
from pydantic import BaseModel
import handrail
from handrail import Ask, Choice

class Party(BaseModel):
    name: str

async def use(model: handrail.Model) -> None:
    assert_type(model.ask("q", Party).value, Party)
    assert_type(model.ask("q", list[int], max_tokens=5).value, list[int])
    assert_type(model.ask("q").value, str)
    assert_type(model.ask("q", Choice(["a"])).value, str)
    assert_type(model.ask("q", {"type": "string"}).value, Any)
    assert_type(model.ask("q", handrail.compile(Party)).value, Party)
    assert_type((await model.context("t").ask_async("q", bool)).value, bool)
    assert_type((await model.submit("q", Party)).value, Party)
    party, flag = model.context("t").ask_all([Ask("q", Party), Ask("q", bool, id="b")])
    party.value.name
    model.ask("q", max_token=5)  # type: ignore[call-overload]
"""


@pytest.mark.slow
def test_a_type_checker_knows_the_answers_type(tmp_path):
    (program := tmp_path / "program.py").write_text(PROGRAM)
    report, _, status = api.run([str(program)])
    assert status == 0, report
