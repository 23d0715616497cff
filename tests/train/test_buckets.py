"""`gs://` folders, on a fake that keeps them in a local folder. Every way to a real client is closed."""

import contextlib
import os
import socket

import pytest
from etils.epath import backend, gpath
from orbax.checkpoint._src.path import gcs_utils

from common import locks
from common.data import staging, store
from common.errors import InputError
from common.files import located
from common.train import run, sweep
from tests import toy_method
from tests.data.argoverse_files import write_scenario
from tests.train.test_sweep import ROOT, TABLE


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """The local folder behind gs://bucket."""

    def local(path):
        return os.fspath(path).replace("gs://", f"{tmp_path}/") if isinstance(path, str | os.PathLike) else path

    class Fake:
        def __getattr__(self, name):
            def call(*arguments, **options):
                assert name != "open" or "a" not in arguments[1], "Objects cannot be appended to."
                found = getattr(backend.os_backend, name)(*map(local, arguments), **options)
                return [each.replace(f"{tmp_path}/", "gs://") for each in found] if name == "glob" else found

            return call

    def forbidden(*_, **__):
        raise AssertionError("A real client was asked for.")

    monkeypatch.setitem(gpath._PREFIX_TO_BACKEND, "gs", Fake())
    monkeypatch.setattr(gcs_utils, "get_kvstore_for_gcs", lambda path: {"driver": "file", "path": local(path)})
    monkeypatch.setattr(gcs_utils, "_get_bucket_info", lambda _: gcs_utils._BucketInfo())
    for owner, name in [
        (gcs_utils, "_get_storage_client"),
        (gcs_utils, "_get_storage_control_client"),
        (gpath, "_get_storage_control_client"),
        (backend.fsspec_backend, "_get_filesystem"),
        (socket.socket, "connect"),
    ]:
        monkeypatch.setattr(owner, name, forbidden)
    monkeypatch.setattr(locks, "_BEAT", 0.1)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "one host"))
    (tmp_path / "bucket").mkdir()
    return tmp_path / "bucket"


def test_a_run_in_a_bucket_resumes_past_a_save_that_was_cut_short(bucket, cache_dir):
    config = toy_method.get_config()
    config.data.cache_dir = str(cache_dir)
    whole = run.train(config, "gs://bucket/run")
    assert {"result.json", "report.html", "reward.csv", "events"} < {each.name for each in (bucket / "run").iterdir()}
    (bucket / "run/checkpoints/second/40/commit_success.txt").unlink()
    assert list(run.load_run("gs://bucket/run").params) == ["first"]
    again = run.train(config, "gs://bucket/run")["stages"][1]
    assert (again["resumed_at"], again["params_sha256"]) == ([32], whole["stages"][1]["params_sha256"])


def test_a_sweep_runs_in_a_bucket(bucket, cache_dir):
    folder = located("gs://bucket/tables")
    jobs = sweep.jobs(TABLE, {"data.cache_dir": str(cache_dir)}, ROOT, folder)[:1]
    sweep.work(jobs, folder)
    assert [len(runs) for runs in sweep.results(jobs).values()] == [1]


def test_logs_in_a_bucket_are_prepared_once_for_all_hosts(bucket, in_threads, monkeypatch):
    for name in "ab":
        write_scenario(bucket / "logs", name)
    config = store.default_config()
    config.update(source="argoverse2", path="gs://bucket/logs", cache_dir="gs://bucket/cache")
    first = store.prepare(config)
    monkeypatch.setenv("XDG_CACHE_HOME", str(bucket.parent / "another host"))
    monkeypatch.delattr(staging.Folder, "stage")
    second = store.prepare(config)
    assert first.fingerprint == second.fingerprint and first.directory != second.directory
    assert (first.log(1).pose == second.log(1).pose).all()
    config.path = "gs://bucket/missing"
    with pytest.raises(InputError, match="gs://bucket/missing"):
        store.prepare(config)


def test_a_live_lease_is_refused_and_a_dead_one_is_taken_over(bucket):
    folder = located("gs://bucket/run")
    with locks.holding(folder), contextlib.ExitStack() as stack, pytest.raises(InputError, match="in use"):
        stack.enter_context(locks.holding(folder))
    (bucket / "run/lock").write_text("killed")
    with locks.holding(folder):
        assert (bucket / "run/lock").read_text() != "killed"
    assert not (bucket / "run/lock").exists()
