"""Environments of their own for other people's programs, whose dependencies clash with ours."""

import hashlib
import subprocess
import venv
from pathlib import Path

import platformdirs


def environment(*requirements: str) -> Path:
    """The `bin` folder of an environment that has these packages. It is made on first use."""
    name = hashlib.sha256(" ".join(requirements).encode()).hexdigest()[:12]
    folder = platformdirs.user_cache_path("handrail-benchmarks") / name
    if not (done := folder / "installed").exists():
        venv.create(folder, clear=True, with_pip=True)
        subprocess.run([folder / "bin/pip", "install", "-q", *requirements], check=True)
        done.write_text("\n".join(requirements))
    return folder / "bin"
