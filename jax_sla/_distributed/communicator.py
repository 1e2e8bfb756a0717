"""The processes that hold a matrix between them, and how they talk during its analysis.

Their messages travel by JAX's own all-to-all. Every process must call each of these methods, in the
same order.
"""

import concurrent.futures
import functools
import hashlib
from collections.abc import Callable, MutableMapping, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

T = TypeVar("T")
_HEADER = 2  # words: the length of this message, and of the sender's longest
_FIRST_WORDS, _MOST_WORDS = 2**11, 2**17  # that a process sends in one collective


class Communicator:
    """The processes of one line of devices along the mesh axis. Other lines do the same work.

    Rank `k` holds the blocks from `first_blocks[k]` up to `first_blocks[k + 1]`.
    """

    def __init__(self, mesh: Any, axis: Any) -> None:
        if not isinstance(mesh, Mesh):
            raise TypeError(f"mesh must be a Mesh of devices, as from jax.make_mesh, not {mesh!r}")
        if axis not in mesh.axis_names:
            raise ValueError(f"axis is {axis!r}, but the mesh has the axes {mesh.axis_names}")
        self.mesh, self.axis, self.devices = mesh, axis, mesh.shape[axis]
        grid = np.moveaxis(mesh.devices, mesh.axis_names.index(axis), -1).reshape(-1, self.devices)
        owners = np.array([[device.process_index for device in line] for line in grid])
        processes, first = np.unique(owners, return_index=True)
        if jax.process_index() not in processes:
            raise ValueError("the mesh has no device of this process, which so holds no rows")
        self._speakers = tuple(grid.ravel()[first])  # one device for each process
        self._own = int(np.searchsorted(processes, jax.process_index()))
        self.first_blocks = _first_blocks(owners, axis)
        line = owners[first[self._own] // self.devices, self.first_blocks[:-1]]
        self._peers = np.searchsorted(processes, line)
        self.rank = int(np.argmax(self._peers == self._own))

    @property
    def size(self) -> int:
        return len(self.first_blocks) - 1

    @property
    def blocks(self) -> range:
        """Those that this process holds."""
        return range(*self.first_blocks[self.rank : self.rank + 2])

    @property
    def is_alone(self) -> bool:
        """Whether this process has the whole mesh."""
        return len(self._speakers) == 1

    def all_to_all(self, messages: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Sends an array to each rank. All have one dtype, and differ only in their lengths."""
        everyone = [messages[0][:0]] * len(self._speakers)
        for peer, message in zip(self._peers, messages, strict=True):
            everyone[peer] = message
        received = self._among_all(everyone)
        return [received[peer] for peer in self._peers]

    def all_gather(self, array: Any) -> np.ndarray:
        """The ranks' arrays, joined along their first axis."""
        return np.concatenate(self.all_to_all([np.asarray(array)] * self.size))

    def texts(self, own: str) -> list[str]:
        """What each process of the whole mesh has to say."""
        messages = [np.frombuffer(own.encode(), np.uint8)] * len(self._speakers)
        return [each.tobytes().decode() for each in self._among_all(messages)]

    def together(self, step: Callable[[], T]) -> T:
        """Runs a step that sends nothing. If it fails in any process, it raises in all of them."""
        try:
            result = step()
        except Exception as problem:
            self.texts(f"{type(problem).__name__}: {problem}")
            raise
        for speaker, problem_text in zip(self._speakers, self.texts(""), strict=True):
            if problem_text:
                raise ValueError(f"process {speaker.process_index} failed with {problem_text}")
        return result

    def require_equal(self, **given: Any) -> None:
        """Raises in every process unless all of them have given the same."""
        texts = self.texts(", ".join(f"{name} {value}" for name, value in given.items()))
        for speaker, text in zip(self._speakers, texts, strict=True):
            if text != texts[0]:
                raise ValueError(
                    f"the processes must agree, but process {self._speakers[0].process_index} has "
                    f"{texts[0]}, and process {speaker.process_index} has {text}"
                )

    def require_equal_copies(self, what: str, *arrays: np.ndarray) -> None:
        """Raises in every process unless those that hold the same blocks have the same arrays."""
        if self.size == len(self._speakers):
            return
        if len(set(self.texts(f"{self.rank} {digest(*arrays)}"))) > self.size:
            raise ValueError(
                f"{what} differ between processes that hold the same rows; each line of devices "
                f"along the axis {self.axis!r} must be given the whole matrix, and the same one"
            )

    def kept(self, cache: MutableMapping[Any, T], key: Any, make: Callable[[], T]) -> T:
        """`cache[key]`, as the newest item. If any process lacks it, all make it again."""
        found = cache.pop(key, None)
        if any(self.texts("" if found is not None else "missing")) or found is None:
            found = make()
        cache[key] = found
        return found

    def place(self, shape: tuple[int, ...], axis: int, part: Callable[[int], Any]) -> jax.Array:
        """An array that is sharded along one axis. `part(k)` is for this process's k-th block."""
        sharding = NamedSharding(self.mesh, PartitionSpec(*[None] * axis, self.axis))
        length = shape[axis] // self.devices

        def shard(index: Any) -> Any:
            return part((index[axis].start or 0) // length - self.blocks.start)

        return outside_traces(jax.make_array_from_callback, shape, sharding, shard)

    def _among_all(self, messages: list[np.ndarray]) -> list[np.ndarray]:
        received = list(messages)
        if self.is_alone:
            return received
        model, received[self._own] = messages[self._own], messages[self._own][:0]
        sent = [np.ascontiguousarray(each).reshape(-1).view(np.uint8) for each in received]
        found = outside_traces(_swap_bytes, self._speakers, self._own, sent)
        row = model.dtype.itemsize * int(np.prod(model.shape[1:]))
        received = [
            x.view(model.dtype).reshape(len(x) // (row or 1), *model.shape[1:]) for x in found
        ]
        received[self._own] = model
        return received


def digest(*arrays: np.ndarray) -> str:
    total = hashlib.sha256()
    for array in arrays:
        total.update(np.ascontiguousarray(array).data)
    return total.hexdigest()[:16]


def outside_traces(function: Callable[..., T], *arguments: Any) -> T:
    """Runs a function at once, even under jit. Another thread has no trace and no mesh."""
    has_x64 = jax.config.jax_enable_x64

    def run() -> T:
        with jax.enable_x64(has_x64):
            return function(*arguments)

    return _thread().submit(run).result()


@functools.cache
def _thread() -> concurrent.futures.Executor:
    return concurrent.futures.ThreadPoolExecutor(1)


def _first_blocks(owners: np.ndarray, axis: Any) -> np.ndarray:
    """From the process of each device, `[lines, blocks]`."""
    is_first = np.diff(owners, prepend=-1) != 0
    lines = np.unique(owners[:, is_first[0]], axis=0)
    if (is_first != is_first[0]).any() or lines.size != len(np.unique(owners)):
        raise ValueError(
            f"each process must have consecutive devices along the axis {axis!r}, and the same "
            "ones in each line; order the mesh's devices by their process_index"
        )
    return np.flatnonzero(np.r_[is_first[0], True])


def _swap_bytes(speakers: Any, own: int, messages: list[np.ndarray]) -> list[np.ndarray]:
    """Each size of buffer is a program to compile, so long messages go in pieces of a few sizes."""
    count, longest = len(messages), max(map(len, messages))
    headers = [np.array([len(each), longest], np.int64).view(np.uint8) for each in messages]
    messages = [np.concatenate(both) for both in zip(headers, messages, strict=True)]
    received: list[list[np.ndarray]] = [[] for _ in messages]
    done, lengths, words = 0, None, _FIRST_WORDS
    while lengths is None or done < lengths[:, 1].max():
        width = 8 * max(words // count, _HEADER)
        buffer = np.zeros((count, width), np.uint8)
        for row, message in zip(buffer, messages, strict=True):
            piece = message[done : done + width]
            row[: len(piece)] = piece
        sharding, program = _all_to_all(speakers)
        local = [jax.device_put(buffer.view(np.int32), speakers[own])]
        whole = jax.make_array_from_single_device_arrays((count**2, width // 4), sharding, local)
        buffer = np.asarray(program(whole).addressable_data(0)).view(np.uint8)
        if lengths is None:
            lengths = 8 * _HEADER + buffer[:, : 8 * _HEADER].copy().view(np.int64)
        for pieces, row, length in zip(received, buffer, lengths[:, 0], strict=True):
            pieces.append(row[: max(length - done, 0)].copy())
        done += width
        while words < _MOST_WORDS and 8 * words < (lengths[:, 1].max() - done) * count:
            words *= 4
    return [np.concatenate(pieces)[8 * _HEADER :] for pieces in received]


@functools.cache
def _all_to_all(speakers: Any) -> tuple[NamedSharding, Any]:
    mesh, spec = Mesh(np.array(speakers), "processes"), PartitionSpec("processes")
    swap = functools.partial(
        jax.lax.all_to_all, axis_name="processes", split_axis=0, concat_axis=0, tiled=True
    )
    program = jax.jit(jax.shard_map(swap, mesh=mesh, in_specs=spec, out_specs=spec))
    return NamedSharding(mesh, spec), program
