"""A nuPlan log: one SQLite file, whose clock is the lidar's sweeps at 20 Hz."""

import contextlib
import pathlib
import re
import sqlite3
from collections.abc import Iterator, Sequence

import numpy as np

from common.arrays import Array
from common.data import drive
from common.data.nuplan.city import KINDS, heading_of
from common.errors import InputError
from common.scene import Kind, Light

_SWEEP = 50_000  # microseconds
_KIND = " ".join(f"WHEN '{name}' THEN {kind:d}" for name, kind in KINDS.items())
_LIGHT = " ".join(f"WHEN '{light.name.lower()}' THEN {light:d}" for light in (Light.GREEN, Light.YELLOW, Light.RED))
_EGO = """SELECT p.rowid, x, y, qw, qx, qy, qz, vx, vy, acceleration_x, acceleration_y
    FROM lidar_pc p CROSS JOIN ego_pose e ON e.token = p.ego_pose_token"""
_BOXES = f"""SELECT p.rowid, t.rowid, CASE c.name {_KIND} ELSE {Kind.GENERIC:d} END,
    x, y, yaw, vx, vy, b.length, b.width, b.height
    FROM lidar_pc p CROSS JOIN lidar_box b ON b.lidar_pc_token = p.token
    CROSS JOIN track t ON t.token = b.track_token CROSS JOIN category c ON c.token = t.category_token"""
_LIGHTS = f"""SELECT p.rowid, lane_connector_id, CASE status {_LIGHT} ELSE {Light.UNKNOWN:d} END
    FROM traffic_light_status l CROSS JOIN lidar_pc p ON p.token = l.lidar_pc_token WHERE lane_connector_id NOT NULL"""


@contextlib.contextmanager
def opened(file: pathlib.Path) -> Iterator[sqlite3.Connection]:
    """Nothing is written, not even a lock, so the folder may be read-only."""
    try:
        with contextlib.closing(sqlite3.connect(f"{file.as_uri()}?immutable=1&mode=ro", uri=True)) as connection:
            yield connection
    except sqlite3.Error as error:
        raise InputError(f"It cannot be read ({error}); accepted: a whole nuPlan log database.") from error


class Database:
    """Sweeps are numbered in time order. `tick` counts 50 ms from the first, so a dropped sweep leaves a gap."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        log = connection.execute("SELECT map_version FROM log").fetchone()
        sweeps = connection.execute(
            """SELECT p.rowid, p.timestamp, coalesce(s.rowid, -1) FROM lidar_pc p
            LEFT JOIN scene s ON s.token = p.scene_token WHERE p.timestamp NOT NULL ORDER BY p.timestamp"""
        ).fetchall()
        if not log or not sweeps:
            raise InputError("It has no sweeps; accepted: a nuPlan log database with rows in log and lidar_pc.")
        self.map_name = str(log[0]).removesuffix(".gpkg")
        columns: Array = np.array(sweeps).T
        self._row, self.time, self.scene = columns
        self.tick: Array = drive.frames_at(self.time, _SWEEP)
        listed = connection.execute("SELECT rowid, coalesce(roadblock_ids, '') FROM scene")
        self.routes = {row: [int(fid) for fid in re.findall(r"\d+", ids)] for row, ids in listed}
        self._lights = self._table(_LIGHTS).astype(int)

    def drive(self, origin: int, frames: int) -> drive.Drive:
        """Every second sweep from the tick `origin` on. Lights name their connectors by id."""
        since = self.tick - origin
        kept = (since >= 0) & (since < 2 * frames) & (since % 2 == 0)
        order = np.argsort(self._row[kept])
        rows, frame = self._row[kept][order], since[kept][order] // 2
        ego, boxes = (self._table(f"{query} WHERE p.rowid IN ({_listed(rows.tolist())})") for query in (_EGO, _BOXES))
        ego = np.column_stack([ego[:, :3], heading_of(ego[:, 3:7]), ego[:, 7:]])
        lights = self._lights[np.isin(self._lights[:, 0], rows)]
        for table in ego, boxes, lights:
            table[:, drive.FRAME] = frame[np.searchsorted(rows, table[:, 0])]
        return drive.Drive(ego[np.argsort(ego[:, drive.FRAME])], boxes, lights)

    def _table(self, query: str) -> np.ndarray:
        cursor = self._connection.execute(query)
        try:
            return np.array(cursor.fetchall(), float).reshape(-1, len(cursor.description))
        except ValueError as error:
            raise sqlite3.DataError(error) from error


def _listed(numbers: Sequence[int]) -> str:
    return ",".join(map(str, numbers))
