"""`handrail serve`, started for a benchmark."""

import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families


@contextmanager
def serving(model: str, *flags: str) -> Iterator[str]:
    """Yields its URL."""
    command = [sys.executable, "-m", "handrail", "serve", "--model", model, "--port", "0", *flags]
    with tempfile.NamedTemporaryFile() as log, subprocess.Popen(command, stderr=log) as process:
        try:
            while "Serving" not in (text := Path(log.name).read_text()):
                if process.poll() is not None:
                    raise SystemExit(text)
                time.sleep(0.1)
            yield re.findall(r"(http://\S+)/v1", text)[0]
        finally:
            process.terminate()


def metrics(url: str) -> dict[str, float]:
    """Each metric by name and labels, as in `name{value,value}`."""
    families = text_string_to_metric_families(httpx.get(f"{url}/metrics", timeout=60).text)
    return {
        sample.name + (f"{{{','.join(sample.labels.values())}}}" if sample.labels else ""): sample.value
        for family in families
        for sample in family.samples
    }
