"""Real nuPlan logs. No real map is at hand, so they are read as far as they can be without one."""

import numpy as np
import pytest

from common import geometry
from common.data import drive, store
from common.data.nuplan import database
from common.errors import InputError
from common.scene import DT, Kind, Light
from tests.data.recorded_files import config_of


@pytest.mark.parametrize(("day", "frames", "lights"), [("08.24", 690, 0), ("09.16", 610, 0), ("09.29", 640, 33)])
def test_recorded_velocities_agree_with_how_the_poses_move(outside_data, day, frames, lights):
    with database.opened(next((outside_data / "data/nuplan/logs").glob(f"2021.{day}*"))) as connection:
        driven = database.Database(connection).drive(0, 1000)
    log = drive.log_of(driven, drive.PACIFICA)
    assert log.valid[: log.offsets[1]].sum() == frames and (log.lights == Light.RED).sum() == lights
    axle = drive.rear_axle(log)
    assert np.quantile(geometry.norm(np.diff(axle[:, :2], axis=0) / DT - log.velocity[: frames - 1]), 0.95) < 1.0
    length, width = np.median(log.size[log.kind == Kind.VEHICLE, :2], axis=0)
    assert length > 4 and 1.7 < width < 3.5


def test_the_log_without_a_route_and_the_missing_maps_are_named(outside_data, tmp_path, in_threads):
    config = config_of("nuplan", outside_data / "data/nuplan")
    config.cache_dir = str(tmp_path)
    with pytest.raises(InputError) as refusal:
        store.prepare(config)
    for reason in (
        "00502.db: It has no route",
        "01929.db: The map us-pa-pittsburgh-hazelwood is missing",
        "00872.db: The map sg-one-north is missing",
    ):
        assert reason in str(refusal.value)
