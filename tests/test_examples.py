import runpy
from pathlib import Path

from tests.helpers import SMALL_MODEL


def test_the_call_review_runs_on_a_real_model(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["call_review.py", SMALL_MODEL])
    runpy.run_path(str(Path(__file__).parent.parent / "examples" / "call_review.py"))
    assert "7731" in capsys.readouterr().out
