"""Runs a primitive outside jit, by a compiled program that is freed along with its pattern.

JAX's own cache would keep thousands of programs, and a loop over new meshes needs each only once.
"""

import collections
import dataclasses
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import xla

Program = Callable[..., list[jax.Array]]

_programs: weakref.WeakValueDictionary[Any, Program] = weakref.WeakValueDictionary()
_by_owner: dict[int, set[Program]] = {}
# A program without a pattern in it can also serve the next table of the same size.
_newest: collections.deque[Program] = collections.deque(maxlen=32)


def run_eagerly(
    primitive: Primitive, tables: Sequence[Any], rest: Sequence[Any], params: dict[str, Any]
) -> list[jax.Array]:
    """Runs the primitive. Its program lives as long as the patterns in `params`, or the tables."""
    patterns: list[Any] = []

    def borrowed(pattern: Any) -> Any:
        patterns.append(pattern._owner)
        return patterns[-1]._borrowed

    params = with_stand_ins(params, borrowed)
    if not (patterns or tables):
        return xla.apply_primitive(primitive, *rest, **params)

    key = primitive, *params.items(), *(table.shape for table in tables)
    if (program := _programs.get(key)) is None:
        program = _programs[key] = _compiled(primitive, params)
        if not patterns:
            _newest.append(program)
    for owner in patterns or tables:
        if id(owner) not in _by_owner:
            weakref.finalize(owner, _by_owner.pop, id(owner), None).atexit = False
        _by_owner.setdefault(id(owner), set()).add(program)
    if not jax.config.jax_disable_jit:
        return program(*tables, *rest)
    with jax.disable_jit(False):
        return program(*tables, *rest)


def _compiled(primitive: Primitive, params: dict[str, Any]) -> Program:
    def bind(*operands: Any) -> list[jax.Array]:
        return primitive.bind(*operands, **params)

    bind.__name__ = bind.__qualname__ = primitive.name
    return jax.jit(bind)


def with_stand_ins(params: dict[str, Any], stand_in: Callable[[Any], Any]) -> dict[str, Any]:
    """Replaces each pattern among the parameters, or among the fields of those, at any depth."""
    return {name: _replaced(param, stand_in) for name, param in params.items()}


def _replaced(param: Any, stand_in: Callable[[Any], Any]) -> Any:
    kind: Any = type(param)
    names = _field_names(kind)
    if not names:
        return stand_in(param) if hasattr(param, "_owner") else param
    parts = ((name, getattr(param, name)) for name in names)
    changed = {name: new for name, part in parts if (new := _replaced(part, stand_in)) is not part}
    return dataclasses.replace(param, **changed) if changed else param


@functools.cache
def _field_names(kind: Any) -> tuple[str, ...]:
    """Empty for a class that is compared by identity, since a copy of it would be another key."""
    if not dataclasses.is_dataclass(kind) or kind.__hash__ is object.__hash__:
        return ()
    return tuple(field.name for field in dataclasses.fields(kind))
