"""A batch run that is killed three times, against an unbroken one: python -m benchmarks.resume"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

QUESTIONS = [{"prompt": "Code?", "regex": "[a-z]{3}"}]
#: Of peak memory, with ten times the records.
MAX_GROWTH = 1.1


def run(folder: Path, records: int, name: str, kill_at: int | None = None) -> float:
    """The process's peak memory in MiB. It is killed once the output has `kill_at` rows."""
    source, out = folder / f"{records}.jsonl", folder / name
    source.write_text("".join(json.dumps({"id": n, "text": f"Call {n}."}) + "\n" for n in range(records)))
    out.touch()
    arguments = ["batch", source, "-q", folder / "questions.json", "-o", out, "-m", "test:random"]
    process = subprocess.Popen([sys.executable, "-m", "handrail", *map(str, arguments)])
    if kill_at is not None:
        with out.open("rb") as rows:
            while (kill_at := kill_at - rows.read().count(b"\n")) > 0:
                if process.poll() is not None:
                    sys.exit("The run ended before it could be killed.")
                time.sleep(0.05)
        process.kill()
    usage = os.wait4(process.pid, 0)[2]
    return usage.ru_maxrss / (1 << (20 if sys.platform == "darwin" else 10))


def values(path: Path) -> list[Any]:
    rows = map(json.loads, path.read_bytes().splitlines())
    return [(row["id"], [answer["value"] for answer in row["answers"]]) for row in rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=10_000)
    records = parser.parse_args().records
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "questions.json").write_text(json.dumps(QUESTIONS))
        small, whole = run(folder, records // 10, "small.jsonl"), run(folder, records, "whole.jsonl")
        stops = [records // 4, records // 2, 3 * records // 4, None]
        broken = max(run(folder, records, "broken.jsonl", stop) for stop in stops)
        found = values(folder / "broken.jsonl")
        same = len(found) == records and found == values(folder / "whole.jsonl")
    print(f"{records // 10:,} records: {small:.1f} MiB")
    print(f"{records:,} records: {whole:.1f} MiB ({whole / small - 1:+.1%})")
    print(f"Killed three times: {broken:.1f} MiB ({broken / small - 1:+.1%}); the same values: {same}")
    if max(whole, broken) > MAX_GROWTH * small:
        sys.exit(f"Peak memory grew by more than {MAX_GROWTH - 1:.0%}.")
    sys.exit(not same)


if __name__ == "__main__":
    main()
