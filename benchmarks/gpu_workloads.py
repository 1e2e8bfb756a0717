"""The sparse workloads for a GPU. The host draws one tile of systems, and the device repeats it."""

import dataclasses

from benchmarks.workloads import DIRECT, KRYLOV, Workload

_TILE = 1024


@dataclasses.dataclass(frozen=True)
class GpuWorkload:
    tile: Workload
    copies: int

    @property
    def batch(self) -> int:
        return self.tile.batch * self.copies


GPU = {
    **{
        f"{kind}-{name}-{batch}": GpuWorkload(
            dataclasses.replace(suite[name], batch=_TILE), batch // _TILE
        )
        for kind, suite in {"direct": DIRECT, "krylov": KRYLOV}.items()
        for name in ("small", "medium", "flow")
        for batch in (1024, 8192, 65536)
    },
    "direct-large-32": GpuWorkload(DIRECT["large"], 1),
    "krylov-large-32": GpuWorkload(KRYLOV["large"], 1),
}
