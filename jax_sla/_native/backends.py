"""Which back end serves each platform."""

import jax

from jax_sla._native.gpu import OBSTACLES

# A GPU's own back end has the name of its platform.
NATIVE, PORTABLE = "native", "portable"
GPUS = tuple(OBSTACLES)
# Read when a program is lowered. Other platforms get the portable back end.
BACKENDS = {
    "cpu": NATIVE,
    **{platform: PORTABLE if obstacle else platform for platform, obstacle in OBSTACLES.items()},
}


def default_platform() -> str:
    """That of JAX's default device. JAX itself calls both vendors' platforms "gpu"."""
    device = jax.config.jax_default_device or jax.default_backend()
    platform = getattr(device, "platform", device)
    loaded_gpu = min(GPUS, key=lambda each: OBSTACLES[each] is not None)
    return loaded_gpu if platform == "gpu" else platform
