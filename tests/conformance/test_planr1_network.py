"""Our network against the outputs of the authors' code, on its stored nodes and in its own frame."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from planr1_jax import published
from planr1_jax.elements import Elements, Lines, lane_graph
from planr1_jax.inputs import Agents
from planr1_jax.planner import PlanR1
from planr1_jax.rollout import Start
from planr1_jax.settings import InputSettings, ModelSettings
from planr1_jax.stages import Pretraining
from planr1_jax.tokens import Nodes, tokenise

PLANNER = PlanR1(ModelSettings(width=32, heads=4, blocks=2, ffn_width=128, edge_width=32, dropout=0.0), InputSettings())


@pytest.fixture(scope="module")
def params(outside_data):
    folder = outside_data / "golden/planr1"
    arrays = published.from_arrays(np.load(folder / "weights.npz"), np.load(folder / "vocabulary.npz"), PLANNER)
    return jax.tree.map(jnp.asarray, arrays)


@pytest.fixture(params=["scene1", "scene2"])
def case(request, outside_data):
    return dict(np.load(outside_data / f"golden/planr1/{request.param}.npz"))


def poses(case, name):
    return np.concatenate([case[f"{name}_position"], case[f"{name}_heading"][..., None]], axis=-1)


def inputs(case, params):
    count = len(case["element_type"])
    start, heading, owner = case["segment_position"], case["segment_heading"], case["segment_element"]
    end = start + case["segment_length"][:, None] * np.stack([np.cos(heading), np.sin(heading)], axis=-1)
    segments = np.zeros((count, 10, 2, 2), np.float32)
    segments[owner, np.arange(len(owner)) - np.searchsorted(owner, owner)] = np.stack([start, end], axis=1)
    related = np.zeros((4, count, count), bool)
    for relation, name in enumerate(["left", "right", "incoming", "outgoing"]):
        source, target = case[f"link_{name}"].T
        related[relation, target, source] = True
    elements = Elements(
        pose=poses(case, "element"),
        kind=case["element_type"].astype(int),
        speed_limit=case["element_speed_limit"] * case["element_speed_limit_valid_mask"],
        light=case["element_traffic_light"].astype(int),
        on_route=case["element_on_route_mask"],
        lines=(Lines(segments, np.bincount(owner)),),
        links=lane_graph(jnp.asarray(related), 4, 1500, count),
    )
    kind = case["agent_type"].astype(int)
    agents = Agents(kind, case["agent_box"], np.arange(len(kind) - 1), np.ones(len(kind), bool))
    nodes = Nodes(case["token"], poses(case, "node"), case["node_valid"])
    return jax.tree.map(jnp.asarray, (Start(params["vocabulary"], agents, elements, nodes.during(slice(4))), nodes))


@jax.jit
def teacher_forced(weights, start, nodes):
    network = PLANNER.network(weights)
    context = network.encode(start.vocabulary, start.agents, start.elements)
    x, _ = network.decode(context, nodes, network.empty_cache(context))
    return network.map_encoder(start.elements, network.dtype), network.logits(context, x, nodes)


def test_valid_tokens_are_equal(case, params):
    pose, seen = poses(case, "agent")[:, ::5], case["agent_visible_mask"][:, ::5]
    new = ~seen[:, 3]
    pose[new, 3, :2] = pose[new, 4, :2] - 0.5 * case["agent_velocity"][new, 20]
    pose[new, 3, 2], seen[new, 3] = pose[new, 4, 2], True
    nodes = jax.jit(tokenise)(params["vocabulary"], case["agent_type"].astype(int), pose, seen)
    valid = case["token_valid"]
    np.testing.assert_array_equal(nodes.valid, valid)
    np.testing.assert_array_equal(nodes.token[valid], case["token"][valid])
    np.testing.assert_allclose(nodes.pose[..., :2][valid], case["node_position"][valid], atol=1e-4)


def test_logits(case, params):
    embedding, logits = teacher_forced(params["world"], *inputs(case, params))
    valid = case["node_valid"]
    np.testing.assert_allclose(embedding, case["element_embedding"], atol=1e-4, rtol=0)
    np.testing.assert_allclose(logits[valid][:, :64], case["logits_first64"][valid], atol=1e-4, rtol=0)
    np.testing.assert_allclose(jax.nn.logsumexp(logits, -1)[valid], case["logits_logsumexp"][valid], atol=1e-4, rtol=0)


def test_pretraining_loss(case, params):
    loss = jax.jit(Pretraining(PLANNER, label_smoothing=0.1).loss)
    total, count = loss({"policy": params["world"]}, inputs(case, params), jax.random.key(0))["cross_entropy"]
    assert total / count == pytest.approx(case["loss"], abs=1e-4)


def test_greedy_plan_is_identical(case, params):
    nodes = jax.jit(PLANNER.imagine)(params, inputs(case, params)[0]).nodes
    np.testing.assert_array_equal(nodes.token, case["plan_token"])
    np.testing.assert_allclose(nodes.pose[..., :2], case["plan_position"], atol=1e-3)
