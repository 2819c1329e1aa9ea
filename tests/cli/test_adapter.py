"""An adapter in contexts, in the commands, in the server and on Ray."""

import json
import pickle
import shlex
import shutil
import sys
from contextlib import chdir, closing, nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest

import handrail
from handrail.batch.worker import Worker
from handrail.cli.main import run
from handrail.ray import Answerer, pool
from tests import adapters
from tests.serving import serving

SYSTEM = "You analyse calls."
QUESTIONS = [{"prompt": "Which?", "regex": "[a-z]{12}"}]
FLAGS = "--quantize none --threads 1"
BATCH = f"batch in.jsonl -q q.json {FLAGS}"


@pytest.fixture
def base(tiny_model, tmp_path, monkeypatch):
    """The base model's folder. The working directory has its adapter, `lora`, and some inputs."""
    monkeypatch.chdir(tmp_path)
    Path("call.txt").write_text("A call.")
    Path("q.json").write_text(json.dumps(QUESTIONS))
    Path("in.jsonl").write_text(json.dumps({"id": 1, "transcript": "A call."}) + "\n")
    adapters.add_note(adapters.write("lora"), tiny_model("qwen2"), SYSTEM)
    return tiny_model("qwen2")


@pytest.fixture
def expected(base):
    """The adapter's answer, which neither the base model nor another system prompt gives."""

    def answer(adapter, system):
        with handrail.load(base, adapter=adapter, quantize="none", threads=1) as model:
            return model.context("A call.", system=system).ask("Which?", handrail.Regex("[a-z]{12}")).value

    value = answer("lora", SYSTEM)
    assert value not in (answer(None, SYSTEM), answer("lora", ""))
    return value


@pytest.fixture
def cli(capsys):
    def call(line, status=0):
        assert run(shlex.split(line)) == status
        return capsys.readouterr()[status != 0]

    return call


def value(text):
    return json.loads(text)["answers"][0]["value"]


def test_the_notes_system_prompt_is_the_default_of_contexts_only(base):
    with handrail.load(base, adapter=Path("lora"), quantize="none", threads=1) as model:
        assert model.adapter == "lora"
        results = [
            model.context("A call.", system=system).ask("Is it?", bool, confidence=True)
            for system in (None, SYSTEM, "")
        ]
        plain = model.ask("A call.\n\nIs it?", bool)
    default, given, off = (each.usage.prompt_tokens for each in results)
    assert default == given > off
    assert results[0].confidence == pytest.approx(results[1].confidence, abs=1e-4)
    assert plain.usage.prompt_tokens <= off


def test_a_given_system_prompt_wins_over_the_notes(base, cli):
    show = "ask call.txt -q q.json --adapter lora --show-prompt"
    assert f"system\n{SYSTEM}<" in cli(show)
    assert "system" not in cli(f"{show} --system ''")
    for system, count in (("Be brief.", 1), ("", 0)):
        Path("q.json").write_text(json.dumps({"system": system, "questions": QUESTIONS}))
        shown = cli(show)
        assert (SYSTEM in shown, shown.count("system\n")) == (False, count)


def test_every_command_takes_the_adapter_and_its_base(base, expected, cli):
    assert value(cli(f"ask call.txt -q q.json --adapter lora {FLAGS}")) == expected
    assert value(cli(f"{BATCH} --adapter lora")) == expected
    generate = f"generate 'A call.\n\nWhich?' --regex [a-z]{{12}} --system '{SYSTEM}' {FLAGS}"
    assert cli(f"{generate} --adapter lora") == f"{expected}\n"
    assert cli("tokenize Larkfield --adapter lora") == cli(f"tokenize Larkfield -m {base}")
    assert cli("prepare --adapter lora") == cli(f"prepare {base} --adapter lora") != cli(f"prepare {base}")
    assert "test:random cannot take" in cli(f"{generate} --adapter lora -m test:random", 2)


def test_a_base_that_is_not_on_this_machine_is_named(base, cli):
    adapters.write("theirs", base_model_name_or_path="/their/model")
    assert "trained on '/their/model'" in cli("prepare --adapter theirs", 2)
    assert Path(cli(f"prepare --adapter theirs -m {base}").strip()).is_dir()


def test_a_run_resumes_with_the_same_adapter_only(base, cli):
    batch = f"{BATCH} -m {base} -o out.jsonl"
    cli(f"{batch} --adapter lora")
    cli(f"{batch} --adapter {shutil.copytree('lora', 'moved')}")
    adapters.write("lora", adapters.tensors(seed=1))
    adapters.add_note("moved", base, "Another system prompt.")
    for flag in ("", "--adapter lora", "--adapter moved"):
        assert "adapter" in cli(f"{batch} {flag}", 2)


def test_the_server_names_and_runs_the_adapter(base, expected):
    with serving("--adapter", "lora", *FLAGS.split(), model=base) as server:
        [card] = server.client.models.list().data
        assert (card.id, card.root, card.parent) == ("lora", "lora", str(base))
        assert server.post(max_tokens=1, model=str(base)).json()["model"] == "lora"
        assert value(server.post("/v1/ask", transcript="A call.", questions=QUESTIONS).text) == expected


def test_ray_workers_find_the_adapter_from_another_directory(expected, cli, monkeypatch):
    def answer_elsewhere(task, workers, records):
        with chdir("lora"):
            worker = Worker(pickle.loads(pickle.dumps(task)))
        with closing(worker):
            yield from ((record, worker.answer(record)) for record in records)

    monkeypatch.setitem(sys.modules, "ray", SimpleNamespace(cluster_resources=lambda: {"CPU": 1}))
    monkeypatch.setattr(pool, "connect", lambda *_, **__: nullcontext())
    monkeypatch.setattr(pool, "_answer", answer_elsewhere)
    assert value(cli(f"{BATCH} --adapter lora --ray local --workers 1")) == expected


def test_the_ray_actor_takes_an_adapter(base, expected):
    actor = Answerer(str(base), QUESTIONS, adapter="lora", quantize="none", threads=1)
    [answers] = actor({"transcript": ["A call."]})["answers"]
    assert json.loads(answers)[0]["value"] == expected
