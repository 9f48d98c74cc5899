"""Each workload's def in programs.tc, and its inputs' types and shapes."""

import numpy as np

_PACKED = "uint8 4096 2048", "float32 4096 64"
_POINTS = "uint8 256 256", "uint8 2048 256"

WORKLOADS = {
    "int8_product": ("int8_product", "int8 200 770", "int8 770 1000"),
    "int16_linear": ("int16_linear", "int16 256 512", "int16 1024 512"),
    "int8_matvec": ("int8_matvec", "int8 4096", "int8 4096 4096", "float32 4096"),
    "int8_few_rows": ("zero_points", "uint8 8 4096", "uint8 8", "int8 4096 4096", "float32 4096", "float32 4096"),
    "zero_points": ("zero_points", "uint8 128 768", "uint8 128", "int8 3072 768", "float32 3072", "float32 3072"),
    "int8_conv": ("int8_conv", "int8 4 64 30 30", "int8 128 64 3 3", "float32 128"),
    "padded_conv": ("padded_conv", "uint8 4 28 28 64", "int8 128 3 3 64"),
    "strided_conv": ("strided_conv", "uint8 4 3 227 227", "int8 64 3 7 7"),
    "depthwise_conv": ("depthwise_conv", "int8 4 128 58 58", "int8 128 3 3"),
    "int8_groups": ("int8_groups", "int8 64 2048", "int8 2048 2048", "float32 2048 32"),
    "int8_scaled": ("int8_scaled", "int8 64 2048", "int8 2048 2048", "float32 2048 32"),
    "int8_weights": ("int8_weights", "float32 16 4096", "int8 4096 4096", "float32 4096"),
    "int4_8_rows": ("int4_rows", "float32 8 4096", *_PACKED),
    "int4_64_rows": ("int4_rows", "float32 64 4096", *_PACKED),
    "int4_stored": ("int4_stored", "float32 8 4096", *_PACKED),
    "int4_words": ("int4_words", "float32 4096", "int32 4096 512", "float32 4096 64"),
    "int2_matvec": ("int2_matvec", "float32 4096", "uint8 4096 1024", "float32 4096 64"),
    "int4_columns": ("int4_columns", "float32 4 4096", "int32 512 4096", "float32 64 4096"),
    "int4_by_int8": ("int4_by_int8", "int8 16 4096", "uint8 4096 2048"),
    **{name: (name, *_POINTS) for name in ("l1_distances", "l2_distances", "hamming_distances", "bit_distances")},
}


def random_array(description: str, rng: np.random.Generator) -> np.ndarray:
    dtype, *sizes = description.split()
    shape = tuple(map(int, sizes))
    if dtype == "float32":
        return rng.standard_normal(shape, np.float32)
    limits = np.iinfo("int8" if dtype == "int16" else dtype)  # the peers' floats would round wider products
    return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
