#!/bin/sh
# Gathers what `make gpu-check` needs on a host with no network, beyond PyTorch for CUDA, NumPy, SciPy and the CUDA toolkit.
#
#     wheels.sh PYTHON FOLDER
#
# PYTHON is of the host's version, on a Linux no newer than the host's.
set -eu
python=$1
folder=$2
root=$(dirname "$0")/../..
most_bytes=30000000

mkdir -p "$folder"
find "$folder" -name '*.whl' ! -name 'pycuda-*' -delete
ls "$folder"/pycuda-*.whl >/dev/null 2>&1 || "$root/tests/cuda/build_pycuda.sh" "$python" "$folder"

# The check opens no dashboard, so it needs no plotly.
requirements=$("$python" - "$root/pyproject.toml" <<'END'
import re, sys, tomllib
names = [re.match(r"[\w-]+", each)[0] for each in tomllib.load(open(sys.argv[1], "rb"))["project"]["dependencies"]]
print(*(name for name in names if name != "plotly"))
END
)
# shellcheck disable=SC2086
"$python" -m pip --quiet --disable-pip-version-check download --only-binary :all: --dest "$folder" \
    --constraint "$root/constraints.txt" $requirements hypothesis pytest pytest-xdist "$folder"/pycuda-*.whl
rm "$folder"/numpy-*.whl "$folder"/scipy-*.whl  # the host has its own

bytes=$(cat "$folder"/*.whl | wc -c)
echo "$folder holds $((bytes / 1000000)) MB of wheels."
[ "$bytes" -lt "$most_bytes" ] || { echo "That is too much: the limit is $((most_bytes / 1000000)) MB." >&2; exit 1; }
