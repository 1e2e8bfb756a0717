"""The workloads of the copy suite, and the check of an answer to one."""

import dataclasses

import numpy as np

WIDTH = 16  # float32 numbers in a row
# Small batches repeat in a loop, or JAX's dispatch would be all of the time.
_BYTES_PER_CALL = 2**27
_MOST_STEPS = 1000


@dataclasses.dataclass(frozen=True)
class CopyWorkload:
    """Both buffers have a slot for each entry. Each step pairs the slots up anew."""

    entries: int
    range_bytes: int  # on average
    is_ragged: bool = False  # lengths then vary by half, either way

    @property
    def slot(self) -> int:
        return self.range_bytes // (4 * WIDTH) * (3 if self.is_ragged else 2) // 2

    @property
    def steps(self) -> int:
        return min(max(_BYTES_PER_CALL // (self.entries * self.range_bytes), 1), _MOST_STEPS)

    @property
    def rows_per_step(self) -> int:
        return self.entries * self.range_bytes // (4 * WIDTH)

    def bytes_copied(self) -> int:
        return self.steps * self.entries * self.range_bytes

    def source(self, rng: np.random.Generator) -> np.ndarray:
        return rng.random((self.entries * self.slot, WIDTH), np.float32)

    def draw(self, source: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The source, and for each step `dst_starts`, `src_starts` and `lengths`."""
        slots = np.broadcast_to(np.arange(self.entries), (self.steps, 2, self.entries))
        mean = self.rows_per_step // self.entries
        half = rng.integers(mean // 2 * self.is_ragged + 1, size=(self.steps, 1, self.entries // 2))
        lengths = mean + np.concatenate([half, -half], -1)
        table = np.concatenate([self.slot * rng.permuted(slots, axis=-1), lengths], 1)
        return source, table.astype(np.int32)

    def check(self, source: np.ndarray, table: np.ndarray, answer: np.ndarray | None) -> None:
        """Checks the ranges of the last step. A plain memcpy has no answer."""
        if answer is None:
            return
        dst_starts, src_starts, lengths = table[-1]
        offsets = np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)
        dst_rows, src_rows = (
            np.repeat(each, lengths) + offsets for each in (dst_starts, src_starts)
        )
        if not np.array_equal(answer.take(dst_rows, 0), source.take(src_rows, 0)):
            raise AssertionError("the answer misses some rows")


COPY = {
    **{f"{count}x4KiB": CopyWorkload(count, 2**12) for count in (16, 256, 4096, 100_000)},
    "16x1MiB": CopyWorkload(16, 2**20),
    "1024x64KiB": CopyWorkload(1024, 2**16),
    **{f"{count}x8KiB-ragged": CopyWorkload(count, 2**13, True) for count in (16, 4096)},
    "100000x256B": CopyWorkload(100_000, 2**8),
}
