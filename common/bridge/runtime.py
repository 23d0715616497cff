"""Drives with an exported planner. It needs NumPy, safetensors and one back end; `manifest.json` lists the inputs.

    from runtime import Runtime

    planner = Runtime(backend="torch")  # or "aoti", "onnx" or "tensorrt"
    poses = planner.plan({"ego.state": ..., ...})["poses"]
    planner.reset()  # before another drive

python runtime.py verify|build|latency [--backend=torch|aoti|onnx|tensorrt] [--device=cpu|cuda]
"""

import argparse
import collections
import functools
import hashlib
import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

FORMAT = 1
BACKENDS = "torch", "aoti", "onnx", "tensorrt"
Arrays = dict[str, np.ndarray]
_HERE = Path(__file__).parent
_BUILT = {"aoti": ".pt2", "tensorrt": ".engine"}


class BundleError(Exception):
    """A bad input, a damaged file or a missing back end. No plan comes with it."""


class NotFiniteError(BundleError):
    """NaN or infinity, in an input or in the plan."""


def _package(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise BundleError(f"This needs the package {name.split('.')[0]}, which cannot be imported: {error}.") from error


def checksum(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**22):
            digest.update(block)
    return digest.hexdigest()


def sealed(record: dict[str, Any]) -> dict[str, Any]:
    """With a checksum of its own contents."""
    contents = {key: value for key, value in record.items() if key != "sha256"}
    return contents | {"sha256": hashlib.sha256(json.dumps(contents, sort_keys=True).encode()).hexdigest()}


class _Folder:
    """Files that are handed out only if they match their manifest."""

    def __init__(self, path: Path, remedy: str) -> None:
        self.path, self._remedy, file = path, remedy, path / "manifest.json"
        try:
            self.manifest = dict(json.loads(file.read_bytes()))
        except (OSError, ValueError, TypeError) as error:
            raise BundleError(f"{file} is missing or damaged. {remedy}") from error
        if self.manifest.get("format") != FORMAT:
            raise BundleError(f"{file} has format {self.manifest.get('format')!r}, but must have {FORMAT}. {remedy}")
        if sealed(self.manifest) != self.manifest:
            raise BundleError(f"{file} is damaged: its checksum differs. {remedy}")

    def file(self, name: str) -> str:
        path = self.path / name
        if not path.is_file() or checksum(path) != self.manifest["files"].get(name):
            raise BundleError(f"{path} is missing or damaged. {self._remedy}")
        return str(path)


class Bundle(_Folder):
    def __init__(self, folder: Path | str = _HERE) -> None:
        super().__init__(Path(folder), "Copy or export the bundle again.")
        schedule = json.loads(Path(self.file("routines.json")).read_bytes())
        self.programs, self.routines = schedule["programs"], schedule["routines"]

    def exported(self, program: str) -> Any:
        """`torch.export.load` would unpickle weights, constants and sample inputs, so a program must hold none."""
        path = self.file(f"programs/{program}.pt2")
        with zipfile.ZipFile(path) as archive:
            held = [name for name in archive.namelist() if "/data/" in name or "/" not in name]  # the old format too
            if any(archive.read(name) not in (b"", b'{"config": {}}') for name in held):
                raise BundleError(f"{path} holds stored objects, but must hold a graph alone. {self._remedy}")
        return _package("torch").export.load(path)

    def built(self, backend: str, device: str) -> Path:
        return self.path / "built" / f"{backend}-{device.partition(':')[0]}"

    def references(self) -> list[tuple[Arrays, np.ndarray, bool]]:
        """Observations, JAX's poses for them, and whether a drive begins there."""
        stacked = _package("safetensors.numpy").load_file(self.file("references.safetensors"))
        poses, first = stacked.pop("poses"), stacked.pop("first").tolist()
        return [({name: rows[i, ...] for name, rows in stacked.items()}, poses[i], first[i]) for i in range(len(first))]


def perform(routine: dict[str, Any], programs: Mapping[str, Callable], values: dict[str, Any]) -> dict[str, Any]:
    for call in routine["calls"]:
        outputs = programs[call["program"]](*(values[name] for name in call["inputs"]))
        values.update(zip(call["outputs"], outputs, strict=True))
    return {key: values[name] for key, name in routine["results"].items()}


def _device(device: str | None) -> str:
    gpus = _package("torch").cuda.device_count()
    accepted = ["cpu", *["cuda"] * bool(gpus), *(f"cuda:{number}" for number in range(gpus))]
    if device not in (None, *accepted):
        raise BundleError(f"The device is {device!r}, but here it must be one of {', '.join(accepted)}.")
    return device or ("cuda" if gpus else "cpu")


class _Onnx:
    """ONNX Runtime, on the CPU."""

    def __init__(self, bundle: Bundle, device: str | None) -> None:
        if device not in (None, "cpu") or bundle.manifest["precision"] == "bfloat16":
            raise BundleError("The onnx back end runs on the CPU, in float32 or float16. Use torch, aoti or tensorrt.")
        onnxruntime, self.routines, self.device = _package("onnxruntime"), bundle.routines, "cpu"
        self.weights = _package("safetensors.numpy").load_file(bundle.file("weights.safetensors"))
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3  # errors
        options.add_session_config_entry("session.force_spinning_stop", "1")  # the sessions take turns
        self.programs = {}
        for name in bundle.programs:
            file = bundle.file(f"programs/{name}.onnx")
            session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
            self.programs[name] = functools.partial(self._call, session, [each.name for each in session.get_inputs()])

    @staticmethod
    def _call(session: Any, names: list[str], *inputs: np.ndarray) -> list[np.ndarray]:
        return session.run(None, {name: inputs[int(name.removeprefix("input_"))] for name in names})

    def run(self, routine: str, inputs: Arrays) -> Arrays:
        return perform(self.routines[routine], self.programs, self.weights | inputs)


class _Torch:
    """Tensors stay on the device from a routine's inputs to its results. With `graph`, a routine is one launch."""

    def __init__(self, bundle: Bundle, backend: str, device: str | None, graph: bool) -> None:
        torch = self._torch = _package("torch")
        self.routines, self.device = bundle.routines, _device(device)
        if backend == "tensorrt" and self.device == "cpu":
            raise BundleError("The tensorrt back end runs on a CUDA device, but the device is 'cpu'.")
        self._stream = None if self.device == "cpu" else torch.cuda.Stream(self.device)
        with torch.cuda.stream(self._stream):
            self.programs = self._load(bundle, backend)
            weights = _package("safetensors.torch").load_file(bundle.file("weights.safetensors"))
            self.values = {name: each.to(self.device, copy=True) for name, each in weights.items()}
            for name, array in (bundle.manifest["inputs"] | bundle.manifest["state"]).items():
                self.values[name] = _zeros(array, self.device)
            # TensorRT allows a context one capture, and the layers share theirs.
            captured = self.routines if graph and self._stream and backend != "tensorrt" else ()
            self._graphs = {name: self._capture(name) for name in captured}

    def _load(self, bundle: Bundle, backend: str) -> dict[str, Callable]:
        if backend == "torch":
            return {name: _Dense(bundle.exported(name).graph_module.forward) for name in bundle.programs}
        remedy = f"Run `python runtime.py build --backend={backend}` on this machine."
        built = _Folder(bundle.built(backend, self.device), remedy)
        if built.manifest["made_for"] != _made_for(bundle, backend, self.device):
            raise BundleError(f"{built.path} was built for another bundle, device or version. {remedy}")
        files = {name: built.file(name + _BUILT[backend]) for name in bundle.programs}
        if backend == "tensorrt":
            return {name: _Engine(file, bundle.programs[name], self.device) for name, file in files.items()}
        load = _package("torch._inductor").aoti_load_package  # its locks would break a capture
        return {name: _Dense(load(file, run_single_threaded=True)) for name, file in files.items()}

    def _perform(self, routine: str) -> dict[str, Any]:
        with self._torch.no_grad():
            return perform(self.routines[routine], self.programs, dict(self.values))

    def _capture(self, routine: str) -> tuple[Any, dict[str, Any]]:
        self._perform(routine)  # loads the kernels, which a capture cannot do
        graph = self._torch.cuda.CUDAGraph()
        with self._torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
            return graph, self._perform(routine)

    def run(self, routine: str, inputs: Arrays) -> Arrays:
        with self._torch.cuda.stream(self._stream):
            for name in self.routines[routine]["inputs"]:
                self.values[name].copy_(self._torch.from_numpy(inputs[name]), non_blocking=True)
            graph, results = self._graphs.get(routine) or (None, self._perform(routine))
            if graph:
                graph.replay()
            results = {key: each.to("cpu", non_blocking=True) for key, each in results.items()}
        if self._stream:
            self._stream.synchronize()
        return {key: each.numpy() for key, each in results.items()}


def _zeros(array: dict[str, Any], device: str) -> Any:
    torch = _package("torch")
    return torch.zeros(array["shape"], dtype=getattr(torch, array["dtype"]), device=device)


class _Dense:
    """A program whose results are laid out as the next expects."""

    def __init__(self, program: Callable) -> None:
        self._program = program

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        return tuple(each.contiguous() for each in self._program(*inputs))


@functools.cache
def _tensorrt_logger(tensorrt: Any) -> Any:
    logger = tensorrt.Logger(tensorrt.Logger.ERROR)
    tensorrt.init_libnvinfer_plugins(logger, "")
    return logger


class _Engine:
    """A TensorRT engine that reads and writes PyTorch's tensors, on the current stream."""

    def __init__(self, file: str, program: dict[str, Any], device: str) -> None:
        tensorrt, self._outputs, self._device = _package("tensorrt"), program["outputs"], device
        self._runtime = tensorrt.Runtime(_tensorrt_logger(tensorrt))
        self._engine = self._runtime.deserialize_cuda_engine(Path(file).read_bytes())
        self._context: Any = None if self._engine is None else self._engine.create_execution_context()
        if self._context is None:
            raise BundleError(f"TensorRT cannot load {file}. Build it again on this machine.")
        self._names = [self._engine.get_tensor_name(number) for number in range(self._engine.num_io_tensors)]

    def __call__(self, *inputs: Any) -> list[Any]:
        torch: Any = _package("torch")
        outputs = [_zeros(each, self._device) for each in self._outputs]
        for name in self._names:
            side, place = name.split("_")
            self._context.set_tensor_address(name, (inputs if side == "input" else outputs)[int(place)].data_ptr())
        if not self._context.execute_async_v3(torch.cuda.current_stream().cuda_stream):
            raise BundleError("TensorRT could not run an engine; its own message is above.")
        return outputs


class Runtime:
    """One planner, for one vehicle. The default device is the GPU if there is one; `graph` replays CUDA graphs."""

    def __init__(
        self, folder: Path | str = _HERE, backend: str = "torch", device: str | None = None, *, graph: bool = True
    ) -> None:
        if backend not in BACKENDS:
            raise BundleError(f"The back end is {backend!r}, but must be one of {', '.join(BACKENDS)}.")
        self.bundle = Bundle(folder)
        self.engine = _Onnx(self.bundle, device) if backend == "onnx" else _Torch(self.bundle, backend, device, graph)
        self.inputs: dict[str, Any] = self.bundle.manifest["inputs"]
        self.frame = "frame_0"  # the routine that made the last plan
        self.reset()

    def reset(self) -> None:
        """Forgets earlier frames."""
        state = self.bundle.manifest["state"]
        self.state = {name: np.array(array["initial"], array["dtype"]) for name, array in state.items()}

    def plan(self, observation: Mapping[str, Any]) -> Arrays:
        """The manifest's outputs for its inputs. Other entries are ignored. An error leaves the state as it was."""
        if not isinstance(observation, Mapping):
            raise BundleError(f"The observation is a {type(observation).__name__}, but must be a dict of arrays.")
        inputs = {name: _checked(name, observation.get(name), each) for name, each in self.inputs.items()} | self.state
        if "choose" in self.bundle.routines:
            self.frame = f"frame_{self.engine.run('choose', inputs)['frame']}"
        results = {name: np.array(each) for name, each in self.engine.run(self.frame, inputs).items()}
        if not all(np.isfinite(each).all() for each in results.values()):
            raise NotFiniteError("The plan is not finite. An input is far out of range, or half precision overflowed.")
        self.state = {name: results.pop(name) for name in self.state}
        return results


def _checked(name: str, given: Any, array: dict[str, Any]) -> np.ndarray:
    dtype, shape = np.dtype(array["dtype"]), tuple(array["shape"])

    def refusal(found: str, accepted: str = f"{dtype} of shape {shape}") -> BundleError:
        return BundleError(f"The input {name!r} {found}, but must be {accepted}.")

    if given is None:
        raise refusal("is missing")
    try:
        given = np.asarray(given)
    except (TypeError, ValueError, RuntimeError) as error:
        raise refusal("is not an array on the host") from error
    if given.shape != shape or given.dtype.kind not in {"f": "fiu", "b": "b"}.get(dtype.kind, "iu"):
        raise refusal(f"is {given.dtype} of shape {given.shape}")
    if dtype.kind == "f" and not (abs(given) <= np.finfo(dtype).max).all():
        raise NotFiniteError(f"The input {name!r} holds NaN or infinity, but must be finite.")
    if dtype.kind in "iu" and ("range" in array or given.dtype != dtype):
        least, most = array.get("range") or (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if given.min() < least or given.max() > most:
            raise refusal(f"runs from {given.min()} to {given.max()}", f"from {least} to {most}")
    return np.require(given, dtype, ["C", "W"])


def distance(poses: np.ndarray, others: np.ndarray) -> float:
    """Between two plans, at the waypoint where it is largest."""
    return float(np.linalg.norm((poses - others)[:, :2], axis=-1).max())


def verify(runtime: Runtime) -> dict[str, Any]:
    """Replays the references. Rounding may tip a near tie to another token, so a few plans are allowed to differ."""
    errors, bounds = [], runtime.bundle.manifest["tolerance"]
    for observation, expected, first in runtime.bundle.references():
        if first:
            runtime.reset()
        errors.append(distance(runtime.plan(observation)["poses"], expected))
    agreeing = [each for each in errors if each <= bounds["metres"]]
    if len(agreeing) < bounds["share"] * len(errors):
        raise BundleError(
            f"{len(agreeing)} of {len(errors)} plans are within {bounds['metres']:.3g} m of JAX's, but "
            f"{bounds['share']:.0%} must be. The largest difference is {max(errors):.3g} m."
        )
    return {
        "frames": len(errors),
        "agreeing": len(agreeing),
        "agreeing_within_m": max(agreeing),
        "worst_m": max(errors),
    }


def latency(runtime: Runtime, frames: Sequence[tuple[Arrays, Any]], seconds: float) -> dict[str, dict[str, float]]:
    """Milliseconds from arrays on the host to a plan on the host, in all and for each kind of frame.

    `frames` are observations, and whether a drive begins there. Their first pass is a warm-up.
    """

    def once() -> Iterable[tuple[str, float]]:
        for observation, first in frames:
            if first:
                runtime.reset()
            began = time.perf_counter()
            runtime.plan(observation)
            yield runtime.frame, 1e3 * (time.perf_counter() - began)

    list(once())
    times: dict[str, list[float]] = collections.defaultdict(list)
    while sum(times["all"]) <= 1e3 * seconds:
        for kind, milliseconds in once():
            times["all"].append(milliseconds)
            times[kind].append(milliseconds)
    figures = {"mean_ms": np.mean, "median_ms": np.median, "p99_ms": functools.partial(np.percentile, q=99)}
    return {
        kind: {"frames": len(each)} | {name: round(float(figure(each)), 3) for name, figure in figures.items()}  # type: ignore[operator]
        for kind, each in times.items()
    }


def _made_for(bundle: Bundle, backend: str, device: str) -> list[str]:
    library, torch = _package("torch" if backend == "aoti" else backend), _package("torch")
    chip = os.uname().machine if device == "cpu" else torch.cuda.get_device_name(device)
    return [bundle.manifest["sha256"], chip, str(library.__version__)]


def build_engine(tensorrt: Any, onnx_file: str) -> bytes:
    """Types come from the graph. TensorRT 10 must be told so; 11 ignores the flag."""
    logger = _tensorrt_logger(tensorrt)
    builder = tensorrt.Builder(logger)
    network = builder.create_network(1 << int(tensorrt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser, config = tensorrt.OnnxParser(network, logger), builder.create_builder_config()
    if not parser.parse_from_file(onnx_file):
        raise BundleError(f"TensorRT cannot read {onnx_file}: {parser.get_error(0).desc()}")
    config.clear_flag(tensorrt.BuilderFlag.TF32)  # geometry needs all of float32
    engine = builder.build_serialized_network(network, config)
    if engine is None:
        raise BundleError(f"TensorRT cannot build {onnx_file}; its own message is above.")
    return bytes(engine)


def _build_program(bundle: Bundle, backend: str, device: str, target: Path) -> None:
    torch = _package("torch")
    if device != "cpu":
        torch.cuda.set_device(torch.device(device).index or 0)
    if backend == "tensorrt":
        target.write_bytes(build_engine(_package("tensorrt"), bundle.file(f"programs/{target.stem}.onnx")))
        return
    # Traced again on the device, whose attention kernels have their own layouts.
    program = _Dense(bundle.exported(target.stem).graph_module.forward)
    module = type("Program", (torch.nn.Module,), {"forward": lambda _, *inputs: program(*inputs)})()
    exported = torch.export.export(module, tuple(_zeros(x, device) for x in bundle.programs[target.stem]["inputs"]))
    _package("torch._inductor").aoti_compile_and_package(exported, package_path=str(target))


def build(folder: Path | str = _HERE, backend: str = "tensorrt", device: str | None = None) -> Path:
    """Compiles each program for this machine, in a process of its own. An earlier build stays until it ends."""
    if backend not in _BUILT:
        raise BundleError(f"The back end is {backend!r}, but only {' and '.join(_BUILT)} are built.")
    bundle, device = Bundle(folder), _device(device)
    record = {"format": FORMAT, "made_for": _made_for(bundle, backend, device)}
    if backend == "tensorrt" and device == "cpu":
        raise BundleError("TensorRT builds on the CUDA device that will run the engines, but the device is 'cpu'.")
    command = [sys.executable, bundle.file("runtime.py"), "build", f"--backend={backend}", f"--device={device}"]

    def compile_one(target: Path) -> str:
        environment = {"TORCHINDUCTOR_COMPILE_THREADS": "4"} | dict(os.environ)
        done = subprocess.run([*command, f"--one={target}"], env=environment, capture_output=True, text=True)
        if done.returncode:
            raise BundleError(f"Building {target.stem} failed:\n{done.stderr[-4000:]}")
        return checksum(target)

    final = bundle.built(backend, device)
    final.parent.mkdir(exist_ok=True)
    largest_first = sorted(bundle.programs, key=lambda name: -bundle.programs[name]["operations"])
    jobs = 1 if backend == "tensorrt" else max((os.cpu_count() or 1) // 2, 1)  # TensorRT times kernels as it builds
    with tempfile.TemporaryDirectory(dir=final.parent) as scratch, ThreadPoolExecutor(jobs) as pool:
        (fresh := Path(scratch) / "fresh").mkdir()
        targets = [fresh / (name + _BUILT[backend]) for name in largest_first]
        files = dict(zip((each.name for each in targets), pool.map(compile_one, targets), strict=True))
        (fresh / "manifest.json").write_text(json.dumps(sealed(record | {"files": files})))
        if final.exists():
            final.rename(Path(scratch) / "old")
        return fresh.rename(final)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=("verify", "build", "latency"))
    parser.add_argument("--backend", choices=BACKENDS, help="by default torch, and tensorrt for build")
    parser.add_argument("--device", help="cpu, cuda or cuda:N; by default the GPU if there is one")
    parser.add_argument("--no-graph", action="store_true", help="launch each kernel, instead of replaying a CUDA graph")
    parser.add_argument("--seconds", type=float, default=5.0, help="how long latency measures")
    parser.add_argument("--one", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    try:
        if given.one:
            _build_program(Bundle(), given.backend, given.device, given.one)
        elif given.command == "build":
            print(f"Built {build(_HERE, given.backend or 'tensorrt', given.device)}. Check it with `verify`.")
        else:
            runtime = Runtime(_HERE, given.backend or "torch", given.device, graph=not given.no_graph)
            if given.command == "verify":
                report = verify(runtime)
            else:
                report = latency(runtime, [each[::2] for each in runtime.bundle.references()], max(given.seconds, 0))
            print(json.dumps({"backend": given.backend or "torch", "device": runtime.engine.device} | report))
    except (BundleError, OSError) as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
