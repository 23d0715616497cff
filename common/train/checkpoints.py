"""A stage's checkpoints. They are written in the background, appear only when whole, and load on any devices."""

import contextlib
import copy
import functools
import json
import uuid
import zlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from common import hosts
from common.errors import InputError
from common.files import AnyPath, copy_folder, is_remote, writing
from common.method import Params
from common.train.step import TrainState

Progress = dict[str, Any]
Ended = tuple[Params, Progress]
_KEPT = 2
_COMMIT = "commit_success.txt"  # Orbax's mark of a whole checkpoint in a bucket, which cannot rename a folder


def _items(state: TrainState) -> dict[str, Any]:
    return {"params": state.params, "optimiser": {"step": state.step, "state": state.optimiser}}


def _checksum(tree: Any) -> int:
    """The sum of all words, which does not depend on the sharding. Orbax does not check the arrays that it reads."""
    total, leaves = np.zeros(1, np.uint32), jax.tree.leaves(tree)
    for leaf in leaves:
        on_devices = isinstance(leaf, jax.Array)
        for piece in [s.data for s in leaf.addressable_shards if s.replica_id == 0] if on_devices else [leaf]:
            total += np.asarray(piece).view(f"u{piece.itemsize}").sum(dtype=np.uint32)
    return int((hosts.gather(total) if on_devices else total).sum(dtype=np.uint32))


class Checkpoints:
    """Each step's folder has the Orbax items "params", "optimiser" and "progress". All hosts call every method."""

    def __init__(self, folder: AnyPath) -> None:
        self._folder = epath.Path(folder)

    def _steps(self) -> list[epath.Path]:
        """The whole ones, newest first."""
        numbered = [each for each in self._entries() if each.name.isdigit()]
        whole = [each for each in numbered if not is_remote(each) or (each / _COMMIT).exists()]
        return sorted(whole, key=lambda each: -int(each.name))

    def _entries(self) -> list[epath.Path]:
        return list(self._folder.iterdir()) if self._folder.exists() else []

    @contextlib.contextmanager
    def _reading(self, folder: epath.Path) -> Iterator[None]:
        try:
            yield
        except MemoryError, jax.errors.JaxRuntimeError:
            raise
        except Exception as error:  # Orbax and TensorStore raise many kinds, some of them bare
            raise InputError(f"{folder} is damaged ({str(error).partition('\n')[0][:120]}).") from error

    def _progress(self, folder: epath.Path) -> Progress:
        with self._reading(folder):
            progress = json.loads((folder / "progress" / "metadata").read_text())
            if progress.pop("crc") != _crc(progress):
                raise ValueError("the checksum of its progress differs")
            return progress

    def _verify(self, folder: epath.Path, progress: Progress, items: dict[str, Any]) -> None:
        with self._reading(folder):
            for name, tree in items.items():
                if _checksum(tree) != progress["checksums"][name]:
                    raise ValueError(f"the checksum of its {name} differs")

    def begun(self) -> bool:
        return bool(self._steps())

    def finished(self) -> Ended | None:
        """The final parameters, in this host's memory, if the stage has ended. Damage raises an `InputError`."""
        for folder in self._steps()[:1]:
            if int(folder.name) == (progress := self._progress(folder))["steps"]:
                with self._reading(folder):
                    handler = ocp.PyTreeCheckpointHandler()
                    on_host = jax.tree.map(
                        lambda _: ocp.RestoreArgs(np.ndarray), handler.metadata(folder / "params").tree
                    )
                    params = handler.restore(folder / "params", args=ocp.args.PyTreeRestore(restore_args=on_host))
                self._verify(folder, progress, {"params": params})
                return params, progress
        return None

    def restore(self, like: TrainState) -> tuple[TrainState, Progress] | None:
        """The newest that is intact, with the shapes and shardings of `like`. Damaged ones are moved aside, and named.

        If several are there and none loads, the cause is more likely outside them, so nothing is moved.
        """
        damaged, restored = dict[epath.Path, InputError](), None
        for folder in hosts.together(self._steps):
            try:
                progress = hosts.together(functools.partial(self._progress, folder))
                if fits := progress["shapes"] == _shapes(like):
                    items = hosts.together(functools.partial(self._read, folder, _items(like)))
                    self._verify(folder, progress, items)
            except InputError as error:
                damaged[folder] = error
                continue
            if not fits:
                raise InputError(f"{folder} holds arrays of other shapes than the method has. Use another --workdir.")
            restored = TrainState(items["optimiser"]["step"], items["params"], items["optimiser"]["state"]), progress
            break
        if not restored and len(damaged) > 1:
            raise InputError(
                f"{damaged[folder]} So are the later ones. To train the stage anew, remove {self._folder}."
            )
        for each in damaged.items():
            self._set_aside(*each)
        return restored

    def _read(self, folder: epath.Path, shapes: dict[str, Any]) -> dict[str, Any]:
        with self._reading(folder):
            handler = ocp.StandardCheckpointHandler()
            return {
                name: handler.restore(folder / name, args=ocp.args.StandardRestore(shapes[name])) for name in shapes
            }

    def _set_aside(self, folder: epath.Path, error: InputError) -> None:
        aside = self._folder.parent / "damaged" / f"{self._folder.name}-{folder.name}-{uuid.uuid4().hex[:6]}"

        def move() -> None:
            with writing(aside):
                folder.rename(aside)

        hosts.on_leader(move)
        print(f"{error} It is now {aside}, and the steps since the checkpoint before it are trained again.")

    def adopt(self, other: "Checkpoints") -> None:
        """Replaces these by the last checkpoint of another run, without the optimiser's state."""
        source = other._steps()[0]
        partial = self._folder / (source.name if is_remote(self._folder) else "copy")
        self._folder.rmtree(missing_ok=True)
        for item in "params", "progress":
            copy_folder(source / item, partial / item)
        with writing(partial):
            (partial / _COMMIT).touch() if is_remote(partial) else partial.rename(self._folder / source.name)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            reason = str(error).partition(" [")[0][:300]
            raise InputError(
                f"A checkpoint cannot be written in {self._folder} ({reason}). Earlier ones are intact: make room, "
                "and the same command resumes from the last."
            ) from error

    @functools.cached_property
    def _checkpointer(self) -> ocp.AsyncCheckpointer:
        return ocp.AsyncCheckpointer(ocp.CompositeCheckpointHandler())

    def save(self, step: int, state: TrainState, progress: Progress) -> None:
        """Returns once the arrays have left the devices. `settle` must follow the last save."""
        items = _items(state)
        checksums = {name: _checksum(tree) for name, tree in items.items()}
        progress = copy.deepcopy(progress) | {"shapes": _shapes(state), "checksums": checksums}
        record = ocp.args.JsonSave(progress | {"crc": _crc(progress)})
        arrays = {name: ocp.args.StandardSave(tree) for name, tree in items.items()}
        self.settle()
        with self._writing():
            self._checkpointer.save(self._folder / str(step), ocp.args.Composite(**arrays, progress=record))

    def check(self) -> None:
        """Reports a save that has failed in the background."""
        with self._writing():
            self._checkpointer.check_for_errors()

    def settle(self) -> None:
        """Waits for the last save. Then it removes old checkpoints, and what a kill left half written."""
        with self._writing():
            self._checkpointer.wait_until_finished()
            for stale in set(self._entries()) - set(self._steps()[:_KEPT]) if hosts.leads() else ():
                if stale.name.partition(".")[0].isdigit():
                    stale.rmtree(missing_ok=True)


def _crc(value: object) -> int:
    return zlib.crc32(json.dumps(value, sort_keys=True).encode())


def _shapes(state: TrainState) -> int:
    return _crc([(jax.tree_util.keystr(path), leaf.shape) for path, leaf in jax.tree.leaves_with_path(state)])
