import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import handrail
from handrail.cli.main import run
from handrail.tuning.checkpoint import FILE
from handrail.tuning.results import Scores, compared
from tests.helpers import record
from tests.serving import until

QUESTIONS = [
    {"id": "code", "prompt": "Code?", "schema": record(code={"type": "string", "maxLength": 9})},
    {"id": "size", "prompt": "Size?", "regex": "[0-9]{2}"},
]
RECORDS = [{"id": n, "text": f"Call {n}.", "gold": {"code.code": "ok", "size": "42"}} for n in range(20)]
SETTINGS = {"threads": 1, "system": "Be brief.", "learning_rate": 0.01, "epochs": 3}
WEIGHTS = "adapter_model.safetensors"


@pytest.fixture(scope="module")
def base(tiny_model):
    pytest.importorskip("peft")
    return str(tiny_model("qwen2"))


@pytest.fixture(scope="module")
def tuned(base, tmp_path_factory):
    return handrail.tune(RECORDS, QUESTIONS, model=base, output=tmp_path_factory.mktemp("tuned"), **SETTINGS)


@pytest.fixture
def command(base, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.jsonl").write_text("".join(json.dumps(each) + "\n" for each in RECORDS))
    Path("q.json").write_text(json.dumps(QUESTIONS))
    flags = [part for name, value in SETTINGS.items() for part in (f"--{name.replace('_', '-')}", str(value))]
    return ["tune", "in.jsonl", "-q", "q.json", "-m", base, "-o", "out", *flags]


def test_the_engine_gives_what_was_taught(tuned, base):
    assert (tuned.trained_records, tuned.held_back_records, tuned.epochs) == (18, 2, 3)
    assert (tuned.before["accuracy"], tuned.after["accuracy"], tuned.gain["value"]) == (0, 1, 1)
    assert handrail.evaluate(RECORDS, QUESTIONS, adapter=tuned.adapter).accuracy == 1
    assert {each.name for each in Path(tuned.adapter).iterdir()} == {
        "adapter_config.json",
        WEIGHTS,
        "handrail.json",
    }
    note = json.loads(Path(tuned.adapter, "handrail.json").read_text())
    assert (note["base_model"], note["system"], note["questions"]) == (base, "Be brief.", QUESTIONS)


def test_a_run_that_is_killed_resumes_and_ends_with_the_same_weights(tuned, command, capsys):
    slowly = "import time; from handrail.tuning.trainer import Trainer as T; step = T.step\n"
    slowly += "T.step = lambda *a: (time.sleep(0.2), step(*a))\nfrom handrail.cli.main import main; main()"
    with subprocess.Popen([sys.executable, "-c", slowly, *command]) as process:
        try:
            until(Path("out", FILE).exists)
            assert run(command) == 2
            assert "Another run is writing" in capsys.readouterr().err
        finally:
            process.kill()
    assert run([*command, "--rank", "2"]) == 2
    assert "unfinished training" in capsys.readouterr().err
    assert run(command) == 0
    printed = capsys.readouterr()
    assert "Resuming after step" in printed.err
    assert json.loads(printed.out)["after"] == tuned.after
    assert Path("out", WEIGHTS).read_bytes() == Path(tuned.adapter, WEIGHTS).read_bytes()


def test_a_finished_run_is_not_repeated_and_another_replaces_it_only_on_request(tuned, command, capsys):
    shutil.copytree(tuned.adapter, "out")
    Path("out/README.md").write_text("Mine.")
    assert run(command) == 0
    printed = capsys.readouterr()
    assert "Training on" not in printed.err
    assert json.loads(printed.out)["seconds"] == tuned.seconds
    assert run([*command, "--limit", "5"]) == 2
    assert "another adapter" in capsys.readouterr().err
    assert run([*command, "--limit", "5", "--overwrite"]) == 0
    assert json.loads(capsys.readouterr().out)["trained_records"] == 4
    assert Path("out/README.md").read_text() == "Mine."


def test_training_goes_on_from_an_adapter_and_warns_if_nothing_was_gained(tuned, base, tmp_path):
    options = {"adapter": tuned.adapter, "epochs": 1, "threads": 1}
    result = handrail.tune(RECORDS[:4], QUESTIONS, model=base, output=tmp_path, **options)
    assert result.before["accuracy"] == result.after["accuracy"] == 1
    assert "Nothing was gained" in result.warnings[0]
    assert json.loads((tmp_path / "handrail.json").read_text())["system"] == "Be brief."


def test_a_corrected_table_is_gold_and_what_cannot_be_used_is_named(command, capsys):
    Path("in.csv").write_text(f"id,text\n1,One.\n2,Two.\n3,{'long ' * 400}\n4,Four.\n")
    Path("gold.csv").write_text("id,code.code,size,colour\n1,ok,?,red\n2,ok,big,red\n3,ok,42,red\n")
    command[1] = "in.csv"
    assert run([*command, "--gold", "gold.csv", "--hold-out", "0", "--context-tokens", "256"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["trained_records"], result["after"]) == (2, None)
    for words in ("colour", "constraint allows", "256 tokens", "gain is unknown"):
        assert words in " ".join(result["warnings"])
    trimmed = [
        "--gold",
        "gold.csv",
        "--hold-out",
        "0",
        "--context-tokens",
        "256",
        "--trim",
        "end",
        "--overwrite",
    ]
    assert run([*command, *trimmed]) == 0
    assert json.loads(capsys.readouterr().out)["trained_records"] == 3


def test_a_local_teacher_labels_records_without_gold(tuned, base, command, capsys):
    Path("q.json").write_text(json.dumps(QUESTIONS[1:]))
    taught = [*command, "--teacher", "test:random", "--limit", "4", "--epochs", "1"]
    assert run(taught) == 2
    assert "no confident answer" in capsys.readouterr().err
    assert run([*taught, "--min-confidence", "0"]) == 0
    assert "used for 4 of 4 fields" in capsys.readouterr().err
    assert json.loads(Path("out/handrail.json").read_text())["training"]["labels"] == "model-labelled"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-m", "model.gguf"], "cannot be trained"),
        (["-o", "in.jsonl"], "is a file"),
        (["--epochs", "0"], "epochs must be"),
        (["--learning-rate", "nan"], "learning_rate must be"),
        (["--hold-out", "20"], "All 20 are held back"),
        (["--gold", "a.csv", "--teacher", "test:random"], "not both"),
        (["--teacher-model", "a"], "need a teacher"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_folder(command, capsys, flags, message):
    assert run([*command, *flags]) in (2, 3)
    assert message in capsys.readouterr().err
    assert not Path("out").exists()


def test_a_models_own_folder_is_refused(base):
    with pytest.raises(handrail.InputError, match="holds a model"):
        handrail.tune(RECORDS, QUESTIONS, model=base, output=base, overwrite=True)


@pytest.mark.parametrize(
    ("rights", "stated", "words"),
    [
        ([1] * 30, 90, "Nothing was gained"),
        ([2] * 30, 30, "null everywhere"),
        ([2] + [1] * 29, 90, "could be chance"),
        ([2] * 30, 90, None),
    ],
)
def test_the_warning_about_the_gain(rights, stated, words):
    before, after = (Scores(each, [3] * 30, {}, [True] * stated) for each in ([1] * 30, rights))
    if stated == 30:
        after.rights[0] = 1
    warning = compared(before, after)[1]
    assert words in warning if words else warning is None
