"""Compiles the native backend's kernels into the wheel, or into the source tree for an editable install."""

import os
import runpy
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_PACKAGE = "handrail/backends/native"


class KernelsHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        kernels = runpy.run_path(str(Path(self.root, "src", _PACKAGE, "build.py")))
        # So that neither the source tree nor the home folder need be writable.
        self._scratch = tempfile.TemporaryDirectory()
        for name in ("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"):
            os.environ.setdefault(name, self._scratch.name)
        try:
            if version == "editable":
                kernels["build_in_place"]()
                return
            library = kernels["build"](Path(self._scratch.name))
        except (kernels["BuildError"], OSError) as error:
            self.app.display_warning(f"Handrail will use ONNX Runtime in place of its own kernels: {error}")
            return
        build_data["force_include"][str(library)] = f"{_PACKAGE}/{library.name}"
        system = "macosx_11_0" if sys.platform == "darwin" else "linux"
        # The library uses nothing of Python's, so one wheel serves every version.
        build_data.update(pure_python=False, tag=f"py3-none-{system}_{os.uname().machine}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
