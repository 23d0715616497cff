"""Checkpoints that move, break or cannot be written, and gradients that are not finite."""

import resource
import shutil

import chex
import jax.numpy as jnp
import pytest

from common.errors import InputError
from common.train import run
from common.train.monitor import Monitor
from tests import deep_method
from tests.train.pod import started


@pytest.fixture(autouse=True)
def large(monkeypatch):
    deep_method.as_if_large(monkeypatch)


@pytest.fixture
def config(cache_dir):
    config = deep_method.get_config()
    config.data.cache_dir, config.mesh.fsdp = str(cache_dir), 0
    return config


def stop():
    raise KeyboardInterrupt


def interrupt(config, folder, stage, step, action=stop):
    log = Monitor._log

    def logged(self, now):
        if (self._stage.name, now) == (stage, step):
            action()
        log(self, now)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Monitor, "_log", logged)
        run.train(config, folder)


@pytest.fixture(scope="module")
def runs(cache_dir, tmp_path_factory):
    """An unbroken run on four devices, and one that was stopped in its second stage, with checkpoints 12 and 18."""
    config, folder = deep_method.get_config(), tmp_path_factory.mktemp("runs")
    config.data.cache_dir, config.mesh.fsdp = str(cache_dir), 0
    with pytest.MonkeyPatch.context() as patch:
        deep_method.as_if_large(patch)
        run.train(config, folder / "unbroken")
        with pytest.raises(KeyboardInterrupt):
            interrupt(config, folder / "stopped", "second", 20)
    return folder


@pytest.fixture
def stopped(runs, tmp_path):
    return shutil.copytree(runs / "stopped", tmp_path / "run")


def final(folder):
    return run.load_run(folder).params["second"]


@pytest.mark.parametrize(("devices", "microbatches"), [(1, 1), (2, 2), (8, 1)])
def test_a_checkpoint_continues_on_other_devices_with_the_same_batches(config, runs, stopped, devices, microbatches):
    flags = f"--config.data.cache_dir={config.data.cache_dir}", f"--config.second.microbatches={microbatches}"
    with started(
        "experiments.train",
        "--config=tests/deep_method.py",
        f"--workdir={stopped}",
        "--config.mesh.fsdp=0",
        *flags,
        devices=devices,
    ) as pod:
        pod.ends_with(0)
    ours, theirs = (run.load_run(each).progress["second"] for each in (stopped, runs / "unbroken"))
    assert ours["resumed_at"] == [18]
    chex.assert_trees_all_close(ours["curves"], theirs["curves"], rtol=1e-4)
    chex.assert_trees_all_close(final(stopped), final(runs / "unbroken"), atol=1e-5)


def largest_file(folder):
    return max((each for each in folder.rglob("*") if each.is_file()), key=lambda each: each.stat().st_size)


def flip(folder):
    file = largest_file(folder / "params")
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


DAMAGE = {
    "flipped bit": flip,
    "cut short": lambda folder: largest_file(folder / "optimiser").write_bytes(b"cut"),
    "changed record": lambda folder: (file := folder / "progress/metadata").write_text(
        file.read_text().replace("18", "19")
    ),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_is_named_and_the_one_before_it_is_used(config, runs, stopped, capsys, damage):
    DAMAGE[damage](stopped / "checkpoints/second/18")
    assert run.train(config, stopped)["stages"][1]["resumed_at"] == [12]
    assert "second/18 is damaged" in capsys.readouterr().out and any(stopped.glob("checkpoints/damaged/second-18-*"))
    curves = [run.load_run(each).progress["second"]["curves"] for each in (stopped, runs / "unbroken")]
    assert curves[0] == curves[1]
    chex.assert_trees_all_equal(final(stopped), final(runs / "unbroken"))


def test_checkpoints_that_all_fail_to_load_are_left_in_place(config, stopped):
    for step in 12, 18:
        flip(stopped / f"checkpoints/second/{step}")
    with pytest.raises(InputError, match=r"second/12 is damaged.*So are the later ones"):
        run.train(config, stopped)
    assert not (stopped / "checkpoints/damaged").exists()


def test_a_damaged_last_checkpoint_is_never_used_and_is_trained_again(config, runs, tmp_path):
    folder = shutil.copytree(runs / "unbroken", tmp_path / "run")
    flip(folder / "checkpoints/second/30")
    with pytest.raises(InputError, match=r"second/30 is damaged.*Run `train`"):
        run.load_run(folder)
    assert run.train(config, folder)["stages"][1]["resumed_at"] == [24]
    chex.assert_trees_all_equal(final(folder), final(runs / "unbroken"))


def test_a_full_disk_loses_only_the_steps_since_the_last_checkpoint(config, runs, stopped):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        with pytest.raises(InputError, match=r"checkpoint cannot be written.*Earlier ones are intact"):
            interrupt(
                config, stopped, "second", 20, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (6000, usual[1]))
            )
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert run.train(config, stopped)["stages"][1]["resumed_at"] == [18]
    chex.assert_trees_all_equal(final(stopped), final(runs / "unbroken"))


def spoil(monkeypatch, steps):
    """Makes the loss infinite at these steps of 30, counted from 0."""
    loss = deep_method.Work.loss

    def spoilt(self, params, *rest):
        ((total, count),) = loss(self, params, *rest).values()
        bad = jnp.isin(jnp.round(30 * params["progress"]), jnp.array(steps))
        return {"error": (total * jnp.where(bad, jnp.inf, 1), count)}

    monkeypatch.setattr(deep_method.Work, "loss", spoilt)


def test_a_gradient_that_is_not_finite_is_skipped_and_counted(config, stopped, monkeypatch, capsys):
    spoil(monkeypatch, [20, 21, 23])
    stage = run.train(config, stopped)["stages"][1]
    assert stage["skipped_updates"] == 3 and "skipped 3 of its updates" in capsys.readouterr().out
    chex.assert_tree_all_finite(final(stopped))


def test_repeated_ones_stop_the_run_with_its_last_good_checkpoint(config, runs, stopped, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(InputError, match="second diverged by step 26: 5 gradients"):
        spoil(patch, list(range(21, 30)))
        run.train(config, stopped)
    assert sorted(each.name for each in (stopped / "checkpoints/second").iterdir()) == ["12", "18"]
    run.train(config, stopped)
    chex.assert_trees_all_equal(final(stopped), final(runs / "unbroken"))


def test_a_checkpoint_of_other_shapes_is_refused_and_kept(config, stopped, monkeypatch):
    parts = run.with_parts
    monkeypatch.setattr(run, "with_parts", lambda *arguments: parts(*arguments) | {"more": jnp.zeros(2)})
    with pytest.raises(InputError, match="other shapes"):
        run.train(config, stopped)
    assert not (stopped / "checkpoints/damaged").exists()


def test_throughput_is_logged_and_a_profile_is_taken_on_request(config, stopped):
    config.profile = config.eval.loss = True
    first, second = run.train(config, stopped)["stages"]
    assert second["throughput"]["scenes_per_second"] > 0 and 0 <= second["throughput"]["data_wait"] <= 1
    assert any(stopped.glob("events/second/plugins/profile/*/*.xplane.pb"))
    assert 0 < first["held_out"]["error"] < run.load_run(stopped).progress["first"]["curves"][0]["error"]
