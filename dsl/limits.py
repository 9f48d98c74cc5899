"""The limits of the language. Each lies above real use, and keeps the work of a refusal small."""

MAX_SOURCE_LENGTH = 1 << 20  # characters in a file
MAX_TOKENS = 65_536  # in a file
MAX_NESTING = 200
MAX_BLOCK_DEPTH = 16
MAX_CALL_DEPTH = 64
MAX_INLINED = 4_096  # operations in a dimension, a bound of a block or an argument that calls functions
MAX_STATEMENTS = 2_000  # in a def
MAX_OPERATIONS = 200_000  # in a file, once `where` values are substituted
MAX_RANK = 16
MAX_INDICES = 32  # in a statement
MAX_DIVISIONS = 64  # `/` and `%` in one affine expression
MAX_ELEMENTS = 1 << 48  # in a tensor
MAX_ITERATIONS = 1 << 62  # of a statement
