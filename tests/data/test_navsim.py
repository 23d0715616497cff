import dataclasses
import os
import pickle
import shutil

import chex
import numpy as np
import pytest

from common.data import store
from common.data.loader import Windows
from common.errors import InputError
from common.scene import Sight
from common.score import pdms
from experiments.benchmarks import nuplan_files
from tests.data import recorded_files as files

pytestmark = pytest.mark.usefixtures("in_threads")
VIEW = dataclasses.replace(pdms.VIEW, sight=Sight((55.0, 0.0, -55.0), 18, 16, 2, 5))


@pytest.fixture(scope="module")
def download(tmp_path_factory):
    root = tmp_path_factory.mktemp("navsim") / "données 1"
    nuplan_files.write_maps(root / "maps", files.town()[0].map)
    for split, name, trip in zip(("trainval", "test"), "ab", files.town()[1], strict=False):
        files.write_navsim(root, split, name, files.navsim_frames(name, trip)[:30])
    (root / "submission.pkl").write_text("stray")
    return root


@pytest.fixture
def copy(download, tmp_path):
    return shutil.copytree(download, tmp_path / "copy")


def test_reading_returns_the_scenes_that_were_written(download):
    data = store.prepare(files.config_of("navsim", download))
    windows, trip = Windows(data, "test", VIEW, sample=30), files.town()[1][1]
    frames = files.navsim_frames("b", trip)
    assert not data.skipped and len(windows) == 16
    for row in 0, 15:
        scene, time = windows[row], 20 + 5 * row
        files.assert_shows(scene, trip, time, range(-20, 51, 5), yellow_is_green=True)
        assert scene.route.command == frames[time // 5]["driving_command"].argmax()
        np.testing.assert_allclose(scene.ego.pose[22], 0.4 * scene.ego.pose[25], atol=0.1)
        colours = scene.cameras.images[..., :2].mean(axis=(2, 3))
        np.testing.assert_allclose(colours, [[[30, at], [0, at], [210, at]] for at in (time - 5, time)], atol=2)
    np.testing.assert_allclose(scene.cameras.intrinsics[0], [[12, 0, 8], [0, 24, 9], [0, 0, 1]])
    np.testing.assert_allclose(scene.cameras.camera_to_ego[0, :3, 2], [0.574, 0.819, 0], atol=1e-3)
    assert Windows(data, "test", pdms.VIEW, sample=1)[0].cameras is None


def test_workers_cut_the_same_batches_as_a_thread(download):
    data = store.prepare(files.config_of("navsim", download))
    alone, helped = (next(Windows(data, "train", VIEW, sample=2, workers=count).batches(3, 0)) for count in (0, 2))
    chex.assert_trees_all_equal(alone, helped, strict=True)


def test_a_filter_keeps_its_logs_and_tokens_however_it_was_saved(copy, capsys):
    frames = files.navsim_frames("c", files.town()[1][2])[:20]
    for at, token in (
        (2, "0000000000000002"),
        (4, "1234e56789012345"),
        (9, "0123456701234567"),
        (10, "1000000000000010"),
    ):
        frames[at]["token"] = token
    files.write_navsim(copy, "trainval", "c", frames)
    text = "\ufeff_convert_: 'all'\nframe_interval: 1\nmax_scenes: null\nlog_names:\n  - c\n  - d\ntokens:\n"
    (copy / "navtrain.yaml").write_text(
        text + "".join(f"  - {frames[at]['token']}\n" for at in (2, 4, 9, 10)), newline="\r\n"
    )
    data = store.prepare(files.config_of("navsim", copy, filters={"train": "navtrain"}))
    index = data.index("train")
    assert {data.log_name(log) for log in index.log} == {"c/1234e56789012345"}
    assert np.diff(index.frame).tolist() == [25]  # frame 2 has too little past, and frame 10 too little future
    assert "d: navtrain.yaml names it, but it is missing" in capsys.readouterr().out


def test_trouble_is_named_and_the_rest_is_kept(copy, capsys):
    class Stranger:
        def __reduce__(self):
            return os.mkdir, (str(copy / "made"),)

    logs, frames = copy / "navsim_logs/trainval", files.navsim_frames("a", files.town()[1][0])[:30]
    (logs / "stranger.pkl").write_bytes(pickle.dumps([Stranger()]))
    (logs / "cut.pkl").write_bytes((logs / "a.pkl").read_bytes()[:5000])
    frames[20]["anns"]["gt_boxes"][0, 6] = np.nan
    (logs / "a.pkl").write_bytes(pickle.dumps(frames[:2] + frames[3:]))
    (copy / "sensor_blobs/trainval/a/CAM_F0/50.jpg").unlink()
    data, printed = store.prepare(files.config_of("navsim", copy)), capsys.readouterr().out
    assert "names posix.mkdir; accepted" in data.skipped["navsim_logs/trainval/stranger.pkl"]
    assert "cannot be read" in data.skipped["navsim_logs/trainval/cut.pkl"] and not (copy / "made").exists()
    for loss in "Skipped 2", "1 frames that are missing", "1 poses or boxes", "1 scenes without all their images":
        assert loss in printed
    seeing, blind = (Windows(data, "train", view, sample=3) for view in (VIEW, pdms.VIEW))
    assert (len(seeing), len(blind)) == (11, 13)  # from 3.5 s on, less the two windows that show 5 s
    files.assert_shows(seeing[0], files.town()[1][0], 35, [-20, 0, 50], yellow_is_green=True)
    (copy / "sensor_blobs/trainval/a/CAM_L0/35.jpg").write_text("damaged")
    with pytest.raises(InputError, match=r"CAM_L0/35.jpg cannot be read"):
        seeing[0]


def test_a_camera_planner_is_told_when_no_image_was_downloaded(copy):
    shutil.rmtree(copy / "sensor_blobs")
    with pytest.raises(InputError, match="and with its images"):
        Windows(store.prepare(files.config_of("navsim", copy)), "train", VIEW)
