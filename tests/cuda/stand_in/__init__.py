"""A stand-in for NVIDIA's driver, under the real pycuda and cuda.bindings. It shows that we call the driver as we mean
to, by our own reading of its rules; not that NVIDIA's answers alike. Its times mean nothing.

Only processes with `environment` see it. Its functions are in driver.py, to which a library in C passes every call.
"""

import importlib.util
import os
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[3]

_FORWARDER = """
#include <dlfcn.h>
typedef unsigned long long W;
int PyGILState_Ensure(void);
void PyGILState_Release(int), *PyImport_ImportModule(const char *), PyErr_Print(void), abort(void);
void PyErr_Fetch(void **, void **, void **), PyErr_Restore(void *, void *, void *);
int (*dispatch)(const char *, W *), has_ended;

static int forward(const char *name, W *arguments) {
  if (has_ended) return 0;
  int lock = PyGILState_Ensure();
  void *pending[3]; /* pycuda frees things while exceptions unwind */
  PyErr_Fetch(pending, pending + 1, pending + 2);
  if (!dispatch && !PyImport_ImportModule("tests.cuda.stand_in.driver")) PyErr_Print(), abort();
  int status = dispatch(name, arguments);
  PyErr_Restore(pending[0], pending[1], pending[2]);
  PyGILState_Release(lock);
  return status;
}

/* cuda.bindings finds every function through this one, and before version 13 this one too. */
int cuGetProcAddress_v2(const char *name, void **function) {
  *function = dlsym(dlopen("libcuda.so.1", RTLD_LAZY), name);
  return 0;
}
int cuGetProcAddress(const char *name, void **function) { return cuGetProcAddress_v2(name, function); }
#define FUNCTION(name) \\
  int name(W a, W b, W c, W d, W e, W f, W g, W h, W i, W j, W k) { \\
    return forward(#name, (W[]){a, b, c, d, e, f, g, h, i, j, k}); \\
  }
"""


def is_available():
    return all(map(importlib.util.find_spec, ("pycuda", "cuda")))


def is_in_use():
    return "CUDA_STAND_IN" in os.environ


def environment(folder):
    """The variables that give a process two stand-in GPUs. `folder` must last as long."""
    extension = importlib.util.find_spec("pycuda._driver").origin
    imported = re.findall(r" U (cu[A-Z]\w+)", subprocess.check_output(["nm", "-Du", extension], text=True))
    written = re.findall(r"\bcu[A-Z]\w+", Path(__file__).with_name("driver.py").read_text())
    text = _FORWARDER + "".join(f"FUNCTION({name})\n" for name in sorted({*imported, *written}))
    command = ["gcc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-x", "c", "-", "-o", f"{folder}/libcuda.so.1"]
    subprocess.run(command, input=text, text=True, check=True)

    def before(name, path):
        return os.pathsep.join(filter(None, [str(path), os.environ.get(name)]))

    return {
        "CUDA_STAND_IN": "1",
        "_POLYEVO_ASSUME_QUIET": "1",  # its times are so uneven that the tuner would store nothing
        "LD_LIBRARY_PATH": before("LD_LIBRARY_PATH", folder),
        "PYTHONPATH": before("PYTHONPATH", ROOT),
    }
