"""Our own graph on ONNX Runtime, for processors that the native kernels lack."""

import os

# Otherwise importing the runtime starts a telemetry thread. A local engine should report to nobody,
# and that thread also makes a forked child hang at exit.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
