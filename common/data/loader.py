"""Batches of scenes, cut from a store in the background by grain: on a thread, or by worker processes."""

import functools
import pathlib
import signal
import sys
from collections.abc import Iterator, Sequence

import grain
import jax
import loky
import numpy as np

from common.arrays import Float, Int
from common.data import images, staging, tags
from common.data.crop import MapCropper
from common.data.sizing import fit_view
from common.data.store import Store
from common.data.window import cut_scene
from common.errors import InputError
from common.scene import DT, Scene, View

_LOGS_IN_MEMORY = 256
_MOST_WORKERS = 16
_IDLE_SECONDS = 120  # after which a worker leaves, as it must if its parent was killed


class _Cutter:
    """Cuts the scene at a place: a log, its map, an ego and a frame."""

    def __init__(self, store: Store) -> None:
        self._root = store.root
        self._log = functools.lru_cache(_LOGS_IN_MEMORY)(store.log)
        self._map = functools.lru_cache(_LOGS_IN_MEMORY)(lambda number: MapCropper(store.map(number)))

    def __call__(self, place: Sequence[int], view: View, *, with_images: bool = True) -> Scene:
        log, road_map, ego, frame = place
        scene = cut_scene(self._log(log), self._map(road_map), ego, frame, view)
        if with_images and view.sight and self._root:
            return scene._replace(cameras=images.load(self._log(log).film, self._root, frame, view.sight))
        return scene


def _outlast_notice() -> None:
    """A scheduler sends SIGTERM to every process, and the trainer may need another batch before it can save."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)


@functools.lru_cache(2)
def _cutter_in_worker(directory: pathlib.Path, root: pathlib.Path | None) -> _Cutter:
    return _Cutter(Store(directory, root))


def _cut_in_worker(directory: pathlib.Path, root: pathlib.Path | None, view: View, places: np.ndarray) -> Scene:
    return stack([_cutter_in_worker(directory, root)(place, view) for place in places.tolist()])


class Windows:
    """The windows of one split that are long enough for a view. Indexing cuts a scene.

    Windows that their log cuts short are used only where they are the majority. `rows` holds up to `sample` distinct
    windows, balanced by situation and the same in every run. The view's capacities are fitted to them.

    Batches are the same whatever the number of `workers`. By default the cores that an accelerator leaves idle cut
    them, and on a CPU one thread does.
    """

    def __init__(self, store: Store, split: str, view: View, sample: int = 1000, workers: int | None = None) -> None:
        index = store.index(split)
        usable = (index.past >= view.history) & (index.future >= view.min_future)
        filmed = view.sight if store.root else None
        if filmed:
            usable &= index.filmed >= (filmed.frames - 1) * filmed.frame_stride
        if not usable.any():
            raise InputError(
                f"The {split} split has {len(usable)} windows, but needs one with {view.history * DT:g} s of history "
                f"and {view.min_future * DT:g} s of future{', and with its images' if filmed else ''}. "
                "Add logs, or use another split."
            )
        whole = usable & (index.future >= view.future)
        usable = whole if 2 * whole.sum() >= usable.sum() else usable
        self.store, self.index = store, jax.tree.map(lambda column: column[usable], index)
        self._cutter, self._workers = _Cutter(store), workers
        self._read = grain.ReadOptions(num_threads=1, prefetch_buffer_size=2 if filmed else 8)
        weights = tags.balance(self.index.tags).astype(np.float64)
        self.shares = weights / weights.sum()
        self.rows = self.sample(sample)
        self.view = fit_view(view, self.rows.tolist(), self._cut_without_images)

    def __len__(self) -> int:
        return len(self.index.log)

    def __getitem__(self, row: int | np.integer) -> Scene:
        return self._cutter(self._places(row).tolist(), self.view)

    def _places(self, rows: int | np.integer | Int[np.ndarray, "row"]) -> Int[np.ndarray, "... 4"]:
        index = self.index
        return np.stack([column[rows] for column in (index.log, index.map, index.ego, index.frame)], axis=-1)

    def _cut_without_images(self, row: int, view: View) -> Scene:
        return self._cutter(self._places(row).tolist(), view, with_images=False)

    def _cut(self, batches: grain.MapDataset) -> grain.DatasetIterator:
        spare = 0 if jax.default_backend() == "cpu" else min(loky.cpu_count() - 2, _MOST_WORKERS)
        workers = spare if self._workers is None else self._workers

        def cut(batch: Int[np.ndarray, "row"]) -> Scene:
            if workers < 1:
                return stack([self[row] for row in batch])
            pool = loky.get_reusable_executor(
                workers, timeout=_IDLE_SECONDS, initializer=_outlast_notice, env=staging.WORKER
            )
            work = functools.partial(_cut_in_worker, self.store.directory, self.store.root, self.view)
            parts = pool.map(work, np.array_split(self._places(batch), min(workers, len(batch))))
            return jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)

        return iter(batches.map(cut).to_iter_dataset(self._read))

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
        return self._stream(seed, shares).map(self.__getitem__)

    def _stream(self, seed: int, shares: Float[np.ndarray, "row"] | None) -> grain.MapDataset:
        bounds = (self.shares if shares is None else shares).cumsum()
        rows = np.searchsorted(bounds, (np.arange(len(self)) + 0.5) / len(self))
        return grain.MapDataset.source(rows).shuffle(seed=seed).repeat()

    def batches(
        self,
        size: int,
        seed: int,
        shares: Float[np.ndarray, "row"] | None = None,
        first: int = 0,
        places: Int[np.ndarray, "place"] | None = None,
    ) -> grain.DatasetIterator:
        """The same in batches, from number `first` on. With `places`, only that part of each is read."""
        stream, own = self._stream(seed, shares), np.arange(size) if places is None else places
        numbers = grain.MapDataset.range(first, sys.maxsize // size)
        return self._cut(
            numbers.map(lambda number: np.array([stream[number * size + place] for place in own.tolist()]))
        )

    def in_order(self, rows: Int[np.ndarray, "row"], size: int) -> Iterator[Scene]:
        """These rows in full batches; the last row is repeated to fill the last."""
        return self._cut(grain.MapDataset.source(np.pad(rows, (0, -len(rows) % size), mode="edge").reshape(-1, size)))


def stack[Case](cases: Sequence[Case]) -> Case:
    return jax.tree.map(lambda *leaves: np.array(leaves), *cases)
