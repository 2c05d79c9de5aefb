"""A pytest plugin, ``-p standin``: stand-in CUDA devices, with the instructions and driver calls that they lack."""

import ctypes
import subprocess
import tempfile

from gpu_standin.instructions import INTEGER

for _name in ("min", "max"):
    INTEGER[f"{_name}.relu"] = f"({INTEGER[_name]}) < 0 ? 0 : ({INTEGER[_name]})"

_NEVER_CAPTURING = b"int cuStreamIsCapturing(void *stream, int *status) { return *status = 0; }"

with tempfile.TemporaryDirectory() as folder:
    subprocess.run(
        ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", f"{folder}/more.so"], input=_NEVER_CAPTURING, check=True
    )
    ctypes.CDLL(f"{folder}/more.so", ctypes.RTLD_GLOBAL)
