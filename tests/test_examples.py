import csv
import json
import re
import runpy
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from handrail.cli.main import run
from tests.helpers import SMALL_MODEL

EXAMPLES = Path(__file__).parent.parent / "examples"
pytestmark = pytest.mark.slow


def printed_by(name, *arguments):
    command = [sys.executable, EXAMPLES / name, "test:random", *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=280).stdout


def test_the_call_review_runs_on_a_real_model(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["call_review.py", SMALL_MODEL])
    runpy.run_path(str(EXAMPLES / "call_review.py"))
    assert "7731" in capsys.readouterr().out


def test_the_batch_example_gives_a_table(tmp_path):
    calls, questions, out = (
        EXAMPLES / "batch/calls.csv",
        EXAMPLES / "batch/questions.yaml",
        tmp_path / "a.csv",
    )
    assert run(["batch", str(calls), "-q", str(questions), "-o", str(out), "-m", "test:random"]) == 0
    rows = list(csv.DictReader(out.read_text().splitlines()))
    assert [row["id"] for row in rows] == ["007", "008", "009"]
    assert {row["case.product"] for row in rows} <= {"lamp", "chair", "table"}


def test_the_actor_class_in_a_pipeline():
    pytest.importorskip("ray")
    answers = dict(re.findall(r"^([abc]): (.*)$", printed_by("ray_data.py"), re.MULTILINE))
    assert {answers["a"], answers["b"]} <= {"happy", "angry"}
    assert answers["c"] == "The transcript is empty."


def test_the_deployment_answers_and_streams():
    pytest.importorskip("ray")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    assert re.search(r"Answer: (Yes|No)\nStreamed: \1\n", printed_by("ray_serve.py", str(port)))


def test_the_readmes_loop_runs_on_a_real_model_and_beats_the_base(tmp_path, monkeypatch, capsys):
    pytest.importorskip("peft")
    monkeypatch.chdir(shutil.copytree(EXAMPLES / "loop", tmp_path / "loop"))
    block = (EXAMPLES.parent / "README.md").read_text().split("cd examples/loop\n")[1].split("```")[0]
    printed = []
    for _, command, *flags in (shlex.split(line, comments=True) for line in block.splitlines()):
        assert run([command, *flags, "--threads", "1", *["--epochs", "2"] * (command == "tune")]) == 0
        printed.append(capsys.readouterr().out)
    base, tuned = json.loads(printed[1])["runs"]
    assert tuned["difference"]["low"] > 0
    assert tuned["accuracy"] > max(base["accuracy"], base["commonest"]) + 0.1
    assert "case.order" in Path("report.html").read_text()
    rows = list(csv.DictReader(Path("answers.csv").read_text().splitlines()))
    assert (len(rows), "review" in rows[0]) == (80, True)
