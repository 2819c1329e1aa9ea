"""Compiles the kernels, with the C compiler in the `ziglang` wheel. Installing the package runs this.

It imports nothing of the package, whose dependencies are absent while a wheel is built. After changing a
kernel in an editable install, run `python -m handrail.backends.native.build`.
"""

import hashlib
import platform
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SOURCES = Path(__file__).with_name("kernels")
ZIG = (sys.executable, "-m", "ziglang", "cc")
#: For each kind of processor: its instruction sets, fastest first, and the features that each needs.
INSTRUCTION_SETS = {
    "x86_64": {
        "avx512_vnni": "avx2 fma prfchw avx512f avx512bw avx512dq avx512vl avx512vnni",
        "avx512": "avx2 fma prfchw avx512f avx512bw avx512dq avx512vl",
        "avx_vnni": "avx2 fma prfchw avxvnni",
        "avx2": "avx2 fma prfchw",
    },
    "aarch64": {"neon_dot": "dotprod"},
}
#: These hold no vector code, and are compiled for any processor of the kind.
PORTABLE = ("dispatch", "pool", "visibility")
FLAGS = (
    "-std=gnu11",
    "-O2",
    "-fPIC",
    "-fvisibility=hidden",
    "-ffp-contract=fast",
    "-fno-math-errno",
    "-fomit-frame-pointer",
)


class BuildError(Exception):
    pass


def machine() -> str:
    return {"arm64": "aarch64"}.get(platform.machine(), platform.machine())


def library_path() -> Path:
    """Named after its sources, so that a library left from other sources is never loaded."""
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in sorted(SOURCES.glob("*.[ch]"))))
    return SOURCES.with_name(f"kernels-{machine()}-{digest.hexdigest()[:12]}.so")


def build(folder: Path) -> Path:
    """The library for this kind of machine, in `folder`. It needs glibc 2.17, or macOS 11."""
    if machine() not in INSTRUCTION_SETS or sys.platform not in ("linux", "darwin"):
        raise BuildError(f"there are none for {sys.platform} on {machine()}")
    system = "linux-gnu.2.17" if platform.libc_ver()[0] == "glibc" else "linux-musl"
    compiler = (*ZIG, "-target", f"{machine()}-{'macos.11.0' if sys.platform == 'darwin' else system}")
    library = folder / library_path().name
    compile_and_link(compiler, INSTRUCTION_SETS[machine()], library, ["-shared", "-s"])
    return library


def build_in_place() -> Path:
    """For an editable install. If it fails, the library that was there stays."""
    with tempfile.TemporaryDirectory(dir=SOURCES.parent) as folder:
        library = build(Path(folder)).replace(library_path())
    for stale in set(SOURCES.parent.glob(f"kernels-{machine()}-*.so")) - {library}:
        stale.unlink()
    return library


def compile_and_link(
    compiler: Sequence[str], sets: dict[str, str], target: Path, linking: Sequence[str]
) -> None:
    """`compiler` is zig's, or any that takes GCC's options."""

    def compiled(name: str) -> str:
        features, output = sets.get(name, "").split(), f"{folder}/{name}.o"
        if "ziglang" in compiler:
            options = ["+".join(["-mcpu=baseline", *features])]
        else:
            options = ["-march=armv8.2-a+dotprod" if each == "dotprod" else f"-m{each}" for each in features]
        _run(*compiler, *FLAGS, *options, "-c", str(SOURCES / f"{name}.c"), "-o", output)
        return output

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        _run(*compiler, *pool.map(compiled, [*sets, *PORTABLE]), *linking, "-pthread", "-o", str(target))


def _run(*command: str) -> None:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise BuildError(f"the compiler failed: {done.stderr.strip()}")


if __name__ == "__main__":
    print(build_in_place())
