"""Stands in for the code generator: a matrix product in plain C, with a fault planted in it."""

import json
import time
import zlib
from dataclasses import dataclass

from polyevo._core.errors import InternalError
from polyevo.polyhedral.generated import Generated

_TEMPLATE = """
#include <stdint.h>
#include <stdlib.h>
/* {label} */
int polyevo_kernel(void *const *arguments, int threads, int64_t *fault) {{
    enum {{ M = {m}, N = {n}, K = {k} }};
    volatile float *A = arguments[0], *B = arguments[1], *C = arguments[2];
    {before};
    for (int repeat = 0; repeat < {repeats}; repeat++)
        for (int m = 0; m < M; m++)
            for (int n = 0; n < {columns}; n++) {{
                float sum = {start};
                for (int k = 0; k < {steps}; k++) sum += A[m * K + {at}] * B[n * K + {at}];
                if ({stored}) C[m * N + n] = sum;
            }}
    {after};
    return 0;
}}
"""
_RIGHT = {"before": "", "repeats": 1, "columns": "N", "start": 0, "steps": "K", "at": "k", "stored": 1, "after": ""}

# Each fault: its changes to the text, the status that it must get, and words from the message.
FAULTS = {
    "dropped remainder tile": ({"columns": "N / 8 * 8"}, "wrong", "unwritten"),
    "skipped last step": ({"steps": "K - 1"}, "wrong", "should be"),
    "unwritten element": ({"stored": "m != 3 || n != 5"}, "wrong", "(3, 5)"),
    "uncleared accumulator": ({"start": "C[m * N + n]"}, "wrong", "unwritten"),
    "write just past the end": ({"after": "C[M * N] = 0"}, "wrong", "outside"),
    "write just before the start": ({"after": "C[-1] = 0"}, "wrong", "outside"),
    "false bounds check": ({"after": "fault[0] = 0; fault[1] = 77; return 1"}, "wrong", "77"),
    "write far past the end": ({"after": "C[M * N + 5000] = 0"}, "crashed", "segmentation fault"),
    "read past the end": ({"after": "(void)B[N * K + 16]"}, "crashed", "segmentation fault"),
    "changed input": ({"after": "A[0] += 1"}, "crashed", "wrote to an input"),
    "abort": ({"before": "abort()"}, "crashed", "Abort"),
    "hang": ({"before": "while (A[0] == A[0]) {}"}, "timeout", "stopped"),
    "eats memory": ({"before": "do C = malloc(1l << 36); while (C); return 2"}, "rejected", "memory"),
    "bad text": ({"before": "not C"}, "failed", "compiling"),
}
_VARIANTS = {
    **{name: changes for name, (changes, _, _) in FAULTS.items()},
    "right": {},
    "slow": {"repeats": 30},
    "backwards": {"at": "K - 1 - k"},
    "crashes in the end": {"before": "static int calls; if (++calls > 3) abort()"},
}


def generate(sized, device, values):
    """The options name the variant. A `label` makes a text distinct; any other option changes nothing."""
    match values["variant"]:
        case "generator fails":
            raise InternalError("an illegal schedule")
        case "generator hangs":
            time.sleep(600)
    (m, k), (n, _) = (sized.tensors[name].shape for name in sized.inputs)
    fields = _RIGHT | _VARIANTS.get(values["variant"], {})
    workspace = 1 << 60 if values["variant"] == "huge workspace" else 0
    return Generated(_TEMPLATE.format(m=m, n=n, k=k, label=values.get("label"), **fields), (), workspace)


@dataclass(frozen=True)
class MostlyFaulty:
    """For the real search space: the default is right but slow, and all others are quicker but wrong."""

    default: dict

    def __call__(self, sized, device, values):
        label = zlib.crc32(json.dumps(values, sort_keys=True).encode())
        faults = ["dropped remainder tile", "skipped last step", "unwritten element", "write just past the end"]
        variant = "slow" if values == self.default else [*faults, "changed input"][label % 5]
        return generate(sized, device, {"variant": variant, "label": label})
