import itertools

import jax
import numpy as np
import pytest

from common.scene import Kind
from maple_jax import agents, labels, matching
from maple_jax.percept import Line, Percept, Signal, Type
from maple_jax.settings import RolloutSettings
from tests.builders import mover
from tests.maple_setup import scene

CONE = {"kind": Kind.CONE, "size": (0.4, 0.4, 0.7)}


@jax.jit
def true_percept(scene):
    observation = scene.observe()
    true = labels.true_objects(observation, 6)[0], labels.true_lines(observation, 12)
    return Percept(*true, None, observation.ego.state[-1], observation.ego.body.size, observation.route.command)


def test_matching_finds_the_assignment_of_least_loss():
    rng = np.random.default_rng(0)
    logits, error = rng.normal(size=(5, 2)).astype(np.float32), rng.random((4, 5), np.float32)
    kind, valid = np.int32([0, 1, 1, 0]), np.array([True, False, True, True])
    chance = 1 / (1 + np.exp(-logits))
    absent, present = -0.75 * chance**2 * np.log(1 - chance), -0.25 * (1 - chance) ** 2 * np.log(chance)
    losses = {
        queries: absent.sum() + ((present - absent)[queries, kind[valid]] + error[valid, queries]).sum()
        for queries in itertools.permutations(range(5), 3)
    }
    match = jax.jit(matching.match)
    pairs, loss = match(logits, kind, valid, error)
    assert tuple(pairs[valid].argmax(axis=1)) == min(losses, key=losses.get) and pairs.sum() == 3
    assert loss == pytest.approx(min(losses.values()), rel=1e-5)
    assert np.isnan(match(logits * np.nan, kind, valid, error)[1])


@pytest.mark.parametrize(("red", "signal"), [(range(0), Signal.GREEN), (range(1), Signal.RED)])
def test_a_light_labels_the_end_of_its_lane(red, signal):
    lines = true_percept(scene(red=red)).lines
    lights = lines.valid & (lines.kind == Line.LIGHT)
    np.testing.assert_allclose(sorted(lines.points[lights, 5].tolist()), [[50, 0], [50, 3.5]], atol=1e-4)
    assert (lines.signal[lights] == signal).all() and lines.governs[lights].all()
    pose = np.float32([[30, 0.5, 0], [10, 0.5, 0], [30, 0.5, 1.0], [30, -3.5, 0]])
    segment = agents.segment_of(pose, lines)
    assert lines.signal[segment[:2]].tolist() == [signal, Signal.NONE] and segment[2:].tolist() == [12, 12]
    np.testing.assert_allclose(lines.points[segment[0]], np.linspace([25, 0], [50, 0], 11), atol=1e-4)


def test_the_nearest_movers_are_reactive_and_props_never_are():
    others = mover(6.0, **CONE), mover(30.0, speed=4.0), mover(-9.0, size=(8.0, 2.4, 3.0)), mover(40.0), mover(60.0)
    cast = agents.cast_of(true_percept(scene(*others)), RolloutSettings(reactive=2, background=3))
    assert cast.start.pose[:5, 0].tolist() == [0, -9, 30, 6, 40] and cast.valid.tolist() == [True] * 5 + [False]
    assert cast.type[1:4].tolist() == [Type.TRUCK, Type.CAR, Type.PROP] and cast.start.speed[2] == 4


def test_accuracy_counts_each_label_once():
    true = true_percept(scene(mover(10.0), mover(30.0), red=range(1)))
    wanted, accuracy = matching.Labels(true.objects, None, None, None, true.lines), jax.jit(matching.accuracy)
    assert accuracy(true, wanted) == {"detection_f1": 1, "map_f1": 1, "signal_accuracy": 1}
    doubled = true.objects._replace(pose=true.objects.pose.at[1].set(true.objects.pose[0]))
    shifted = true.lines._replace(points=true.lines.points + np.float32([5, 1.7]), signal=0 * true.lines.signal)
    wrong = accuracy(true._replace(objects=doubled, lines=shifted), wanted)
    assert wrong == {"detection_f1": 0.5, "map_f1": 0, "signal_accuracy": 0}
