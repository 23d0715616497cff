import concurrent.futures
import contextlib
import io
import json
import os
import shutil
import sys

import chex
import numpy as np
import pytest
import tensorflow_datasets as tfds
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
    assert [column.shape for column in validation] == [(0,)] * 9


def test_records_come_back_exactly(prepared):
    config, result, _ = prepared
    for number, job in enumerate(job for job in argoverse.jobs(config) if "bad" not in job.name):
        (recording,) = job.read(*job.arguments)
        assert result.log_name(number) == recording.name
        stored, expected = (result.log(number), result.map(number)), (recording.log, recording.map)
        chex.assert_trees_all_equal(stored, expected, strict=True)


def test_tfds_needs_neither_tensorflow_nor_the_network(prepared):
    assert gcs_utils._is_gcs_disabled and "tensorflow" not in sys.modules
    logs = tfds.builder_from_directory(prepared[1].directory / "drivejax/logs/1.0.0").as_data_source(split="records")
    np.testing.assert_array_equal(logs[1]["kind"]["flat"], prepared[1].log(1).kind)


def test_the_cache_is_used_even_if_the_input_has_moved(prepared, tmp_path, monkeypatch):
    config, result, _ = prepared
    moved = config.copy_and_resolve_references()
    moved.path = str(shutil.copytree(config.path, tmp_path / "moved"))
    moved.sumo.seed = 5
    monkeypatch.delattr(staging.Folder, "stage")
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


@pytest.fixture
def reads(monkeypatch):
    """The names of the logs that are read."""
    names, read = [], argoverse.read
    monkeypatch.setattr(argoverse, "read", lambda name, file: names.append(name) or read(name, file))
    return names


def contents(result):
    return [result.index(split) for split in ("train", "test")], [(result.log(i), result.map(i)) for i in range(2)]


@pytest.mark.parametrize(("step", "calls"), [("write", 3), ("publish", 1)])
def test_an_interrupted_run_goes_on_where_it_stopped(prepared, tmp_path, in_threads, reads, monkeypatch, step, calls):
    config, whole, done = write_two(tmp_path), getattr(records, step), []

    def interrupted(*arguments):
        done.append(whole(*arguments))
        if len(done) == calls:
            raise KeyboardInterrupt

    monkeypatch.setattr(records, step, interrupted)
    with pytest.raises(KeyboardInterrupt):
        store.prepare(config)
    result = store.prepare(config)
    assert reads == (["a", "s", "s"] if step == "write" else ["a", "s"])
    chex.assert_trees_all_equal(contents(result), contents(prepared[1]))
    assert not (result.directory / "unfinished").exists()


def test_shards_share_the_work_and_give_the_same_store(prepared, tmp_path, in_threads, reads, capsys):
    config = write_two(tmp_path)
    for shard in 1, 2, 0:
        store.Preparation(config).do_shard(shard, 3)
    assert reads == ["s", "a"] and "Prepared 0 logs (0 scenes) of shard 2/3" in capsys.readouterr().out
    chex.assert_trees_all_equal(contents(store.prepare(config)), contents(prepared[1]))
    assert len(reads) == 2


def test_runs_that_share_a_cache_prepare_it_once(tmp_path, in_threads, reads):
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        first, second = pool.map(store.prepare, [write_two(tmp_path)] * 2)
    assert first.directory == second.directory and reads == ["a", "s"]


def test_another_format_is_refused(tmp_path):
    (tmp_path / "store.json").write_text(json.dumps({"format": 0}))
    with pytest.raises(InputError, match=f"format 0; accepted: {store.FORMAT_VERSION}"):
        store.Store(tmp_path)


@pytest.mark.parametrize("lost", ["dataset_info.json", "features.json", "*.array_record*"])
def test_a_store_that_has_lost_a_file_is_explained(prepared, tmp_path, lost):
    copy = shutil.copytree(prepared[1].directory, tmp_path / "copy", ignore=shutil.ignore_patterns(lost))
    with pytest.raises(InputError, match=r"cannot be read\. Delete its store"):
        store.Store(copy).log(0)


def test_a_lock_that_cannot_be_taken_is_explained(tmp_path):
    preparation = store.Preparation(write_two(tmp_path))
    (preparation.directory / "lock").mkdir(parents=True)
    with pytest.raises(InputError, match="lock cannot be written"):
        preparation.finish()


def test_one_usable_log_is_not_enough(tmp_path, in_threads):
    files.write_scenario(tmp_path / "logs é", "a")
    files.write_scenario(tmp_path / "logs é", "short", frames=50)
    with pytest.raises(InputError, match=r"(?s)1 usable log; .*at least 2.*Skipped 1.*scenario_short.*no future"):
        store.prepare(config_for(tmp_path))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"source": "waymo"}, r"data.source is 'waymo'; accepted: sumo, argoverse2, nuplan"),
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
