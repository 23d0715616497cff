"""Two optional held-out measures: the best of k sampled drives, and how noise moves the world model's forecasts."""

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from common import geometry
from common.arrays import Array, Float, Key
from common.method import Params
from common.scene import Scene
from planr1_jax.inputs import keyframes
from planr1_jax.planner import PlanR1
from planr1_jax.reward import reward
from planr1_jax.settings import HISTORY, RewardSettings
from planr1_jax.stages import drive_of


def _key_of(scene: Scene) -> Key[Array, ""]:
    """The same for every model, but not for every scene, whose luck would then never average out."""
    mark = jnp.maximum(scene.ego.pose[:, 0].max(), scene.objects.pose[..., 0].max(initial=0.0))
    return jax.random.key(jax.lax.bitcast_convert_type(mark, jnp.uint32))


def expected_best(values: Float[Array, "sample"], k: int) -> Float[Array, ""]:
    """The mean of the largest value, over all ways to choose k of them."""
    ways = scipy.special.comb(np.arange(len(values)), k - 1)
    return (jnp.sort(values) * np.float32(ways / ways.sum())).sum()


def pass_at_k(planner: PlanR1, params: Params, scene: Scene, samples: int, top_k: int) -> dict[str, Array]:
    """For k = 1, 2, 4 and so on: the chance that one of k sampled drives is safe, and the best reward among them."""
    start = planner.start(params["vocabulary"], scene.observe(), planner.inputs.agents)

    def drive(key: Array) -> dict[str, Array]:
        nodes = planner.imagine(params, start, key=key, top_k=top_k).nodes
        earned = reward(scene, start.agents, drive_of(start, nodes), RewardSettings())
        return {"pass": 1.0 - earned.unsafe, "best_reward": (earned.total * earned.alive).mean()}

    drives, counts = jax.vmap(drive)(jax.random.split(_key_of(scene), samples)), 2 ** np.arange(samples.bit_length())
    return {f"{name}/k={k}": expected_best(values, k) for name, values in drives.items() for k in counts.tolist()}


def world_errors(planner: PlanR1, params: Params, scene: Scene, noises: tuple[float, ...]) -> dict[str, Array]:
    """Metres by which the world model misses the other agents' logged places after 8 s, with Gaussian noise of each
    deviation on the ego's past positions. A scene in which no agent's log lasts that long counts as 0."""
    observation, world = scene.observe(), {"policy": params.get("world", params["policy"])}
    state = jnp.asarray(observation.ego.state)
    noise = jax.random.normal(_key_of(scene), (len(state) - 1, 2))

    def error(deviation: Array) -> tuple[Array, Array]:
        ego = observation.ego._replace(state=state.at[:-1, :2].add(deviation * noise))
        start = planner.start(params["vocabulary"], observation._replace(ego=ego), planner.inputs.agents)
        logged, seen = keyframes(scene, start.agents)
        miss = geometry.norm(planner.imagine(world, start).nodes.pose[1:, -1, :2] - logged[1:, -1, :2])
        counted = seen[1:, HISTORY:].all(axis=1)
        return miss.sum(where=counted) / jnp.maximum(counted.sum(), 1), counted.any()

    errors, measured = jax.vmap(error)(jnp.array([0.0, *noises]))
    scores = {"has_neighbours": measured[0], "world_error/noise=0": errors[0]}
    for deviation, each in zip(noises, errors[1:], strict=True):
        scores |= {f"world_error/noise={deviation:g}": each, f"world_error_rise/noise={deviation:g}": each - errors[0]}
    return scores
