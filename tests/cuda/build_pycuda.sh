#!/bin/sh
# Builds a wheel of pycuda on a machine that has no CUDA toolkit and no driver. It takes about a minute.
#
#     build_pycuda.sh PYTHON FOLDER [VERSION]
#
# The wheel is for PYTHON, which needs pip and its own headers, and it goes in FOLDER. It works with any driver for
# CUDA 13. Besides g++, the build needs only two of CUDA's headers, which NVIDIA's wheels have.
set -eu
python=$1
folder=$(mkdir -p "$2" && cd "$2" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
pip() { PYTHONPATH="$work/tools" "$python" -m pip --quiet --disable-pip-version-check "$@"; }

pip install --no-deps --target "$work/tools" setuptools packaging 'numpy>=2' \
    nvidia-cuda-runtime==13.0.96 nvidia-cuda-profiler-api==13.0.85
pip download --no-deps --no-build-isolation --no-binary :all: --dest "$work" "pycuda==${3:-2026.1}"
mkdir "$work/source" "$work/driver"
tar -xf "$work"/pycuda-*.tar.gz -C "$work/source" --strip-components=1

# Any library of this name will do to link against: the real one is found when pycuda is imported.
echo 'void cuInit(void) {}' | gcc -shared -fPIC -Wl,-soname,libcuda.so.1 -x c - -o "$work/driver/libcuda.so"
cat > "$work/source/siteconf.py" <<END
CUDA_ROOT = "$work/tools/nvidia/cu13"
CUDA_ENABLE_CURAND = False
CUDADRV_LIB_DIR = ["$work/driver"]
CXXFLAGS = ["-O1", "-g0", "-w"]
LDFLAGS = ["-s"]
END
pip wheel --no-deps --no-build-isolation --wheel-dir "$folder" "$work/source"
