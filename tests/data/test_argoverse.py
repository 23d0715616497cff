import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import shapely

from common.data import argoverse, store
from common.data.index import index_of
from common.data.mapping import polygons_of
from common.errors import InputError
from common.roadmap import Marking
from common.scene import Kind
from tests.data import argoverse_files as files


def config_for(path):
    config = store.default_config()
    config.source, config.path = "argoverse2", str(path)
    return config


def route_holds(recording, track, point):
    log, city = recording.log, files.in_city(point)
    route = log.route_blocks[log.route_offsets[track] : log.route_offsets[track + 1]]
    return shapely.contains_xy(polygons_of(recording.map.blocks)[route], city.real, city.imag).any()


@pytest.fixture(scope="module")
def scenario(tmp_path_factory):
    return argoverse.read("a", files.write_scenario(tmp_path_factory.mktemp("scenario"), "a"))[0]


def test_scenario_tracks(scenario):
    log = scenario.log
    assert log.kind.tolist() == [Kind.VEHICLE] * 3 + [Kind.PEDESTRIAN]
    start = files.in_city(30)
    np.testing.assert_allclose(log.pose[0], [start.real, start.imag, files.ANGLE], atol=1e-9)
    assert np.flatnonzero(~log.valid[log.offsets[3] :]).tolist() == [10, 11, 12, 13, 14]
    assert set(index_of(scenario).ego) == {0, 1}  # not the parked car


def test_a_route_follows_the_turn_that_was_driven(scenario):
    assert route_holds(scenario, 0, 100 - 95j) and not route_holds(scenario, 0, 150)


def test_a_route_goes_straight_on_past_the_end_of_its_track(scenario):
    assert route_holds(scenario, 1, 195) and not route_holds(scenario, 1, 100 - 50j)


def test_a_block_joins_neighbours_that_run_the_same_way(scenario):
    assert route_holds(scenario, 1, 40 + 3.5j) and not route_holds(scenario, 1, 40 + 7j)
    lanes = scenario.map.lanes
    assert len(lanes.block) == 3 * 3 + 2 + 4 + 3  # pieces of up to 30 m, and no cycle lane
    assert scenario.map.markings.kind.tolist() == [Marking.DASHED] * 3


@pytest.mark.parametrize("name", ["annotations.feather", "annotations_with_ego.feather"])
def test_sensor_boxes_are_moved_into_the_city(tmp_path, name):
    log = argoverse.read("s", files.write_sensor_log(tmp_path, "s", name))[0].log
    assert log.kind.tolist() == [Kind.VEHICLE, Kind.CONE]
    cone, car = files.in_city(50 - 4j), files.in_city(10 + log.axle_to_centre[0].item())
    np.testing.assert_allclose(log.pose[150:], [[cone.real, cone.imag, files.ANGLE + np.pi / 2]] * 150, atol=1e-6)
    np.testing.assert_allclose(log.pose[0], [car.real, car.imag, files.ANGLE], atol=1e-5)
    np.testing.assert_allclose(np.hypot(*log.velocity.T), [files.SPEED] * 150 + [0] * 150, atol=1e-4)


def rewrite(file, change):
    pyarrow.parquet.write_table(change(pyarrow.parquet.read_table(file)), file)


def with_nan(table):
    return table.drop_columns("heading").append_column("heading", pyarrow.array(np.full(len(table), np.nan)))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file: file.write_bytes(file.read_bytes()[:500]), r"scenario_a.parquet cannot be read.*whole Parquet"),
        (lambda file: files.write_scenario(file.parents[1], "a", 50), r"scenario_a.parquet has no future.*50"),
        (lambda file: rewrite(file, lambda table: table.drop_columns("heading")), r"scenario_a.parquet lacks heading"),
        (lambda file: rewrite(file, lambda table: table[:0]), r"scenario_a.parquet has no rows"),
        (lambda file: rewrite(file, with_nan), r"non-numeric value in heading"),
        (lambda file: file.with_name("log_map_archive_a.json").unlink(), r"scenario_a.parquet has 0 maps"),
        (lambda file: file.with_name("log_map_archive_a.json").write_text("{"), r"archive_a.json cannot be read"),
        (lambda file: file.with_name("log_map_archive_a.json").write_text("[]"), r"archive_a.json cannot be read"),
    ],
)
def test_a_bad_scenario_is_explained(tmp_path, damage, message):
    file = files.write_scenario(tmp_path, "a")
    damage(file)
    with pytest.raises(InputError, match=message) as caught:
        argoverse.read("a", file)
    assert "accepted" in str(caught.value)


def test_a_sensor_log_needs_its_poses(tmp_path):
    file = files.write_sensor_log(tmp_path, "s")
    file.with_name("city_SE3_egovehicle.feather").unlink()
    with pytest.raises(InputError, match=r"city_SE3_egovehicle.feather cannot be read"):
        argoverse.read("s", file)


def test_logs_are_found_at_any_depth_and_once(tmp_path):
    root = tmp_path / "mes données [2]"
    files.write_scenario(root / "deep" / "er", "a")
    files.write_scenario(root / "second copy", "a")
    files.write_sensor_log(tmp_path / "elsewhere", "s")
    (root / "link").symlink_to(tmp_path / "elsewhere")
    (root / "deep" / "loop").symlink_to(root)
    (root / "broken").symlink_to(tmp_path / "nothing")
    (root / "notes.parquet").write_text("stray")
    (root / "deep" / "._scenario_a.parquet").write_text("stray")
    scenario, sensor, copy = argoverse.jobs(config_for(root))
    assert (scenario.name, sensor.name) == ("deep/er/a/scenario_a.parquet", "link/s/annotations.feather")
    with pytest.raises(InputError, match="repeats deep/er/a"):
        copy.read(*copy.arguments)


def test_real_logs(outside_data):
    jobs = argoverse.jobs(config_for(outside_data / "data" / "argoverse2"))
    usable = [job for job in jobs if "0a0af725" not in job.name]
    assert (len(jobs), len(usable)) == (9, 8)
    for job in usable:
        (recording,) = job.read(*job.arguments)
        log, index = recording.log, index_of(recording)
        assert ((index.past >= 20) & (index.future >= 80)).any()
        rows = log.offsets[index.ego] + index.frame - log.first[index.ego]
        course = (log.velocity[rows] @ [1, 1j]) * np.exp(-1j * log.pose[rows, 2])
        assert np.median(np.abs(np.angle(course[np.abs(course) > 3]))) < 0.05
        blocks = polygons_of(recording.map.blocks)[
            log.route_blocks[log.route_offsets[index.ego] + log.route_step[rows]]
        ]
        assert (shapely.distance(blocks, shapely.points(log.pose[rows, :2])) < 3).mean() > 0.95
    (history_only,) = (job for job in jobs if job not in usable)
    with pytest.raises(InputError, match=r"0a0af725.*has no future"):
        history_only.read(*history_only.arguments)
