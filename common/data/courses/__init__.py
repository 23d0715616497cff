"""The routes of the `route` protocol, drawn from a seed on the maps of a split."""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from common.arrays import Int
from common.data.courses import cut, draft
from common.data.courses.draft import Draft
from common.data.courses.sites import ABILITIES, Hazard, Sites
from common.data.courses.streets import Streets
from common.data.crop import MapCropper
from common.data.index import Index
from common.data.loader import stack
from common.data.sizing import fit_view
from common.data.store import Store
from common.errors import InputError
from common.scene import Scene, View
from common.sim.course import STEPS, Course

__all__ = ["ABILITIES", "Courses"]

_TRIES = 40  # sites of one map, before a hazard is taken not to fit it


class _Network(NamedTuple):
    streets: Streets
    cropper: MapCropper


class _Drawn(NamedTuple):
    network: int
    ability: str
    hazard: str
    draft: Draft


class Courses:
    """Like `loader.Windows`, but its batches hold courses. The first routes are the same whatever their number.

    Routes take the abilities in turn, and an ability its hazards. A hazard that fits none of the maps is left out.
    """

    def __init__(self, store: Store, split: str, view: View, count: int, seed: int = 0) -> None:
        index = store.index(split)
        first = np.unique(index.map, return_index=True)[1]
        self.store, self._networks = store, jax.tree.map(lambda column: column[first], index)
        self._network, self._sites = functools.cache(self._read), functools.cache(self._find)
        self._drawn = list(itertools.islice(self._draw(seed), count))
        if not self._drawn:
            raise InputError(
                f"The {split} split has {len(first)} maps, but needs one with room for a route of 100 m and a hazard. "
                "Use larger maps, or another protocol."
            )
        chosen = jax.tree.map(lambda column: column[[each.network for each in self._drawn]], self._networks)
        self.index: Index = chosen._replace(future=np.full_like(chosen.future, STEPS), group=chosen.map)
        self.rows, self.abilities = np.arange(len(self._drawn)), np.array([each.ability for each in self._drawn])
        self.view = fit_view(view, self.rows.tolist(), self._cut)

    def __getitem__(self, row: int | np.integer) -> Scene:
        return self._cut(row, self.view)

    def course(self, row: int | np.integer) -> Course:
        drawn = self._drawn[row]
        return cut.course_of(drawn.draft, self._network(drawn.network).streets, self[row])

    def label(self, row: int | np.integer) -> dict[str, int | str]:
        drawn = self._drawn[row]
        return {
            "log": self.store.log_name(self.index.log[row]),
            "number": int(row),
            "tags": f"{drawn.ability} {drawn.hazard}",
        }

    def in_order(self, rows: Int[np.ndarray, "row"], size: int) -> Iterator[Course]:
        """These rows in full batches; the last row is repeated to fill the last."""
        for batch in np.pad(rows, (0, -len(rows) % size), mode="edge").reshape(-1, size):
            yield stack([self.course(row) for row in batch])

    def _cut(self, row: int | np.integer, view: View) -> Scene:
        drawn = self._drawn[row]
        return cut.scene_of(drawn.draft, *self._network(drawn.network), view)

    def _read(self, network: int) -> _Network:
        road = self.store.map(self._networks.map[network])
        return _Network(Streets(road, self.store.log(self._networks.log[network])), MapCropper(road))

    def _find(self, network: int, hazard: Hazard) -> Sites:
        return hazard.sites(self._network(network).streets)

    def _draw(self, seed: int) -> Iterator[_Drawn]:
        turns = {ability: list(hazards) for ability, hazards in ABILITIES.items()}
        number = 0
        while any(turns.values()):
            for ability, waiting in turns.items():
                while waiting:
                    hazard = waiting.pop(0)
                    if found := self._place(np.random.default_rng([seed, number]), hazard):
                        yield _Drawn(found[0], ability, hazard.name, found[1])
                        waiting.append(hazard)
                        number += 1
                        break

    def _place(self, rng: np.random.Generator, hazard: Hazard) -> tuple[int, Draft] | None:
        for network in rng.permutation(len(self._networks.map)).tolist():
            sites = self._sites(network, hazard)
            for lane, other in rng.choice(sites, _TRIES).tolist() if len(sites) else ():
                if drawn := draft.draw(rng, self._network(network).streets, hazard, lane, other):
                    return network, drawn
        return None
