"""The default backend: our own graph on ONNX Runtime's CPU kernels."""

import os

# Otherwise importing the runtime starts a telemetry thread. A local engine should report to nobody,
# and that thread also makes a forked child hang at exit.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
