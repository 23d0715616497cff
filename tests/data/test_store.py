import concurrent.futures
import contextlib
import io
import json
import os
import pickle
import shutil
import sys

import chex
import numpy as np
import pytest
from tensorflow_datasets.core.utils import gcs_utils

from common.data import argoverse, records, staging, store, sumo
from common.errors import InputError
from tests.data import argoverse_files as files


def config_for(folder):
    config = store.default_config()
    config.source, config.path, config.cache_dir = "argoverse2", str(folder / "logs é"), str(folder / "cache")
    return config


def write_two(folder):
    files.write_scenario(folder / "logs é", "a")
    files.write_sensor_log(folder / "logs é", "s")
    return config_for(folder)


@pytest.fixture
def in_threads(monkeypatch):
    """Saves the seconds that worker processes take to start."""

    class Threads(concurrent.futures.ThreadPoolExecutor):
        def shutdown(self, kill_workers):
            super().shutdown()

    monkeypatch.setattr(staging.loky, "ProcessPoolExecutor", lambda *_, **__: Threads(1))


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """Two good logs and a truncated one, in a read-only folder."""
    folder = tmp_path_factory.mktemp("store")
    config = write_two(folder)
    bad = files.write_scenario(folder / "logs é", "bad")
    bad.write_bytes(bad.read_bytes()[:300])
    (folder / "logs é").chmod(0o555)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        result = store.prepare(config)
    yield config, result, printed.getvalue()
    (folder / "logs é").chmod(0o755)


def test_a_bad_file_is_named_and_the_rest_are_prepared(prepared):
    _, result, printed = prepared
    assert list(result.skipped) == ["bad/scenario_bad.parquet"]
    assert "Prepared 2 logs" in printed and "Skipped 1" in printed and "bad/scenario_bad.parquet" in printed


def test_two_logs_give_one_to_train_on_and_one_to_test_on(prepared):
    train, validation, test = (prepared[1].index(split) for split in ("train", "validation", "test"))
    assert sorted([*set(train.log), *set(test.log)]) == [0, 1]
    assert [column.shape for column in validation] == [(0,)] * 8


def test_records_come_back_exactly_after_pickling(prepared):
    config, result, _ = prepared
    copy = pickle.loads(pickle.dumps(result))
    for number, job in enumerate(job for job in argoverse.jobs(config) if "bad" not in job.name):
        (recording,) = job.read(*job.arguments)
        assert copy.log_name(number) == recording.name
        stored, expected = (copy.log(number), copy.map(number)), (recording.log, recording.map)
        chex.assert_trees_all_equal(stored, expected, strict=True)


def test_tfds_needs_neither_tensorflow_nor_the_network(prepared):
    assert gcs_utils._is_gcs_disabled and "tensorflow" not in sys.modules
    assert len(list(prepared[1].directory.rglob("*.array_record-*"))) == 3


def test_the_cache_is_used_even_if_the_input_has_moved(prepared, tmp_path, monkeypatch):
    config, result, _ = prepared
    moved = config.copy_and_resolve_references()
    moved.path = str(shutil.copytree(config.path, tmp_path / "moved"))
    moved.sumo.seed = 5
    monkeypatch.delattr(staging, "stage")
    again = store.prepare(moved)
    assert (again.fingerprint, again.skipped) == (result.fingerprint, result.skipped)


def test_a_changed_file_or_fraction_is_prepared_again(tmp_path, in_threads):
    config = write_two(tmp_path)
    fingerprints = {store.prepare(config).fingerprint}
    os.utime(tmp_path / "logs é" / "a" / "log_map_archive_a.json", (1, 1))
    fingerprints.add(store.prepare(config).fingerprint)
    config.test_fraction = 0.5
    assert len(fingerprints | {store.prepare(config).fingerprint}) == 3


def test_eight_logs_are_split_by_log(tmp_path, in_threads, monkeypatch):
    for name in "abcdefgh":
        files.write_scenario(tmp_path / "logs é", name)
    config = config_for(tmp_path)
    config.cache_dir = ""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    result = store.prepare(config)
    logs = [set(result.index(split).log) for split in ("train", "validation", "test")]
    assert [len(each) for each in logs] == [5, 1, 2] and set.union(*logs) == set(range(8))
    assert result.directory.parent == tmp_path / "xdg" / "drivejax"


def test_logs_on_one_map_share_its_record(tmp_path, in_threads, monkeypatch):
    config, read = write_two(tmp_path), argoverse.read
    monkeypatch.setattr(argoverse, "read", lambda *arguments: [read(*arguments)[0]._replace(map_name="city")])
    result = store.prepare(config)
    assert set(result.index("train").map) == set(result.index("test").map) == {0}


def test_an_interrupted_run_leaves_nothing(tmp_path, in_threads, monkeypatch):
    write = records.write

    def interrupt(directory, table, *rest):
        write(directory, table, *rest)
        if table == "maps":
            raise KeyboardInterrupt

    monkeypatch.setattr(records, "write", interrupt)
    with pytest.raises(KeyboardInterrupt):
        store.prepare(write_two(tmp_path))
    assert not list((tmp_path / "cache").iterdir())


def test_a_run_that_is_overtaken_uses_the_other_store(tmp_path, in_threads, monkeypatch):
    config, stage, rivals = write_two(tmp_path), staging.stage, []

    def let_a_rival_finish(*arguments):
        monkeypatch.setattr(staging, "stage", stage)
        rivals.append(store.prepare(config))
        return stage(*arguments)

    monkeypatch.setattr(staging, "stage", let_a_rival_finish)
    result = store.prepare(config)
    assert list((tmp_path / "cache").iterdir()) == [result.directory] == [rivals[0].directory]
    assert len(result.log(1).first) == 2


def test_another_format_is_refused(tmp_path):
    (tmp_path / "store.json").write_text(json.dumps({"format": 0}))
    with pytest.raises(InputError, match=f"format 0; accepted: {store.FORMAT_VERSION}"):
        store.Store(tmp_path)


def test_one_usable_log_is_not_enough(tmp_path, in_threads):
    files.write_scenario(tmp_path / "logs é", "a")
    files.write_scenario(tmp_path / "logs é", "short", frames=50)
    with pytest.raises(InputError, match=r"(?s)1 usable log and 1 unusable.*at least 2.*scenario_short.*no future"):
        store.prepare(config_for(tmp_path))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"source": "waymo"}, r"data.source is 'waymo'; accepted: sumo, argoverse2"),
        ({"path": ""}, r"data.path is '', which is not a folder; accepted"),
        ({"path": "missing"}, r"data.path is 'missing', which is not a folder; accepted"),
        ({"path": "empty"}, r"data.path: empty holds no Argoverse 2 log; accepted"),
        ({"test_fraction": 0.95}, r"data.test_fraction is 0.95; accepted"),
        ({"cache_dir": "file/cache"}, r"data.cache_dir: cannot write"),
        ({"source": "sumo"}, r"data.path: .* holds no road network"),
        ({"source": "sumo", "path": "", "sumo": {"train_networks": 0}}, r"data.sumo.train_networks is 0; accepted"),
    ],
)
def test_mistakes_in_the_config_are_explained(tmp_path, monkeypatch, fields, message):
    config = write_two(tmp_path)
    config.update(fields)
    (tmp_path / "empty").mkdir()
    (tmp_path / "file").touch()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        store.prepare(config)


def test_more_training_networks_leave_the_test_networks_alone(tmp_path, in_threads):
    config = store.default_config()
    config.cache_dir = str(tmp_path)
    config.sumo.update(train_networks=1, validation_networks=0, test_networks=1, seconds=20)
    few = store.prepare(config)
    config.sumo.train_networks = 2
    more = store.prepare(config)
    assert few.fingerprint != more.fingerprint
    assert few.log_name(1) == more.log_name(2) == "test-000"
    chex.assert_trees_all_equal((few.log(1), few.map(1)), (more.log(2), more.map(2)))
    assert not np.array_equal(few.map(0).blocks.segments, few.map(1).blocks.segments)
    seeds = [job.arguments[1] for job in sumo.jobs(store.default_config())]
    assert len(set(seeds)) == len(seeds) == 42
