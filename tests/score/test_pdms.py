import dataclasses

import jax
import numpy as np
import pytest

from common.errors import InputError
from common.scene import Kind
from common.score import pdms
from tests.builders import VIEW, mover, scene_of
from tests.jaxprs import assert_highest_precision

TIMES, ROAD = 0.5 * np.arange(1, 9), np.float32([[-100, 0], [250, 0]])
CRUISE, BRAKE, SWERVE, DITCH = range(4)
CONE = {"kind": Kind.CONE, "size": (0.4, 0.4, 0.7)}


def plan(x, y=0 * TIMES):
    return np.stack([x, y, np.arctan2(np.gradient(y), np.gradient(x))], axis=1)


def aside(metres):
    return plan(10 * TIMES, metres * (1 - np.cos(np.pi * np.minimum(TIMES / 2.5, 1))) / 2)


PROPOSALS = np.float32([plan(10 * TIMES), plan(10 * TIMES - 1.25 * TIMES**2), aside(2.8), aside(-6.0)])


def score(scene, proposals=PROPOSALS, progress=40.0):
    return jax.device_get(pdms.score(scene, proposals, pdms.Reference(ROAD, np.float32(progress), np.True_)))


def test_an_empty_road():
    found = score(scene_of())
    assert found["score"][CRUISE] == pytest.approx(1.0, abs=1e-4)
    assert found["drivable_area_compliance"].tolist() == [1, 1, 1, 0]
    assert found["driving_direction"].tolist() == [1, 1, 1, 0]
    assert found["score"][DITCH] == found["ego_progress"][DITCH] == 0
    assert found["complete"].all() and not found["invalid"].any()


def test_progress_is_against_the_reference_and_never_the_other_proposals():
    found = score(scene_of(), progress=80.0)
    assert found["score"][CRUISE] == pytest.approx((5 * 0.5 + 5 + 2) / 12, abs=1e-4)
    assert score(scene_of(), progress=10.0)["ego_progress"].tolist() == [1, 1, 1, 0]


def test_a_parked_car_ends_the_score_and_a_cone_halves_it():
    assert score(scene_of(mover(40.0)))["no_at_fault_collisions"][:3].tolist() == [0, 1, 1]
    found = score(scene_of(mover(40.0, **CONE), mover(42.0, **CONE)))
    assert found["no_at_fault_collisions"][:3].tolist() == [0.5, 1, 1]
    assert found["score"][CRUISE] == pytest.approx(0.5 * (5 * 0.5 + 2) / 12, abs=1e-4)


def test_being_hit_from_behind_is_excused_unless_the_other_first_stood():
    scene = scene_of(mover(-15.0, speed=16.0))
    assert score(scene)["no_at_fault_collisions"][CRUISE] == 1
    scene.objects.velocity[0, scene.present] = 0.0
    assert score(scene)["no_at_fault_collisions"][CRUISE] == 0


def test_time_to_collision_looks_past_the_last_step():
    found = score(scene_of(mover(52.0)))
    assert (found["no_at_fault_collisions"][CRUISE], found["time_to_collision"][CRUISE]) == (1, 0)


@pytest.mark.parametrize("value", [np.nan, np.inf, 3e38])
def test_an_invalid_proposal_scores_zero_and_leaves_the_others_alone(value):
    scene, broken = scene_of(mover(40.0)), PROPOSALS.copy()
    broken[BRAKE, 3, 0] = value
    found, expected = score(scene, broken), score(scene)
    assert found["invalid"].tolist() == [False, True, False, False] and expected["score"][BRAKE] > 0.5
    for name in found.keys() - {"invalid", "complete"}:
        np.testing.assert_array_equal(found[name][~found["invalid"]], expected[name][~found["invalid"]])
        assert name == "states" or found[name][BRAKE] == (-1 if name.endswith("_step") else 0)


def test_a_scene_that_dropped_objects_or_ends_early_says_so():
    assert not score(scene_of(*[mover(60.0 + 7 * i) for i in range(VIEW.objects + 1)]))["complete"].any()
    scene = scene_of()
    scene.ego.valid[scene.present + 45 :] = False
    assert not score(scene)["complete"].any()


def test_unusable_inputs_are_named():
    with pytest.raises(InputError, match=r"\[proposal, 8, 3\]"):
        pdms.score(scene_of(), PROPOSALS[0])
    with pytest.raises(InputError, match="50 future steps"):
        pdms.score(scene_of(view=dataclasses.replace(VIEW, future=40)), PROPOSALS)
    with pytest.raises(InputError, match="roadblock polygons"):
        pdms.score(scene_of(view=dataclasses.replace(VIEW, blocks=(16, 0))), PROPOSALS)


def test_a_batch_of_scenes_with_the_logged_reference():
    scenes = [scene_of(), scene_of(mover(60.0, speed=-3.0, y=3.5), mover(44.0, y=3.5), mover(20.0, y=-4.0))]
    batch = jax.tree.map(lambda *leaves: np.stack(leaves), *scenes)
    found = jax.jit(jax.vmap(pdms.score, (0, None)))(batch, PROPOSALS)
    np.testing.assert_allclose(found["score"], [score(scene)["score"] for scene in scenes], atol=1e-4)


def test_keyframes_bridge_gaps_and_a_single_sighting_stands_throughout():
    scene = scene_of(mover(30.0, speed=2.0), mover(50.0, speed=5.0))
    now = scene.present
    scene.objects.valid[0, now + 1 : now + 14] = scene.objects.valid[1, now + 3 :] = False
    scene.objects.pose[~scene.objects.valid] = 0.0
    objects = jax.jit(pdms.keyframed)(scene).objects.during(slice(now, now + 51))
    assert objects.valid[:2].all() and not objects.valid[2:].any()
    np.testing.assert_allclose(objects.pose[:2, :, 0], [30 + 0.2 * np.arange(51), np.full(51, 50.0)], atol=1e-4)


def test_every_matrix_product_is_at_full_precision():
    assert assert_highest_precision(pdms.score, scene_of(), PROPOSALS) > 0
