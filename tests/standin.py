"""A pytest plugin, ``-p standin``: stand-in CUDA devices, with what Triton 3.9 asks of the driver besides."""

import ctypes
import subprocess
import tempfile

import gpu_standin  # noqa: F401

_NEVER_CAPTURING = b"int cuStreamIsCapturing(void *stream, int *status) { return *status = 0; }"

with tempfile.TemporaryDirectory() as folder:
    subprocess.run(
        ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", f"{folder}/more.so"], input=_NEVER_CAPTURING, check=True
    )
    ctypes.CDLL(f"{folder}/more.so", ctypes.RTLD_GLOBAL)
