"""Loads the compiled extension and registers its handlers, without starting a back end."""

import re
from pathlib import Path

import jax

try:
    import jax_sla._cpu as cpu
except ModuleNotFoundError as missing:
    raise ImportError(
        f"jax_sla's compiled extension is not in {Path(__file__).parents[1]}. Build it with "
        "`pip install .`, and run Python from outside the checkout, or use `pip install -e .`"
    ) from missing

TooLargeError = cpu.TooLargeError
TooLargeError.__module__ = "jax_sla"
TooLargeError.__doc__ = "Work that was refused, before allocation, because it cannot fit."


def instruction_set() -> str:
    """The widest vector instructions in use: `"avx512"`, `"avx2"`, `"sse2"` or `"neon"`.

    The environment variable `JAX_SLA_ISA`, read at import, lowers the choice.
    """
    return cpu.instruction_sets()[-1]


def runtime_ffi_version() -> tuple[int, ...]:
    """The FFI version of the installed jaxlib, from the headers that it ships."""
    header = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text(encoding="utf-8")
    return tuple(map(int, re.findall(r"#define XLA_FFI_API_M(?:AJ|IN)OR (\d+)", header)))


def check_ffi_version(built: tuple[int, ...], runtime: tuple[int, ...]) -> None:
    """Refuses a handler that is newer than jaxlib: registering one breaks all of JAX."""
    if built[0] != runtime[0] or built > runtime:
        raise ImportError(
            f"jax_sla was built for XLA FFI version {built}, but jaxlib has {runtime}. "
            "Upgrade jax, or rebuild jax_sla against this jaxlib with `--no-build-isolation`."
        )


def _register() -> None:
    check_ffi_version(cpu.ffi_version, runtime_ffi_version())
    # A bad environment variable fails here, not inside a compiled program.
    cpu.instruction_sets()
    cpu.forced_dense_kernels()
    for name, handler in cpu.handlers().items():
        jax.ffi.register_ffi_target(name, handler, platform="cpu")


_register()
