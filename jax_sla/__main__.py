"""`python -m jax_sla` prints which back ends are loaded, and why the others are not."""

import jax

import jax_sla
from jax_sla._attention import devices
from jax_sla._native import sparse_libraries
from jax_sla._native.gpu import OBSTACLES

_LIBRARIES = {"cuda": "cuDSS", "rocm": "rocSOLVER's csrrf"}


def main() -> None:
    print(f"jax_sla {jax_sla.__version__} on JAX {jax.__version__}")
    print(f"cpu: loaded, with {jax_sla.instruction_set()}")
    for platform, obstacle in OBSTACLES.items():
        print(f"{platform}: not loaded. {obstacle}" if obstacle else f"{platform}: loaded")
        if not obstacle:
            name, reason = _LIBRARIES[platform], sparse_libraries.obstacle(platform)
            print(f"{name}: not loaded, as {reason}" if reason else f"{name}: loaded")
    for kernels, missing in devices.kernel_obstacles().items():
        print(f"attention on {kernels}: " + (f"not used, as {missing}" if missing else "available"))
    try:
        device = jax.devices()[0]
    except RuntimeError as problem:
        print(f"JAX has no device: {problem}")
    else:
        print(f"JAX's default device: {device} ({device.device_kind})")


if __name__ == "__main__":
    main()
