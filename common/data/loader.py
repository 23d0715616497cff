"""Batches of scenes, cut from a store on background threads by grain."""

import functools
from collections.abc import Iterator, Sequence

import grain
import jax
import numpy as np

from common.arrays import Float, Int
from common.data import tags
from common.data.crop import MapCropper
from common.data.sizing import fit_view
from common.data.store import Store
from common.data.window import cut_scene
from common.errors import InputError
from common.scene import DT, Scene, View

_LOGS_IN_MEMORY = 256
_READ = grain.ReadOptions(num_threads=1, prefetch_buffer_size=8)


class Windows:
    """The windows of one split that are long enough for a view. Indexing cuts a scene.

    Windows that their log cuts short are used only where they are the majority. `rows` holds up to `sample` distinct
    windows, balanced by situation and the same in every run. The view's capacities are fitted to them.
    """

    def __init__(self, store: Store, split: str, view: View, sample: int = 1000) -> None:
        index = store.index(split)
        usable = (index.past >= view.history) & (index.future >= view.min_future)
        if not usable.any():
            raise InputError(
                f"The {split} split has {len(usable)} windows, but needs one with {view.history * DT:g} s of history "
                f"and {view.min_future * DT:g} s of future. Add logs, or use another split."
            )
        whole = usable & (index.future >= view.future)
        usable = whole if 2 * whole.sum() >= usable.sum() else usable
        self.store, self.index = store, jax.tree.map(lambda column: column[usable], index)
        self._log = functools.lru_cache(_LOGS_IN_MEMORY)(store.log)
        self._map = functools.lru_cache(_LOGS_IN_MEMORY)(lambda number: MapCropper(store.map(number)))
        weights = tags.balance(self.index.tags).astype(np.float64)
        self.shares = weights / weights.sum()
        self.rows = self.sample(sample)
        self.view = fit_view(view, self.rows.tolist(), self._cut)

    def __len__(self) -> int:
        return len(self.index.log)

    def __getitem__(self, row: int | np.integer) -> Scene:
        return self._cut(row, self.view)

    def _cut(self, row: int | np.integer, view: View) -> Scene:
        index = self.index
        log, cropper = self._log(int(index.log[row])), self._map(int(index.map[row]))
        return cut_scene(log, cropper, int(index.ego[row]), int(index.frame[row]), view)

    def label(self, row: int | np.integer) -> dict[str, int | str]:
        index = self.index
        return {
            "log": self.store.log_name(index.log[row]),
            "ego": int(index.ego[row]),
            "frame": int(index.frame[row]),
            "tags": " ".join(str(tag.name).lower() for tag in tags.Tag(int(index.tags[row]))),
        }

    def sample(self, count: int) -> Int[np.ndarray, "row"]:
        return np.sort(np.random.default_rng(0).choice(len(self), min(count, len(self)), replace=False, p=self.shares))

    def scenes(self, seed: int, shares: Float[np.ndarray, "row"] | None = None) -> grain.MapDataset:
        """An endless shuffled stream in which each window has its share; by default, situations are balanced."""
        bounds = (self.shares if shares is None else shares).cumsum()
        rows = np.searchsorted(bounds, (np.arange(len(self)) + 0.5) / len(self))
        return grain.MapDataset.source(rows).shuffle(seed=seed).repeat().map(self.__getitem__)

    def batches(self, size: int, seed: int, shares: Float[np.ndarray, "row"] | None = None) -> grain.DatasetIterator:
        """The same in batches. Its position can be checkpointed."""
        return iter(self.scenes(seed, shares).batch(size, batch_fn=stack).to_iter_dataset(_READ))

    def in_order(self, rows: Int[np.ndarray, "row"], size: int) -> Iterator[Scene]:
        """These rows in full batches; the last row is repeated to fill the last."""
        padded = np.pad(rows, (0, -len(rows) % size), mode="edge")
        dataset = grain.MapDataset.source(padded).map(self.__getitem__).batch(size, batch_fn=stack)
        return iter(dataset.to_iter_dataset(_READ))


def stack[Case](cases: Sequence[Case]) -> Case:
    return jax.tree.map(lambda *leaves: np.array(leaves), *cases)
