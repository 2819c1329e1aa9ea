"""Compiles the native backend's kernels into the wheel, or into the source tree for an editable install."""

import runpy
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class KernelsHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        kernels = runpy.run_path(str(Path(self.root, "src/handrail/backends/native/build.py")))
        try:
            library = kernels["build"]()
        except (kernels["BuildError"], OSError) as error:
            self.app.display_warning(f"Handrail will use ONNX Runtime in place of its own kernels: {error}")
            return
        build_data["artifacts"].append(library.relative_to(self.root).as_posix())
        # The library uses nothing of Python's, so one wheel serves every version.
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")
