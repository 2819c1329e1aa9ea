import json
import os
import pty
import subprocess
import sys

import pytest
import tiktoken

from handrail.cli.main import run
from handrail.models.source import ModelSource
from tests.helpers import SMALL_MODEL


@pytest.fixture
def tokenize(capsys, monkeypatch):
    monkeypatch.setattr(ModelSource, "weight_files", None)

    def call(*arguments):
        status = run(["tokenize", *arguments])
        out, err = capsys.readouterr()
        return json.loads(out) if status == 0 else status, err

    return call


def test_ids_and_pieces_are_those_of_the_model(smol, tokenize):
    text = "A flamingo: 🦩<|im_end|>"
    shown, _ = tokenize(text, "-m", SMALL_MODEL)
    assert (shown["ids"], shown["count"]) == (smol.tokenizer.encode(text), smol.tokenizer.count(text))
    assert b"".join(map(bytes, shown["bytes"])) == text.encode()
    assert tokenize(text, "-m", SMALL_MODEL, "--special")[0]["pieces"][-1] == "<|im_end|>"


def test_a_bias_map_has_both_spellings_and_warns_of_long_words(smol, tokenize):
    bias, warning = tokenize("cat", "--bias", "-100", "-m", SMALL_MODEL)
    assert (bias, warning) == ({str(smol.tokenizer.encode(word)[0]): -100 for word in ("cat", " cat")}, "")
    assert "'flamingo' is" in tokenize("flamingo", "--bias", "5", "-m", SMALL_MODEL)[1]
    assert list(tokenize(" 4", "--bias", "5", "-m", SMALL_MODEL)[0]) == [str(*smol.tokenizer.encode("4"))]
    assert tokenize("cat", "--bias", "500", "-m", SMALL_MODEL)[0] == 2


@pytest.mark.parametrize("flags", [("--encoding", "o200k_base"), ("--model", "gpt-4o")])
def test_openai_encodings_come_from_tiktoken(tokenize, monkeypatch, flags):
    ranks = {bytes([byte]): byte for byte in range(256)} | {b"hi": 256, b" hi": 257}
    small = tiktoken.Encoding("small", pat_str=r" ?\S+", mergeable_ranks=ranks, special_tokens={})
    monkeypatch.setattr(tiktoken, "get_encoding", {"o200k_base": small}.__getitem__)
    assert tokenize("hi", "--bias", "2.5", *flags)[0] == {"256": 2.5, "257": 2.5}
    assert tokenize("hi hi", *flags)[0]["ids"] == [256, 257]
    assert "o200k_base" in tokenize("hi", "--encoding", "none")[1]
    monkeypatch.setitem(sys.modules, "tiktoken", None)
    assert "pip install tiktoken" in tokenize("hi", *flags)[1]


def test_a_terminal_gets_colours_but_none_of_the_texts_escapes():
    leader, follower = pty.openpty()
    command = [sys.executable, "-m", "handrail", "tokenize", "a\x1b[2J", "-m", "test:random"]
    subprocess.run(command, stdout=follower, check=True, env={**os.environ, "TERM": "xterm", "NO_COLOR": ""})
    shown = os.read(leader, 1 << 16).decode()
    assert "\x1b[30;46m97" in shown
    assert "\\u001b" in shown
