"""Spreading scenes over devices. One device runs the same program as many."""

from collections.abc import Callable, Sequence

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from common.errors import require

AXIS = "data"
SPLIT, WHOLE = PartitionSpec(AXIS), PartitionSpec()


def data_mesh(batch_size: int, field: str = "The batch size", devices: Sequence[jax.Device] | None = None) -> Mesh:
    """All accelerators, which must divide the batch; or as many CPU devices as do divide it."""
    devices = devices or jax.devices()
    if devices[0].platform == "cpu":
        devices = devices[: max(n for n in range(1, len(devices) + 1) if batch_size % n == 0)]
    require(batch_size % len(devices) == 0, field, batch_size, f"a multiple of the {len(devices)} devices")
    return Mesh(np.array(devices), (AXIS,))


def over_scenes(function: Callable, mesh: Mesh) -> Callable:
    """Compiles `function(shared, scene)` for a batch of scenes."""
    batched = jax.vmap(function, in_axes=(None, 0))
    return jax.jit(jax.shard_map(batched, mesh=mesh, in_specs=(WHOLE, SPLIT), out_specs=SPLIT, check_vma=False))
