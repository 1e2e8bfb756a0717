"""The thresholds for choosing a direct implementation. None for a GPU has been timed on one.

Entries and work, in multiply-adds, are those of one triangular factor.
"""

import math

# From this fill on, the dense kernels do little extra work, need no indices, and pivot at no risk.
# Below this order, the sparse ones are as fast.
DENSE_FROM_FILL, DENSE_FROM_ORDER = 0.9, 16
# A GPU's libraries are worth a dense copy sooner, though that is up to four times the work.
GPU_DENSE_FROM_FILL = 0.5
# The bytes for a dense copy of one device's matrices. A solve holds several copies.
MOST_DENSE_BYTES = 2**33

# With this much work, in all and for each entry, the BLAS kernels take not much longer for one
# matrix than the lanes take for each matrix of a batch.
BLAS_FROM_WORK, BLAS_FROM_WORK_PER_ENTRY = 2**26, 40
# The lanes still win on a batch that fills them, while columns are short and a group of factors
# is of modest size.
LANES_FROM_MEMBERS, LANES_TO_WORK_PER_ENTRY, LANES_TO_ENTRIES = 8, 120, 2**24

# Our GPU kernel gives each member one thread block, so a few large ones leave most of a GPU idle.
# A library factors again in each solve, so a factor that is kept must be larger still.
LIBRARY_FROM_WORK, LIBRARY_FROM_WORK_IF_STORED = 2**24, 2**28
LIBRARY_TO_MEMBERS = {"cuda": 64, "rocm": 4}  # rocSOLVER takes them one by one
# A chain-like pattern has little work, but our GPU kernel must take its unknowns one after another.
# So each unknown counts as at least this much work.
WORK_PER_UNKNOWN = 2**8


def dense_from_entries(n: int, fill: float = DENSE_FROM_FILL) -> float:
    return fill * n * (n + 1) / 2 if n >= DENSE_FROM_ORDER else math.inf
