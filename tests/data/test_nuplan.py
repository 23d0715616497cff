import contextlib
import os
import shutil
import sqlite3

import numpy as np
import pytest
import shapely

from common import geometry
from common.data import mapping, store
from common.data.loader import Windows
from common.data.nuplan import maps
from common.errors import InputError
from common.scene import State
from common.sim import closed_loop
from experiments.benchmarks import nuplan_files as files
from tests.data.recorded_files import BOXES, assert_shows, config_of, town

pytestmark = pytest.mark.usefixtures("in_threads")
# Five scenes of 120 sweeps, so only sweeps 239 to 358 can be scenarios.
TAGS = {100: ["changing_lane"], 261: ["changing_lane", "stationary"], 270: ["changing_lane"], 300: ["on_carpark"]}


@pytest.fixture(scope="module")
def download(tmp_path_factory):
    """With stray files, a link, and spaces and accents in its path."""
    (recording, trips), root = town(), tmp_path_factory.mktemp("nuplan") / "données 100%?"
    files.write_maps(root.with_name("maps"), recording.map)
    for name, trip in zip(("train_boston/a", "val/b"), trips, strict=False):
        files.write_log(root / f"data/cache/{name}.db", trip, files.block_ids(recording.map), 5, TAGS, BOXES)
    (root / "maps").symlink_to(root.with_name("maps"))
    for stray in "._a.db", "LICENSE":
        (root / "data/cache/val" / stray).write_text("stray")
    return root


@pytest.fixture
def copy(download, tmp_path):
    return shutil.copytree(download, tmp_path / "copy", symlinks=True)


@pytest.fixture(scope="module")
def city(download):
    return maps.atlas(config_of("nuplan", download))[files.CITY]


def edit(file, statement):
    with contextlib.closing(sqlite3.connect(file)) as connection, connection:
        connection.execute(statement)


def names(data, split):
    return [data.log_name(log) for log in data.index(split).log]


def test_reading_returns_the_scenes_that_were_written(download):
    before = sorted(download.rglob("*"))
    data = store.prepare(config_of("nuplan", download))
    assert not data.skipped and sorted(download.rglob("*")) == before
    assert [len(set(data.index(split).group)) for split in ("train", "validation", "test")] == [1, 1, 0]
    windows = Windows(data, "validation", closed_loop.VIEW, sample=40)
    assert len(windows) == 26  # every half second that has 2 s before it and 15 s after
    for row in 0, 11, 25:
        scene, trip = windows[row], town()[1][1]
        assert_shows(scene, trip, 20 + 5 * row, range(-20, 151, 7))
        assert not scene.ego.state[:, State.STEER].any()


def test_the_map_has_the_towns_road_links_and_stop_lines(city):
    ours, lanes = town()[0].map, city.map.lanes
    road = shapely.transform(mapping.road_of(city.map), lambda points: points - files.ORIGIN)
    assert road.hausdorff_distance(mapping.road_of(ours)) < 0.2
    assert lanes.is_connector.sum() == ours.lanes.is_connector.sum()
    starts, ends = (
        lanes.centre.segments[lanes.centre.offsets[:-1], 0],
        lanes.centre.segments[lanes.centre.offsets[1:] - 1, 1],
    )
    lane, link = np.nonzero(lanes.successors >= 0)
    assert len(lane) == 2 * lanes.is_connector.sum()
    assert geometry.norm(starts[lanes.successors[lane, link]] - ends[lane]).max() < 0.5
    first, has_left = geometry.segment_poses(lanes.centre.segments[lanes.centre.offsets[:-1]])[0], lanes.left >= 0
    assert has_left.any() and (geometry.point_to_local(starts[lanes.left], first)[has_left, 1] > 2).all()
    lit = [city.connectors[files.LANE_IDS + lane] for lane in town()[0].log.signal_lanes]
    stop_lines = mapping.polygons_of(city.map.stop_lines)[lanes.stop_line[lit]]
    assert shapely.distance(stop_lines, shapely.points(starts[lit])).max() < 6
    np.testing.assert_allclose(lanes.speed_limit[lit], ours.lanes.speed_limit[town()[0].log.signal_lanes])


def test_a_route_is_repaired(city):
    trip = max(town()[1], key=lambda trip: len(trip.route(0)))
    ids = list(dict.fromkeys(files.block_ids(town()[0].map)[trip.route(0)].tolist()))[:5]
    start, whole = trip.motion[0, :3] + np.append(files.ORIGIN, 0), [city.blocks[each] for each in ids]
    for damaged in ids, ids[2:], [ids[0], 7, ids[1], ids[1], ids[4]]:
        assert city.route(damaged, start).tolist() == whole
    assert not len(city.route([7], start))


def filtered(folder, text, **fields):
    (folder / "val14_split.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return store.prepare(config_of("nuplan", folder, filters={"validation": "val14"}, **fields))


@pytest.mark.parametrize(
    ("text", "chosen"),
    [
        ("scenario_types: [changing_lane]", {261: "changing_lane", 270: "changing_lane"}),
        ("scenario_types: [changing_lane, stationary]", {261: "stationary", 270: "changing_lane"}),
        (
            "scenario_types: [changing_lane, on_carpark]\ntimestamp_threshold_s: 15",
            {261: "changing_lane", 300: "on_carpark"},
        ),
        ("num_scenarios_per_type: 1", {239: "unknown", 261: "stationary", 270: "changing_lane", 300: "on_carpark"}),
        ("limit_total_scenarios: 2\nlog_names: ${splitter.log_splits.val}", {261: "stationary", 270: "changing_lane"}),
    ],
)
def test_a_filter_selects_by_the_devkits_rules(copy, text, chosen):
    data = filtered(copy, text, only_split="validation")
    assert names(data, "validation") == [f"b/{files.token('b', at).hex()} {kind}" for at, kind in chosen.items()]
    assert not names(data, "train")


def test_a_scenario_starts_three_seconds_before_its_token_however_the_filter_was_saved(copy):
    for table, column in ("lidar_pc", "token"), ("lidar_box", "lidar_pc_token"), ("scenario_tag", "lidar_pc_token"):
        change = f"SET {column} = x'00123456789e0123' WHERE {column} = x'{files.token('b', 300).hex()}'"
        edit(copy / "data/cache/val/b.db", f"UPDATE {table} {change}")
    text = "\ufeffscenario_tokens: # list\r\n  - 00123456789e0123\r\n  - 0000000000000017\r\nmap_names: null\r\n"
    data = filtered(copy, text)
    assert names(data, "validation") == ["b/00123456789e0123 on_carpark"]
    assert_shows(Windows(data, "validation", closed_loop.VIEW)[0], town()[1][1], 120, [-20, 0, 150])


def test_logs_that_hold_a_filters_tokens_are_not_trained_on(copy):
    shutil.move(copy / "data/cache/val/b.db", copy / "data/cache/train_boston")
    data = filtered(copy, f"scenario_tokens: ['{files.token('a', 270).hex()}']")
    assert [{name[0] for name in names(data, split)} for split in ("train", "validation")] == [{"b"}, {"a"}]


def test_a_split_file_overrides_the_folders(copy):
    (copy / "nuplan.yaml").write_text("_target_: x\nlog_splits:\n  train: [b]\n  test: [a]\n")
    data = store.prepare(config_of("nuplan", copy, split_file="nuplan"))
    assert [{name[0] for name in names(data, split)} for split in ("train", "test")] == [{"b"}, {"a"}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ego_displacement_minimum_m: 3", "sets ego_displacement_minimum_m; accepted"),
        ("scenario_tokens: [xyz]", "has the token 'xyz'"),
        ("scenario_types: [flying]", "selects no scenario"),
        ("num_scenarios_per_type: many", "has num_scenarios_per_type: many"),
        ("log_names: [c]", "names 1 logs, and none is below data.path"),
        ("expand_scenarios: ture", "has expand_scenarios: ture"),
        ("a: [", "cannot be read"),
        pytest.param(b" " * (33 << 20), "too large", id="large"),
    ],
)
def test_a_bad_filter_is_explained(copy, text, message):
    with pytest.raises(InputError, match=f"data.filters.validation: .*val14_split.yaml.* {message}"):
        filtered(copy, text)


def test_a_filter_that_is_a_broken_link_is_explained(copy):
    (copy / "val14.yaml").symlink_to("nowhere.yaml")
    with pytest.raises(InputError, match="'val14', which names no file"):
        store.prepare(config_of("nuplan", copy, filters={"validation": "val14"}))


def test_a_sweep_without_a_time_is_no_scenario(copy):
    edit(
        copy / "data/cache/val/b.db",
        f"UPDATE lidar_pc SET timestamp = NULL WHERE token = x'{files.token('b', 261).hex()}'",
    )
    data = filtered(copy, "scenario_types: [changing_lane]", only_split="validation")
    assert names(data, "validation") == [f"b/{files.token('b', 270).hex()} changing_lane"]


def test_trouble_is_named_and_the_rest_is_kept(copy, capsys):
    logs = copy / "data/cache/train_boston"
    for name in "cut", "lost", "elsewhere", "b":
        shutil.copy(logs / "a.db", logs / f"{name}.db")
    os.truncate(logs / "cut.db", 200_000)
    (logs / "moved.db").symlink_to("nowhere.db")
    edit(logs / "lost.db", "UPDATE scene SET roadblock_ids = ''")
    edit(logs / "elsewhere.db", "UPDATE log SET map_version = 'sg-one-north'")
    edit(logs / "a.db", "DELETE FROM lidar_pc WHERE rowid IN (61, 62, 63)")
    edit(logs / "a.db", "UPDATE ego_pose SET qw = NULL WHERE rowid = 599")
    edit(logs / "a.db", "UPDATE scene SET roadblock_ids = NULL WHERE name = 'scene-0005'")
    data, printed = store.prepare(config_of("nuplan", copy)), capsys.readouterr().out
    reasons = {name.rpartition("/")[2]: reason.partition(";")[0] for name, reason in data.skipped.items()}
    assert reasons == {
        "cut.db": "It cannot be read (database disk image is malformed)",
        "moved.db": "It cannot be read (unable to open database file)",
        "lost.db": "It has no route",
        "elsewhere.db": "The map sg-one-north is missing",
        "b.db": "It is a second copy",
    }
    for loss in "Skipped 5", "3 frames that are missing", "12 scenes without a route", "are not finite":
        assert loss in printed
    # Frames 30 and 31 are gone: no window spans them, and later ones keep their time.
    assert_shows(Windows(data, "train", closed_loop.VIEW, sample=5)[0], town()[1][0], 55, [-20, 0, 150])


def test_maps_that_are_missing_or_damaged_are_named(copy):
    (copy / "maps").unlink()
    with pytest.raises(InputError, match=r"holds no nuplan-maps-v1.0.json; accepted: .*data.maps"):
        store.prepare(config_of("nuplan", copy))
    (copy / "maps" / files.CITY / "1").mkdir(parents=True)
    (copy / "maps" / files.CITY / "1/map.gpkg").write_text("half a download")
    (copy / "maps/nuplan-maps-v1.0.json").write_text(f'{{"{files.CITY}": {{"version": "1"}}}}')
    with pytest.raises(InputError, match=f"(?s)0 usable logs.*The map {files.CITY} cannot be read"):
        store.prepare(config_of("nuplan", copy))
