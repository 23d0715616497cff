"""Running a source's jobs on every core. Each result waits in files of its own, so a kill loses only running jobs."""

import collections
import hashlib
import pathlib
import pickle
from collections.abc import Mapping
from typing import NamedTuple

import loky
import tqdm

from common.data import records
from common.data.index import Index, index_of, joined
from common.data.source import Job, Omitted
from common.errors import InputError
from common.files import replacing

WORKER = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "JAX_PLATFORMS": "cpu"}
_IDLE_SECONDS = 20  # after which a worker leaves, as it must if its parent was killed


class Entry(NamedTuple):
    """A recording that has been staged."""

    name: str
    group: str
    map_file: str
    windows: int


class Staged(NamedTuple):
    """What a job came to. It was skipped if it has no entries."""

    entries: list[Entry]
    omitted: dict[str, int]
    reason: str = ""


class Folder:
    """Job n has the files `n.logs` and `n.index` and, once those are whole, `n.done`."""

    def __init__(self, path: pathlib.Path) -> None:
        self.path = path

    def logs(self, number: int) -> pathlib.Path:
        return self.path / f"{number}.logs"

    def index(self, number: int) -> tuple[Index, dict[str, str]]:
        """A job's rows, in the order of its entries, and the layouts of its records."""
        return pickle.loads((self.path / f"{number}.index").read_bytes())

    def stage(self, jobs: Mapping[int, Job], title: str) -> dict[int, Staged]:
        """Runs the jobs that have not ended yet."""
        done = {number: self.path / f"{number}.done" for number in jobs}
        left = [number for number in jobs if not done[number].exists()]
        # Loky's workers are fresh interpreters: they neither fork a running JAX nor import the caller's main module.
        pool = loky.ProcessPoolExecutor(min(loky.cpu_count(), len(left) or 1), timeout=_IDLE_SECONDS, env=WORKER)
        try:
            running = loky.as_completed([pool.submit(self._run, number, jobs[number]) for number in left])
            for ended in tqdm.tqdm(running, title, len(jobs), initial=len(jobs) - len(left), unit="log"):
                ended.result()
        except loky.BrokenProcessPool as error:
            raise InputError(
                "A worker was killed, probably for lack of memory. Finished work is kept: run the command again with "
                "fewer workers, such as LOKY_MAX_CPU_COUNT=2."
            ) from error
        finally:
            pool.shutdown(kill_workers=True)
        return {number: pickle.loads(file.read_bytes()) for number, file in done.items()}

    def _run(self, number: int, job: Job) -> None:
        """Only reading may skip a job. A failure to write ends the run, and the job is tried again in the next."""
        entries, logs, indices, maps, omitted = [], [], [], {}, collections.Counter[str]()
        try:
            for item in job.read(*job.arguments):
                if isinstance(item, Omitted):
                    omitted[item.what] += item.number
                    continue
                map_file = hashlib.sha256(ascii(item.map_name).encode()).hexdigest()
                maps[map_file] = item.map
                logs.append(records.encode(item.log))
                indices.append(index_of(item))
                entries.append(Entry(item.name, item.group or item.name, map_file, len(indices[-1].log)))
                layouts = {"logs": records.layout(item.log), "maps": records.layout(item.map)}
            if not entries:
                found = "".join(f", only {what}" for what in +omitted)
                raise InputError(f"It holds no usable scene{found}; accepted: a log with at least one.")
        except InputError as error:
            return self._save(f"{number}.done", Staged([], {}, str(error)))
        for map_file, road_map in maps.items():
            if not (self.path / map_file).exists():
                records.write(self.path / map_file, [records.encode(road_map)])
        records.write(self.logs(number), logs)
        self._save(f"{number}.index", (joined(indices), layouts))
        return self._save(f"{number}.done", Staged(entries, +omitted))

    def _save(self, name: str, value: object) -> None:
        with replacing(self.path / name) as partial:
            partial.write_bytes(pickle.dumps(value))
