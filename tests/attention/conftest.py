import jax
import pytest

from jax_sla._attention import blockwise, kernel_configs, native
from jax_sla._attention.mosaic import configs


@pytest.fixture(scope="module", params=[(16, 16)], ids=str)
def small_blocks(request):
    """Short sequences then cross many blocks."""
    with pytest.MonkeyPatch.context() as patch:
        config = kernel_configs.Config(*request.param, warps=4, stages=1)
        patch.setattr(kernel_configs, "choose_config", lambda *_: config)
        loops = (
            blockwise.Loop(config.tile, config.block // 16, config.block == 16),
            blockwise.Loop(4, 3, False),
        )
        patch.setattr(blockwise, "choose_loops", lambda *_: loops)
        patch.setattr(native, "choose_sizes", lambda _: native.Sizes(*request.param))
        small = configs.Config(2 * config.tile, config.block, stages=2)
        patch.setattr(configs, "choose_config", lambda *_: small)
        jax.clear_caches()
        yield
    jax.clear_caches()
