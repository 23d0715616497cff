"""A bundle as its user meets it: on its own, with bad inputs, and damaged."""

import json
import shutil
import subprocess
import sys
import zipfile
from unittest import mock

import jax
import numpy as np
import onnxruntime
import pytest
import safetensors.torch
import torch

from common.bridge import interface, operators, runtime
from common.bridge.export import export
from common.bridge.fidelity import Bundled
from common.bridge.runtime import BundleError, Runtime
from common.errors import InputError
from tests.bridge import toy

# Importing one of these fails, as if it were not installed.
ALONE = (
    "import runpy, sys; sys.modules.update(dict.fromkeys(sys.argv.pop(1).split()));"
    "runpy.run_path('runtime.py', run_name='__main__')"
)
ABSENT = "jax jaxlib flax jaxtyping common experiments"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle é")
    export(toy.Toy(), toy.PARAMS, [toy.observation()], folder)
    return folder


@pytest.fixture
def bundle(original, tmp_path):
    return shutil.copytree(original, tmp_path / "bundle")


def command(folder, *arguments, absent=ABSENT):
    line = [sys.executable, "-I", "-c", ALONE, absent, *arguments]
    return subprocess.run(line, cwd=folder, capture_output=True, text=True, check=False)


def reseal(folder, **changes):
    manifest = json.loads((folder / "manifest.json").read_text()) | changes
    manifest["files"] = {name: runtime.checksum(folder / name) for name in manifest["files"]}
    (folder / "manifest.json").write_text(json.dumps(runtime.sealed(manifest)))


def test_a_bundle_needs_neither_jax_nor_the_project(original):
    verified = json.loads(command(original, "verify").stdout)
    assert (verified["frames"], verified["agreeing"]) == (2, 2)
    timed = command(original, "latency", "--backend=onnx", "--seconds=0.05", absent=f"{ABSENT} torch")
    figures = json.loads(timed.stdout)["all"]
    assert 0 < figures["median_ms"] <= figures["p99_ms"]
    assert len({path.stat().st_mode for path in original.rglob("*.*")}) == 1


def test_a_missing_back_end_is_one_message(original):
    ended = command(original, "verify", absent=f"{ABSENT} torch")
    assert ended.returncode == 1
    assert ended.stderr.startswith("Error: This needs the package torch")


@pytest.mark.parametrize("backend", ["torch", "onnx"])
def test_a_bad_input_gives_no_plan_and_leaves_the_state(original, backend):
    driver, good = Runtime(original, backend), interface.named(toy.observation())
    state, first = good["ego.state"], driver.plan(good)["poses"]
    for name, bad, message in [
        (
            "ego.state",
            state[1:],
            r"'ego.state' is float32 of shape \(20, 11\), but must be float32 of shape \(21, 11\)",
        ),
        ("ego.state", None, "is missing"),
        ("ego.state", state * np.nan, "NaN"),
        ("ego.state", np.full(state.shape, 1e300), "infinity"),
        ("ego.state", np.full(state.shape, 3e38), "plan is not finite"),
        ("ego.state", [[1.0], []], "not an array"),
        ("route.command", 1.5, "is float64"),
        ("route.command", 4, "must be from 0 to 3"),
    ]:
        with pytest.raises(BundleError, match=message):
            driver.plan(good | {name: bad})
    np.testing.assert_allclose(driver.plan(good | {"ego.state": state.tolist()})["poses"], first + 1, atol=1e-6)
    driver.reset()
    np.testing.assert_array_equal(driver.plan(good)["poses"], first)


@pytest.mark.parametrize(
    "name", ["weights.safetensors", "routines.json", "manifest.json", "programs/00_toy.pt2", "programs/00_toy.onnx"]
)
@pytest.mark.parametrize("harm", ["flip", "cut", "remove"])
def test_a_damaged_file_is_named(bundle, name, harm):
    data = (bundle / name).read_bytes()
    (bundle / name).write_bytes({"flip": data[:-5] + bytes([data[-5] ^ 1]) + data[-4:]}.get(harm, data[:100]))
    if harm == "remove":
        (bundle / name).unlink()
    with pytest.raises(BundleError, match=f"{name} is .*damaged"):
        Runtime(bundle, "onnx" if name.endswith("onnx") else "torch")


def test_another_format_is_refused(bundle):
    reseal(bundle, format=2)
    with pytest.raises(BundleError, match="has format 2, but must have 1"):
        Runtime(bundle)


@pytest.mark.parametrize("member", ["00_toy/data/weights/model.pt", "serialized_state_dict.pt"])
def test_nothing_in_a_program_is_unpickled(bundle, member):
    with zipfile.ZipFile(bundle / "programs/00_toy.pt2", "a") as archive:
        archive.writestr(member, b"anything")
    reseal(bundle)
    with pytest.raises(BundleError, match="must hold a graph alone"):
        Runtime(bundle)


def test_verify_notices_other_weights(bundle):
    data = bytearray((bundle / "weights.safetensors").read_bytes())
    data[-700:] = bytes(700)
    (bundle / "weights.safetensors").write_bytes(data)
    reseal(bundle)
    with pytest.raises(BundleError, match="0 of 2 plans"):
        runtime.verify(Runtime(bundle))


def test_aotinductor_is_built_on_the_target(bundle):
    with pytest.raises(BundleError, match="build --backend=aoti"):
        Runtime(bundle, "aoti")
    (package,) = runtime.build(bundle, "aoti").glob("*.pt2")
    assert runtime.verify(Runtime(bundle, "aoti"))["worst_m"] < 1e-5
    reseal(bundle, origin="another run")
    with pytest.raises(BundleError, match="built for another bundle"):
        Runtime(bundle, "aoti")
    assert package.exists()


def test_an_engine_is_given_each_tensor_s_address(original, monkeypatch):
    """ONNX Runtime stands in for TensorRT, and reads and writes at the addresses that the engine was given."""
    bundle, tensorrt, addresses = runtime.Bundle(original), mock.Mock(), {}
    (name,), routine = bundle.programs, bundle.routines["frame_0"]
    session = onnxruntime.InferenceSession(file := bundle.file(f"programs/{name}.onnx"))
    names = [each.name for each in (*session.get_outputs(), *session.get_inputs())]

    def memory(tensor):
        side, place = tensor.name.split("_")
        dtype = np.ctypeslib.as_ctypes_type(bundle.programs[name][f"{side}s"][int(place)]["dtype"])
        return np.reshape((dtype * int(np.prod(tensor.shape))).from_address(addresses[tensor.name]), tensor.shape)

    def execute(stream):
        results = session.run(None, {each.name: memory(each) for each in session.get_inputs()})
        for tensor, result in zip(session.get_outputs(), results, strict=True):
            memory(tensor)[...] = result
        return True

    engine = tensorrt.Runtime().deserialize_cuda_engine()
    engine.configure_mock(num_io_tensors=len(names), get_tensor_name=names.__getitem__)
    engine.create_execution_context().configure_mock(set_tensor_address=addresses.__setitem__, execute_async_v3=execute)
    monkeypatch.setitem(sys.modules, "tensorrt", tensorrt)
    monkeypatch.setattr(torch.cuda, "current_stream", mock.Mock())
    observation, expected, _ = bundle.references()[0]
    values = safetensors.torch.load_file(bundle.file("weights.safetensors"))
    values |= {key: torch.tensor(each) for key, each in (observation | {"state.calls": np.int32(0)}).items()}
    results = runtime.perform(routine, {name: runtime._Engine(file, bundle.programs[name], "cpu")}, values)
    np.testing.assert_allclose(results["poses"], expected, atol=1e-5)


def test_a_bundle_drives_in_the_simulator_with_a_state_for_each_scene(original):
    def plans(planner):
        plan = jax.vmap(lambda state: planner.plan(toy.PARAMS, state, toy.observation(), jax.random.key(0)))
        return jax.tree.leaves(jax.jit(plan)({"calls": np.int32([7, 2])}))

    for found, expected in zip(plans(Bundled(toy.Toy(), Runtime(original))), plans(toy.Toy()), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_export_keeps_no_bundle_that_fails_and_overwrites_none(original, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="must be a new or empty folder"):
        export(toy.Toy(), toy.PARAMS, [toy.observation()], original)
    monkeypatch.setitem(operators._RULES, "layer_norm", lambda x, epsilon: 2 * x)
    with pytest.raises(InputError, match="No bundle was written, because its check on torch failed"):
        export(toy.Toy(), toy.PARAMS, [toy.observation()], tmp_path / "bundle")
    assert not any(tmp_path.iterdir())
