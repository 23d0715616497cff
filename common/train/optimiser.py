"""A stage's length and optimiser."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from common.arrays import Array
from common.errors import require
from common.method import Stage, Work

_LARGE = 2**20  # entries
_BLOCK = 1024  # the joined vector has a multiple of this many, so that it can be cut evenly


@dataclasses.dataclass(frozen=True)
class Schedule:
    """AdamW, with a linear warm-up and then a cosine decay."""

    steps: int = 1000  # 0 leaves the stage out
    epochs: float = 32.0  # ends the stage sooner on a small data set
    batch_size: int = 8  # scenes, over all devices
    learning_rate: float = 3e-4
    warmup: float = 0.0  # as a share of the steps
    final: float = 0.0  # the last learning rate, as a share of the peak
    weight_decay: float = 1e-4  # on the weights of linear layers
    clip: float = 0.0  # the gradient's largest norm; 0 does not clip
    microbatches: int = 1  # parts of a batch that run in turn, to save memory; the gradient is the same

    def check(self, section: str) -> None:
        for name in ("epochs", "batch_size", "learning_rate", "microbatches"):
            require(getattr(self, name) > 0, f"{section}.{name}", getattr(self, name), "above 0")
        for name in ("steps", "weight_decay", "clip"):
            require(getattr(self, name) >= 0, f"{section}.{name}", getattr(self, name), "0 or more")
        require(0 <= self.warmup < 1, f"{section}.warmup", self.warmup, "at least 0 and under 1")
        require(0 <= self.final <= 1, f"{section}.final", self.final, "from 0 to 1")

    def stage(self, name: str, work: Work, rates: Mapping[str, float] | None = None, **fields: Any) -> Stage:
        """The stage that does `work` on this schedule. Its config section must have the same name."""
        self.check(name)
        fields |= {field: getattr(self, field) for field in ("steps", "epochs", "batch_size", "microbatches")}
        optimiser = functools.partial(self.optimiser, rates=rates)
        return Stage(name, optimiser=optimiser, prepare=work.prepare, loss=work.loss, **fields)

    def optimiser(self, steps: int, rates: Mapping[str, float] | None = None) -> optax.GradientTransformation:
        """`rates` scales the learning rate of some parts of the parameters."""
        peak, warmup = self.learning_rate, int(self.warmup * steps)
        rate = optax.warmup_cosine_decay_schedule(peak / (warmup + 1), peak, warmup, steps, self.final * peak)
        clip = optax.clip_by_global_norm(self.clip) if self.clip else optax.identity()
        direction = _joining(optax.chain(clip, optax.scale_by_adam()))
        decay = optax.add_decayed_weights(self.weight_decay, mask=_kernels)
        by_part = optax.stateless(
            lambda parts, _: {name: optax.tree.scale((rates or {}).get(name, 1.0), parts[name]) for name in parts}
        )
        return optax.chain(direction, decay, by_part, optax.scale_by_learning_rate(rate))


def _joining(inner: optax.GradientTransformation) -> optax.GradientTransformation:
    def update(updates: optax.Updates, state: optax.OptState, _: optax.Params | None = None) -> tuple[Any, Any]:
        parts, restore = join_small(updates)
        parts, state = inner.update(parts, state)
        return restore(parts), state

    return optax.GradientTransformation(lambda params: inner.init(join_small(params)[0]), update)


def is_large(leaf: Any) -> bool:
    return leaf.size > _LARGE


def join_small[Tree](tree: Tree) -> tuple[list[Array], Callable[[list[Array]], Tree]]:
    """The small arrays as one vector, then the large ones; and the way back. Work on that vector compiles to a few
    kernels rather than to several for each array, whereas copying a large array into it would cost more than it saves.
    """
    leaves, structure = jax.tree.flatten(tree)
    large, small = list(map(is_large, leaves)), list(itertools.filterfalse(is_large, leaves))
    vector, unravel = ravel_pytree([*small, jnp.zeros(_BLOCK - sum(leaf.size for leaf in small) % _BLOCK)])

    def restore(parts: list[Array]) -> Tree:
        sources = iter(unravel(parts[0])), iter(parts[1:])
        return jax.tree.unflatten(structure, [next(sources[own]) for own in large])

    return [vector, *itertools.compress(leaves, large)], restore


def _kernels(params: optax.Params) -> optax.Params:
    return jax.tree.map_with_path(lambda path, _: path[-1].key == "kernel", params)
