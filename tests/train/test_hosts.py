"""Several hosts, and hosts that die. DRIVEJAX_TEST_LONG=1 runs the long forms."""

import csv
import json
import random
import signal
import time

import chex
import pytest

from common.train.run import load_run
from tests.train.pod import LONG, started

STEPS = 300 if LONG else 60


@pytest.fixture(scope="module")
def train(cache_dir):
    def start(folder, *flags, **pod):
        fields = {"data.cache_dir": cache_dir, "first.steps": STEPS, "second.steps": STEPS, "checkpoints": STEPS // 10}
        settings = [f"--config.{name}={value}" for name, value in fields.items()]
        return started(
            "experiments.train", "--config=tests/deep_method.py", f"--workdir={folder}", *settings, *flags, **pod
        )

    return start


def finish(train, folder, *flags, **pod):
    with train(folder, *flags, **pod) as running:
        running.ends_with(0)
    return json.loads((folder / "result.json").read_text())


def weights(result):
    return [stage["params_sha256"] for stage in result["stages"]]


def saved(folder, pattern="*[0-9]"):
    return set(folder.glob(f"checkpoints/*/{pattern}"))


@pytest.fixture(scope="module")
def unbroken(train, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    return folder, finish(train, folder)


@pytest.mark.parametrize("method", ["deep", "planr1", "reflect", "maple"][: 4 if LONG else 1])
def test_two_hosts_give_the_gradients_of_one_device(method):
    with started("tests.train.gradients_on_hosts", method, hosts=2, devices=2) as pod:
        pod.ends_with(0)
        print(pod.printed())
        assert "fsdp=4" in pod.printed()


def test_kills_at_any_moment_change_no_weight(train, unbroken, tmp_path):
    rng, moments = random.Random(0), []
    while len(moments) < (20 if LONG else 3):
        before, kind = saved(tmp_path), len(moments) % 3
        with train(tmp_path) as pod:
            if len(moments) == (9 if LONG else 2):
                assert pod.until(lambda: (tmp_path / f"checkpoints/first/{STEPS}").exists())
            elif kind == 0:
                assert pod.until(lambda before=before: saved(tmp_path) - before and saved(tmp_path, "*tmp*"))
            else:
                assert pod.until(lambda before=before: saved(tmp_path) - before)
                time.sleep(rng.uniform(0, 0.3))
        between = (tmp_path / f"checkpoints/first/{STEPS}").exists() and not any(tmp_path.glob("checkpoints/second/*"))
        moments.append("in a save" if saved(tmp_path, "*tmp*") else "between stages" if between else "in a step")
    result = finish(train, tmp_path)
    print(moments, [stage["resumed_at"] for stage in result["stages"]])
    assert {"in a save", "between stages"} <= set(moments)
    assert weights(result) == weights(unbroken[1])
    assert not saved(tmp_path, "*tmp*") and len(saved(tmp_path)) == 4


def test_a_pod_outlives_a_killed_host_and_a_sigterm_to_one(train, unbroken, tmp_path):
    sharded, pod, folder = "--config.mesh.fsdp=4", {"hosts": 2, "devices": 2}, tmp_path / "broken"
    with train(folder, sharded, **pod) as running:
        assert running.until(lambda: saved(folder))
        running.processes[1].kill()
    with train(folder, sharded, "--config.checkpoints=1", **pod) as running:
        assert running.until(lambda: any(folder.glob("events/second/*")))
        running.processes[1].send_signal(signal.SIGTERM)
        running.ends_with(128 + signal.SIGTERM)
        assert "second is saved" in running.printed(0) and "Run folder" not in running.printed(1)
    result = finish(train, folder, sharded, **pod)
    assert [len(stage["resumed_at"]) for stage in result["stages"]] == [1, 1]
    if LONG:
        assert weights(result) == weights(finish(train, tmp_path / "whole", sharded, **pod))
    chex.assert_trees_all_close(load_run(folder).params, load_run(unbroken[0]).params, atol=2e-4)
    rows = [list(csv.DictReader((each / "reward.csv").open())) for each in (folder, unbroken[0])]
    assert len(rows[0]) == 2 * 11
    for ours, theirs in zip(*rows, strict=True):
        assert float(ours.pop("reward")) == pytest.approx(float(theirs.pop("reward")), abs=1e-3) and ours == theirs


def test_a_second_process_is_refused_and_sigterm_saves(train, tmp_path):
    endless = "--config.first.steps=1000000", "--config.first.epochs=1e6", "--config.checkpoints=1"
    with train(tmp_path, *endless) as first:
        assert first.until((tmp_path / "run.json").exists)
        with train(tmp_path, *endless) as second:
            second.ends_with(1)
            assert "is in use by another process" in second.printed() and "Traceback" not in second.printed()
        assert first.until(lambda: "step/s" in first.printed()) and not saved(tmp_path)
        first.processes[0].send_signal(signal.SIGTERM)
        first.ends_with(128 + signal.SIGTERM)
    assert len(saved(tmp_path)) == 1
