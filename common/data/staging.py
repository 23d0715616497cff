"""Running a source's jobs on every core. Each result waits in a file of its own, not in memory."""

import hashlib
import pathlib
import pickle
from collections.abc import Sequence
from typing import Any, NamedTuple

import loky
import tqdm

from common.data.index import index_of
from common.data.source import Job
from common.errors import InputError

_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_IDLE_SECONDS = 20  # after which a worker leaves, as it must if its parent was killed


class Staged(NamedTuple):
    name: str
    split: str | None
    log_file: pathlib.Path
    map_file: pathlib.Path
    index_file: pathlib.Path


def stage(jobs: Sequence[Job], folder: pathlib.Path, title: str) -> tuple[list[Staged], dict[str, str]]:
    """The recordings in the order of their jobs, and the reason for each job that was skipped."""
    staged, skipped = [], {}
    # Loky's workers are fresh interpreters: they neither fork a running JAX nor import the caller's main module.
    pool = loky.ProcessPoolExecutor(min(loky.cpu_count(), len(jobs)), timeout=_IDLE_SECONDS, env=_ONE_THREAD)
    try:
        results = pool.map(_run, jobs, [folder / str(number) for number in range(len(jobs))])
        for job, result in zip(jobs, tqdm.tqdm(results, title, len(jobs), unit="log"), strict=True):
            if isinstance(result, str):
                skipped[job.name] = result
            else:
                staged += result
    finally:
        pool.shutdown(kill_workers=True)
    return staged, skipped


def load(file: pathlib.Path) -> Any:
    return pickle.loads(file.read_bytes())


def _run(job: Job, stem: pathlib.Path) -> list[Staged] | str:
    staged = []
    try:
        for number, recording in enumerate(job.read(*job.arguments)):
            log_file, index_file = stem.with_suffix(f".{number}.log"), stem.with_suffix(f".{number}.index")
            map_file = stem.with_name(hashlib.sha256(ascii(recording.map_name).encode()).hexdigest())
            log_file.write_bytes(pickle.dumps(recording.log))
            index_file.write_bytes(pickle.dumps(index_of(recording)))
            if not map_file.exists():
                stem.write_bytes(pickle.dumps(recording.map))
                stem.replace(map_file)
            staged.append(Staged(recording.name, job.split, log_file, map_file, index_file))
    except InputError as error:
        return str(error)
    return staged
