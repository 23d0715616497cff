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


def inference_batch(scenes: int) -> int:
    """A batch size for going through this many scenes without gradients. A CPU is fastest while it works in cache."""
    devices = jax.device_count()
    return devices * min(8 if jax.default_backend() == "cpu" else 128, -(-scenes // devices))


def over_scenes(function: Callable, mesh: Mesh, *, shared: bool = True) -> Callable:
    """Compiles a function of two arguments for a batch. The first is the same for every scene if `shared`."""
    batched, specs = jax.vmap(function, in_axes=(None if shared else 0, 0)), (WHOLE if shared else SPLIT, SPLIT)
    return jax.jit(jax.shard_map(batched, mesh=mesh, in_specs=specs, out_specs=SPLIT, check_vma=False))
