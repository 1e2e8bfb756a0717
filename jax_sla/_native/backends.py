"""Which back end serves each platform."""

from jax_sla._native.gpu import OBSTACLES

# A GPU's own back end has the name of its platform.
NATIVE, PORTABLE = "native", "portable"
# Read when a program is lowered. Other platforms get the portable back end.
BACKENDS = {
    "cpu": NATIVE,
    **{platform: PORTABLE if obstacle else platform for platform, obstacle in OBSTACLES.items()},
}
