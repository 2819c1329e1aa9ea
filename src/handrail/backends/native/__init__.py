"""The native backend: our own CPU kernels, in `kernels/`, and the Python that feeds them."""
