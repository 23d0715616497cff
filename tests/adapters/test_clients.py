"""The clients, against stand-ins for their harnesses."""

import ast
import dataclasses
import json
import math
import pathlib
from types import SimpleNamespace as Fields

import chex
import numpy as np
import pytest
from PIL import Image

from common import geometry
from common.adapters import clients
from common.data import store
from common.data.loader import Windows
from common.data.nuplan import maps
from common.scene import Command, State, View
from common.sim import cameras, closed_loop
from experiments.benchmarks import nuplan_files
from tests.adapters.planners import Chasing, Counting
from tests.data import recorded_files as files

pytestmark = pytest.mark.usefixtures("in_threads")
SEEING = cameras.with_images(View(history=5, future=40, min_future=40), Chasing)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("harness") / "data"
    nuplan_files.write_maps(folder / "maps", files.town()[0].map)
    return folder


def test_the_clients_keep_to_python_3_7_and_numpy():
    for file in pathlib.Path(clients.__path__[0]).glob("drivejax_*.py"):
        nodes = list(ast.walk(ast.parse(file.read_text(), feature_version=(3, 7))))
        modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
        modules += [each.name for node in nodes if isinstance(node, ast.Import) for each in node.names]
        assert "numpy" in modules and not {name.partition(".")[0] for name in modules} & {"common", "jax", "PIL"}


def nuplan_input(trip, time, iteration):
    log, shift, states, observations = trip.log, np.append(nuplan_files.ORIGIN, 0), [], []
    for at in range(time - 22, time + 1):
        motion = trip.motion[at]
        rates = Fields(
            rear_axle_velocity_2d=Fields(array=motion[3:5]), rear_axle_acceleration_2d=Fields(array=motion[5:])
        )
        car = Fields(vehicle_parameters=None)
        states.append(
            Fields(rear_axle=motion[:3] + shift, dynamic_car_state=rates, time_us=100_003 * at, car_footprint=car)
        )
        rows = trip.others(at, files.BOXES)
        boxes = [
            Fields(
                track_token=str(track),
                tracked_object_type=log.kind[track],
                center=log.pose[row] + shift,
                velocity=Fields(x=log.velocity[row, 0], y=log.velocity[row, 1]),
                box=Fields(**dict(zip(("length", "width", "height"), log.size[track], strict=True))),
            )
            for row, track in zip(rows, log.owner[rows], strict=True)
        ]
        observations.append(Fields(tracked_objects=boxes))
    lights = zip(nuplan_files.LANE_IDS + log.signal_lanes, log.lights[trip.frames[time]], strict=True)
    return Fields(
        iteration=Fields(index=iteration),
        history=Fields(ego_states=states, observations=observations),
        traffic_light_data=[Fields(lane_connector_id=lane, status=status) for lane, status in lights],
    )


def test_nuplans_planner_is_shown_what_training_shows_it(root, serve, client):
    trip, blocks = files.town()[1][0], nuplan_files.block_ids(files.town()[0].map)
    nuplan_files.write_log(root / "val/a.db", trip, blocks, 1, {}, files.BOXES)
    config = files.config_of("nuplan", root)
    windows = Windows(store.prepare(config), "validation", dataclasses.replace(closed_loop.VIEW, newcomers=False), 30)
    address, pilot = serve(Counting(), windows.view, lambda: maps.atlas(config))
    shapes = {"StateSE2": lambda *pose: pose, "StateVector2D": complex, "TimePoint": int}
    simulation, states = "nuplan.planning.simulation", "nuplan.common.actor_state"
    module = client(
        "nuplan",
        {
            f"{states}.ego_state": {"EgoState": Fields(build_from_rear_axle=lambda pose, *rest: (*pose, rest[3]))},
            f"{states}.state_representation": shapes,
            f"{simulation}.observation.observation_type": {"DetectionsTracks": None},
            f"{simulation}.planner.abstract_planner": {"AbstractPlanner": object},
            f"{simulation}.trajectory.interpolated_trajectory": {"InterpolatedTrajectory": np.array},
        },
    )
    planners, route = [module.Planner(address) for _ in range(2)], [str(each) for each in blocks[trip.route(0)]]
    for planner in planners:
        planner.initialize(Fields(map_api=Fields(map_name=nuplan_files.CITY), route_roadblock_ids=[*route, ""]))
    for iteration, time in enumerate(range(25, 150, 20)):
        trajectory = planners[0].compute_planner_trajectory(nuplan_input(trip, time, iteration))
        chex.assert_trees_all_close(pilot.seen, windows[time // 5 - 4].observe(), atol=1e-4)
    ahead = geometry.advance(trip.motion[time, :3], 0.2 * np.arange(41))
    np.testing.assert_allclose(trajectory[:, :2] - nuplan_files.ORIGIN, ahead[:, :2], atol=1e-4)
    np.testing.assert_array_equal(trajectory[:, 3], 100_003 * time + 100_000 * np.arange(41))
    assert pilot.state == 6
    planners[1].compute_planner_trajectory(nuplan_input(trip, 25, 0))
    assert pilot.state == 0


def test_navsims_agent_is_shown_what_training_shows_it(root, serve, client):
    class SensorConfig(Fields):
        build_no_sensors = staticmethod(lambda: Fields(cam_f0=False, lidar_pc=False))

    frames = files.navsim_frames("a", files.town()[1][0])[:16]
    files.write_navsim(root, "test", "a", frames)
    scene = Windows(store.prepare(files.config_of("navsim", root)), "test", SEEING, sample=1)[4]
    modules = {
        "navsim.agents.abstract_agent": {"AbstractAgent": object},
        "navsim.common.dataclasses": {"SensorConfig": SensorConfig, "Trajectory": np.array},
    }
    address, pilot = serve(Chasing(), SEEING)
    module = client("navsim", modules)
    agent = module.Agent(address)
    assert vars(agent.get_sensor_config()) == {"lidar_pc": False} | {
        f"cam_{name}": [2, 3] for name in ("f0", "l0", "r0")
    }
    motion = files.town()[1][0].motion[10:26:5]
    statuses = [
        Fields(ego_pose=pose, ego_velocity=row[3:5], ego_acceleration=row[5:], driving_command=frame["driving_command"])
        for pose, row, frame in zip(geometry.to_local(motion[:, :3], motion[-1, :3]), motion, frames[2:], strict=False)
    ]

    def camera(about):
        image = np.array(Image.open(root / "sensor_blobs/test" / about["data_path"]))
        return Fields(image=image, intrinsics=about["cam_intrinsic"], **about)

    shots = [Fields(**{name.lower(): camera(about) for name, about in each["cams"].items()}) for each in frames[2:6]]
    poses = agent.compute_trajectory(Fields(ego_statuses=statuses, cameras=shots))
    served, trained = (Chasing().sense(each) for each in (pilot.seen, scene.observe()))
    chex.assert_trees_all_equal(served.cameras, trained.cameras)
    chex.assert_trees_all_close((served.ego, served.route), (trained.ego, trained.route), atol=1e-4)
    np.testing.assert_allclose(poses, Chasing().plan({}, None, trained, None)[0].poses, atol=1e-3)
    with pytest.raises(RuntimeError, match="has no cameras"):
        module.Agent(serve(Counting(), View())[0]).initialize()


class Carla:
    """A car and its sensors in CARLA's left-handed world. A red post stands on the road, 8 m ahead of the car."""

    def __init__(self, side):
        """The road runs 25 m along +y, turns a quarter to one side (-1 is left) on a radius of 15 m, and goes on."""
        self.headings = np.pi / 2 + side * ((np.arange(0, 85, 0.5) - 25) / 15).clip(0, np.pi / 2)
        self.road = 300 + 0.5 * np.column_stack([np.cos(self.headings), np.sin(self.headings)]).cumsum(axis=0)
        self.axle, self.yaw, self.speed, self.acceleration = self.road[0].copy(), np.pi / 2, 0.0, 0.0
        turn = 1 if side < 0 else 2
        self.plan = [
            (self.gnss(self.road[at]), Fields(value=option)) for at, option in [(0, 4), (50, turn), (97, 4), (-1, 4)]
        ]

    def gnss(self, place):
        metres = 6378137.0 * math.cos(math.radians(42))
        north = math.log(math.tan(math.radians(45 + 42 / 2))) - place[1] / metres
        return {"lat": 2 * math.degrees(math.atan(math.exp(north))) - 90, "lon": 2 + math.degrees(place[0] / metres)}

    @property
    def progress(self):
        return int(geometry.norm(self.road - self.axle).argmin())

    def sense(self, sensors, rng):
        data = {
            "GPS": np.array([*self.gnss(self.axle).values(), 0]) + rng.normal(0, 5e-6, 3),
            "IMU": np.array([self.acceleration, 0, 9.8, 0, 0, 0, (self.yaw + np.pi / 2) % (2 * np.pi)]),
            "SPEED": {"speed": self.speed},
        }
        data["IMU"][-1] = np.nan if rng.random() < 0.02 else data["IMU"][-1]
        post = complex(*self.road[self.progress + 16] - self.axle) * np.exp(-1j * self.yaw) - 1.4
        for camera in (each for each in sensors if each["type"] == "sensor.camera.rgb"):
            seen = (post - complex(camera["x"], camera["y"])) * np.exp(-1j * math.radians(camera["yaw"]))
            column = camera["width"] / 2 * (1 + seen.imag / seen.real / math.tan(math.radians(camera["fov"]) / 2))
            data[camera["id"]] = np.full((camera["height"], camera["width"], 4), [90, 90, 90, 255], np.uint8)
            data[camera["id"]][:, (abs(np.arange(camera["width"]) - column) < 6) & (seen.real > 0), :3] = 0, 0, 255
        return {name: (0, value) for name, value in data.items()}

    def tick(self, control):
        self.acceleration = 4 * control.throttle - 7 * control.brake - 0.3
        self.speed = max(self.speed + 0.05 * self.acceleration, 0.0)
        self.yaw += 0.05 * self.speed * math.tan(math.radians(70) * control.steer) / 2.86
        self.axle += 0.05 * self.speed * np.array([math.cos(self.yaw), math.sin(self.yaw)])


@pytest.mark.parametrize(("side", "command", "controller"), [(-1, Command.LEFT, "zoo"), (1, Command.RIGHT, "simlingo")])
def test_bench2drives_agent_completes_a_route(serve, client, monkeypatch, tmp_path, side, command, controller):
    world, rng, planner = Carla(side), np.random.default_rng(0), Chasing()
    planner.controller = controller

    class AutonomousAgent:
        _global_plan = world.plan

        def get_metric_info(self):
            return {"location": world.axle.tolist()}

    harness = {"AutonomousAgent": AutonomousAgent, "Track": Fields(SENSORS="SENSORS")}
    module = client(
        "bench2drive", {"carla": {"VehicleControl": Fields}, "leaderboard.autoagents.autonomous_agent": harness}
    )
    monkeypatch.setattr(module, "_WIDTH", 128)
    monkeypatch.setattr(module, "_HEIGHT", 16)
    monkeypatch.setenv("SAVE_PATH", str(tmp_path))
    (address, pilot), agent, record = serve(planner, SEEING), getattr(module, module.get_entry_point())(), []
    agent.setup(f"{address}+an earlier route+this route")
    while world.progress < 150 and len(record) < 500:
        world.tick(control := agent.run_step(world.sense(agent.sensors(), rng), 0.05 * len(record)))
        off_centre = geometry.norm(world.road[world.progress] - world.axle)
        record.append(
            (
                world.progress,
                off_centre,
                control.steer,
                pilot.seen.route.command,
                pilot.seen.ego.state[-1, State.YAW_RATE],
            )
        )
    agent.destroy()

    progress, off_centre, steer, commands, yaw_rate = np.array(record).T
    turning = (progress > 60) & (progress < 85)
    assert progress[-1] >= 150 and off_centre.max() < 1.5
    assert (side * steer[turning] > 0).mean() > 0.9  # CARLA's steering is positive to the right
    assert np.median(yaw_rate[turning]) == pytest.approx(-side * 5 / 15, abs=0.08)
    assert set(commands[turning]) == {command} and set(commands[(progress < 35) | (progress > 100)]) == {
        Command.STRAIGHT
    }
    assert list(json.loads((tmp_path / "this route/metric_info.json").read_text())) == list(
        map(str, range(len(record)))
    )
