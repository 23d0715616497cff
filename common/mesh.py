"""Spreading scenes over devices. One device runs the same program as many."""

import dataclasses
import math
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from common.arrays import Int
from common.errors import require

FSDP = ("fsdp_x", "fsdp_y")  # two factors, so that a matrix can be cut into more pieces than it has rows
AXES = ("slice", "data", *FSDP)  # a batch is split over all of them
SPLIT, WHOLE = PartitionSpec(AXES), PartitionSpec()


@dataclasses.dataclass(frozen=True)
class Layout:
    """The `mesh` section of a config. What `fsdp` leaves of a slice is the data axis."""

    fsdp: int = 1  # devices that share one copy of the weights and the optimiser's state; 0 is a whole slice
    slices: int = 1  # groups of devices with a slower network between them, which only gradients cross

    def shape(self, devices: int) -> tuple[int, int, int, int]:
        """The sizes of `AXES`."""
        require(devices % self.slices == 0, "mesh.slices", self.slices, f"a divisor of the {devices} devices")
        within = devices // self.slices
        fsdp = self.fsdp or within
        require(within % fsdp == 0, "mesh.fsdp", self.fsdp, f"0, or a divisor of the {within} devices in a slice")
        minor = max(n for n in range(1, math.isqrt(fsdp) + 1) if fsdp % n == 0)
        return self.slices, within // fsdp, fsdp // minor, minor

    def mesh(self, devices: Sequence[jax.Device]) -> Mesh:
        shape = slices, data, major, minor = self.shape(len(devices))
        if devices[0].platform != "tpu":
            return Mesh(np.reshape(np.array(devices), shape), AXES)
        found = len({getattr(device, "slice_index", 0) for device in devices})
        require(slices == found, "mesh.slices", slices, f"{found}, the number of TPU slices")
        arrange: Callable = mesh_utils.create_hybrid_device_mesh if slices > 1 else mesh_utils.create_device_mesh
        shapes = [(1, data, major * minor), (slices, 1, 1)][:slices]
        return Mesh(arrange(*shapes, devices, allow_split_physical_axes=True).reshape(shape), AXES)


def usable_devices(batch_size: int, multiple_of: int = 1) -> list[jax.Device]:
    """All of them, except that a lone CPU host uses as many of its cores as divide the batch."""
    devices = jax.devices()
    if devices[0].platform != "cpu" or jax.process_count() > 1:
        return devices
    dividing = (n for n in range(multiple_of, len(devices) + 1, multiple_of) if batch_size % n == 0)
    return devices[: max(dividing, default=None)]


def data_mesh(batch_size: int, field: str = "The batch size", devices: Sequence[jax.Device] | None = None) -> Mesh:
    """Every device holds all the weights."""
    devices = devices or usable_devices(batch_size)
    require(batch_size % len(devices) == 0, field, batch_size, f"a multiple of the {len(devices)} devices")
    return Mesh(np.reshape(np.array(devices), Layout().shape(len(devices))), AXES)


def own_places(mesh: Mesh, batch_size: int) -> Int[np.ndarray, "place"]:
    """The places in a batch that this host's devices hold."""
    held = NamedSharding(mesh, SPLIT).addressable_devices_indices_map((batch_size,)).values()
    return np.sort(np.concatenate([np.arange(batch_size)[index] for index in held]))


def from_hosts[Batch](own: Batch, mesh: Mesh) -> Batch:
    """A whole batch, from what each host has read for its own places."""
    if jax.process_count() == 1:
        return own
    return jax.make_array_from_process_local_data(NamedSharding(mesh, SPLIT), own)


def inference_mesh(scenes: int) -> tuple[Mesh, int]:
    """This host's devices, and a batch size for going through this many scenes without gradients. A CPU is fastest
    while it works in cache."""
    devices = jax.local_devices()
    batch = len(devices) * min(8 if jax.default_backend() == "cpu" else 128, -(-scenes // len(devices)))
    return data_mesh(batch, devices=devices), batch


def over_scenes(function: Callable, mesh: Mesh, *, shared: bool = True) -> Callable:
    """Compiles a function of two arguments for a batch. The first is the same for every scene if `shared`."""
    batched, specs = jax.vmap(function, in_axes=(None if shared else 0, 0)), (WHOLE if shared else SPLIT, SPLIT)
    return jax.jit(jax.shard_map(batched, mesh=mesh, in_specs=specs, out_specs=SPLIT, check_vma=False))
