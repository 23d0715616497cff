import dataclasses
import gzip
import json
import pathlib
import shutil

import numpy as np
import pytest
import shapely

from common import geometry
from common.data import mapping, store
from common.data.bench2drive import towns
from common.data.loader import Windows
from common.errors import InputError
from common.roadmap import Control, Marking
from common.scene import Command, Sight
from common.score import pdms
from common.sim import cameras
from tests.data import recorded_files as files

pytestmark = pytest.mark.usefixtures("in_threads")
VIEW = dataclasses.replace(pdms.VIEW, sight=Sight((55.0, 0.0, -110.0), 18, 32, 2, 3))
CLIPS = "Accident_Town10HD_Route1_Weather0", "T_Junction_Town10HD_Route2_Weather3_02-10-06-35-15"


@pytest.fixture(scope="module")
def download(tmp_path_factory):
    root = tmp_path_factory.mktemp("bench2drive") / "données 1"
    files.write_town(root / "maps/Town10HD_HD_map.npz")
    for name, trip in zip(CLIPS, files.town()[1], strict=False):
        files.write_clip(root / "v1" / name, files.clip_frames(trip, 120))
    split = json.dumps({"val": [f"v1/{CLIPS[1]}", "v1/Absent_Town01_Route3_Weather0"]})
    (root / "bench2drive_base_train_val_split.json").write_text(split, encoding="utf-8-sig")
    return root


def test_reading_returns_the_scenes_that_were_written_right_handed(download):
    data = store.prepare(files.config_of("bench2drive", download))
    windows = Windows(data, "test", VIEW, sample=10)
    assert not data.skipped and {data.log_name(log) for log in windows.index.log} == {CLIPS[1]}
    for row, command in (0, Command.STRAIGHT), (2, Command.LEFT), (9, Command.RIGHT):
        scene, time = windows[row], 20 + 5 * row
        files.assert_shows(scene, files.town()[1][1], time, range(-19, 51, 3), as_in_carla=True)
        assert scene.route.command == command
        colours = scene.cameras.images[..., :2].mean(axis=(2, 3))
        np.testing.assert_allclose(colours, [[[30, at], [0, at], [150, at]] for at in (time - 3, time)], atol=9)
    # The front left camera is 0.27 m ahead of the car's middle and 0.55 m to its left, and looks 55 degrees left.
    points = np.array([1.67, 0.55, 1.6]) + 10 * np.array([[0.574, 0.819, 0.0], [0.8, 0.6, -0.1]])
    pixels, depth = cameras.project(points, scene.cameras.intrinsics[0], scene.cameras.camera_to_ego[0])
    np.testing.assert_allclose([*pixels[0], depth[0]], [16, 9, 10], atol=0.02)
    assert (pixels[1] > pixels[0] + 1).all()


def test_a_town_has_each_lane_once_with_its_links(download):
    town, ours = towns.read_town(download / "maps/Town10HD_HD_map.npz"), files.town()[0].map
    road_map = town.around(ours.lanes.centre.segments[:, 0])[0]
    lanes, lengths = (
        road_map.lanes,
        [geometry.segment_poses(each.lanes.centre.segments)[1].sum() for each in (road_map, ours)],
    )
    assert lengths[0] == pytest.approx(lengths[1], rel=0.005)
    assert lanes.is_connector.sum() >= ours.lanes.is_connector.sum()
    assert (lanes.successors[lanes.is_connector, 0] >= 0).all() and (
        lanes.predecessors[lanes.is_connector, 0] >= 0
    ).all()
    first = geometry.segment_poses(lanes.centre.segments[lanes.centre.offsets[:-1]])[0]
    aside = geometry.point_to_local(first[lanes.left, :2], first)[lanes.left >= 0, 1]
    assert len(aside) > 10 and (aside > 2).all()
    assert shapely.contains_xy(mapping.road_of(road_map), *ours.lanes.centre.segments.mean(axis=1).T).all()
    assert set(road_map.markings.kind) == {Marking.DASHED, Marking.SOLID}
    waiting = road_map.stop_lines.kind[lanes.stop_line[lanes.stop_line >= 0]]
    assert (waiting == Control.LIGHT).sum() == len(files.town()[0].log.signal_lanes)


def test_trouble_is_named_and_the_rest_is_kept(download, tmp_path, capsys):
    root = shutil.copytree(download, tmp_path / "copy")
    clip = root / "v1" / CLIPS[0]
    for name in "Accident_Town02_Route4_Weather0", "Accident_Town03_Route5_Weather0", "backup":
        shutil.copytree(clip / "anno", root / name / "anno")
    np.savez(root / "maps/Town03_HD_map.npz", arr=np.array([(1, pathlib.PurePosixPath("a"))], dtype=object))
    (clip / "anno/00003.json.gz").unlink()
    (clip / "anno/00004.json.gz").write_bytes(gzip.compress(b'{"x": 1}')[:-9])
    (clip / "anno/Thumbs.db").write_text("stray")
    (clip / "camera/rgb_back/00040.jpg").unlink()
    data, printed = store.prepare(files.config_of("bench2drive", root)), capsys.readouterr().out
    assert [reason.partition(";")[0] for reason in data.skipped.values()] == [
        "The map Town02 is missing",
        "Town03_HD_map.npz is refused. It names pathlib.PurePosixPath",
        "Its name has no town",
    ]
    assert "2 frames that are missing" in printed and "1 scenes without all their images" in printed
    assert Windows(data, "train", VIEW, sample=1).index.frame.tolist() == [25, 30, 35, 45, 50, 55, 60, 65]


def test_the_split_file_of_another_release_is_refused(download, tmp_path):
    (tmp_path / "split.json").write_text('{"val": ["Absent_Town01_Route3_Weather0"]}')
    with pytest.raises(InputError, match="lists none of the clips under val"):
        store.prepare(files.config_of("bench2drive", download, split_file=str(tmp_path / "split.json")))
