import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from common.data import faults
from common.data.index import index_of
from common.data.source import Recording
from common.data.tags import Tag, balance
from common.scene import Kind
from tests.builders import log_of, mover, straight_road

ROAD = straight_road()


def index_for(log, clean=None):
    return index_of(Recording("log", "road", ROAD, log, np.ones(len(log.valid), bool) if clean is None else clean))


def tags_at_present(log):
    index = index_for(log)
    return Tag(int(index.tags[(index.ego == 0) & (index.frame == 20)][0]))


def steer(log, track, y):
    """Gives a track this sideways course, with the heading that goes with it."""
    rows = slice(log.offsets[track], log.offsets[track + 1])
    log.pose[rows, 1] = y
    log.pose[rows, 2] = np.arctan2(np.gradient(y), np.gradient(log.pose[rows, 0]))
    return log


@given(st.sets(st.integers(0, 201), max_size=6), st.sets(st.integers(0, 201), max_size=3))
def test_past_and_future_count_usable_frames(unclean, unseen):
    log, clean = log_of([mover(0, speed=5), mover(30, speed=5)]), np.ones(202, bool)
    clean[list(unclean)], log.valid[list(unseen)] = False, False
    usable = {divmod(row, 101) for row in set(range(202)) - unclean - unseen}

    def run(ego, frame, step):
        return 1 + run(ego, frame + step, step) if (ego, frame + step) in usable else 0

    expected = [(e, f, run(e, f, -1), run(e, f, 1)) for e, f in sorted(usable) if f % 5 == 0]
    index = index_for(log, clean)
    assert list(zip(index.ego, index.frame, index.past, index.future, strict=True)) == expected


@pytest.mark.parametrize(
    ("speed", "others", "expected"),
    [
        (10, [mover(8, y=3.5, speed=10)], Tag(0)),
        (0, [mover(7)], Tag.WAITING),
        (14, [], Tag.SPEEDING),
        (10, [mover(12, speed=10)], Tag.CLOSE_FOLLOWING),
        (5, [mover(50, kind=Kind.CONE, size=(0.4, 0.4, 0.7))], Tag.BLOCKED_LANE),
        (5, [mover(55)], Tag.BLOCKED_LANE),
        (5, [mover(30, y=-3.3)], Tag(0)),
        (5, [mover(30, y=-4, speed=1, heading=np.pi / 2, kind=Kind.PEDESTRIAN, size=(0.6, 0.6, 1.7))], Tag.PEDESTRIAN),
        (5, [mover(12, speed=5, kind=Kind.BICYCLE, size=(1.8, 0.6, 1.7))], Tag.CYCLIST),
    ],
)
def test_tags(speed, others, expected):
    assert tags_at_present(log_of([mover(0, speed=speed), *others])) == expected


def test_a_lane_change_is_a_cut_in_only_for_the_car_behind():
    across = np.interp(np.arange(101), [30, 60], [3.5, 0.0])
    assert tags_at_present(steer(log_of([mover(0, speed=10), mover(20, speed=10)]), 1, across)) == Tag.CUT_IN
    assert tags_at_present(steer(log_of([mover(0, speed=10), mover(20, speed=10)]), 1, 3.5 - across)) == Tag(0)
    assert Tag.LANE_CHANGE in tags_at_present(steer(log_of([mover(0, speed=10)]), 0, across))


def test_hard_braking_ahead():
    log = log_of([mover(0, speed=5), mover(0)])
    speed = np.interp(np.arange(101), [20, 30], [10.0, 5.0])
    log.velocity[101:, 0], log.pose[101:, 0] = speed, speed.cumsum() / 10 - 6
    assert tags_at_present(log) == Tag.HARD_BRAKING


def test_faults():
    log = log_of([mover(0), mover(5.1), mover(10.4), mover(30, y=-0.7), mover(40, y=-0.5)])
    assert faults.touching(log, log.offsets[:-1]).tolist() == [True, True, False, False, False]
    assert faults.off_road(log, log.offsets[:-1], ROAD).tolist() == [False, False, False, True, False]


@given(st.lists(st.integers(0, 2 ** len(Tag) - 1), min_size=1, max_size=200))
def test_weights_are_probabilities(tags):
    weights = balance(np.array(tags))
    assert weights.min() > 0 and weights.sum() == pytest.approx(1)


def test_balance_favours_hazards_within_limits():
    tags = np.repeat([0, Tag.WAITING, Tag.PEDESTRIAN | Tag.STOPPING, Tag.LEFT_TURN, Tag.CUT_IN], [500, 300, 99, 100, 1])
    weights = balance(tags)
    assert weights[:800].sum() < 0.3 and weights[800:899].sum() > 0.3 and weights[-1] < 0.01
