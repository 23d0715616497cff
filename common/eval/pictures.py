"""Plotly figures: learning curves, and bird's-eye replays with a time slider."""

import base64
import io
import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from einops import rearrange
from PIL import Image

from common import geometry
from common.arrays import Float, UInt8
from common.method import Replay
from common.roadmap import Shapes
from common.scene import DT, Kind, Light, Scene

Figure = dict[str, Any]

_SECONDS_PER_FRAME = 0.3  # at least; the moments of failure are frames too
_MARGIN = 25.0  # metres shown around the ego's path
_RED = "#d62728"
_NOTES = ("#e6550d", "#e377c2", "#17becf", "#8c564b", "#bcbd22")
_BOXES = {
    "vehicle": ((Kind.VEHICLE,), "#9aa5b1"),
    "pedestrian or cyclist": ((Kind.PEDESTRIAN, Kind.BICYCLE), "#9467bd"),
    "obstacle": (tuple(Kind)[Kind.CONE :], "#ff9f1c"),
}
_LAYOUT: dict[str, Any] = {
    "margin": {"l": 40, "r": 10, "t": 40, "b": 30},
    "font": {"size": 12},
    "plot_bgcolor": "white",
    "legend": {"tracegroupgap": 0},
}


def curve(points: list[dict[str, int | float]], name: str) -> Figure:
    line = {"x": [point["step"] for point in points], "y": [point[name] for point in points], "mode": "lines"}
    return {"data": [line], "layout": _LAYOUT | {"title": {"text": name}, "width": 290, "height": 190}}


def _path(lines: Float[np.ndarray, "line point 2"]) -> dict[str, list]:
    """Separate lines as one trace, with gaps between them. It is never empty, or Plotly would keep the last frame's."""
    points = np.pad(lines.astype(float).round(2), ((0, 0), (0, 1), (0, 0)), constant_values=np.nan).reshape(-1, 2)
    x, y = ([value if math.isfinite(value) else None for value in column] for column in points.T.tolist())
    return {"x": x or [None], "y": y or [None]}


def _style(name: str, colour: str, width: float = 1.0, **more: Any) -> dict[str, Any]:
    line = {"color": colour, "width": width, "dash": more.pop("dash", "solid"), "simplify": False}
    return {"name": name, "legendgroup": name, "mode": "lines", "hoverinfo": "skip", "line": line, **more}


def _segments(shapes: Shapes, wanted: np.ndarray | None = None) -> Float[np.ndarray, "line 2 2"]:
    chosen = shapes.segment_valid if wanted is None else np.append(wanted, False)[shapes.owner]
    return shapes.segments[chosen]


def _still(scene: Scene, replay: Replay) -> list[dict[str, Any]]:
    lanes = scene.map.lanes
    on_route = scene.route.holds(lanes.block)
    logged = geometry.advance(scene.ego.pose, scene.ego.body.axle_to_centre)[scene.present :, :2]
    logged = logged[scene.ego.valid[scene.present :]][: (replay.valid.shape[1] - 1) * replay.stride + 1]
    return [
        _path(_segments(lanes.centre, ~on_route)) | _style("lane", "#dde1e6"),
        _path(_segments(lanes.centre, on_route)) | _style("route", "#cfe3f7", 4.0),
        _path(_segments(scene.map.road_edges)) | _style("road edge", "#555"),
        _path(logged[None]) | _style("logged driver", "#2ca02c", 1.5, dash="dot"),
        _path(replay.centre[:1, replay.valid[0], :2]) | _style("driven", "#1f77b4", 1.5),
        *(
            _path(lines) | _style(name, colour, mode="lines+markers", marker={"size": 5}, zorder=1)
            for (name, lines), colour in zip((replay.notes or {}).items(), itertools.cycle(_NOTES))
        ),
    ]


def views(images: UInt8[np.ndarray, "frame camera height width 3"]) -> str:
    """A picture's address: cameras side by side, and frames one above the other."""
    file = io.BytesIO()
    Image.fromarray(
        rearrange(np.pad(images, [(0, 0)] * 2 + [(0, 1)] * 2 + [(0, 0)]), "t n h w c -> (t h) (n w) c")
    ).save(file, "png")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


def _moving(scene: Scene, replay: Replay, step: int, shown: np.ndarray) -> list[dict[str, Any]]:
    """Each box has a point at its nose."""
    corners = geometry.corners(geometry.box(replay.centre[:, step], replay.size))
    ends = [(corners[:, i] * 4 + corners[:, j]) / 5 for i, j in ((0, 1), (3, 2))]
    outline = np.stack([ends[0], corners[:, 1], corners[:, 2], ends[1], corners[:, (0, 3)].mean(axis=1), ends[0]], 1)
    there = replay.valid[:, step] & shown & (np.arange(len(shown)) > 0)
    red = scene.lights[:, scene.present + step * replay.stride] == Light.RED
    traces = [_path(_segments(scene.map.lanes.centre, red & scene.route.holds(scene.map.lanes.block)))]
    traces += [_path(outline[there & np.isin(replay.kind, kinds)]) for kinds, _ in _BOXES.values()]
    traces += [
        _path(outline[:1]),
        _path(np.zeros((0, 1, 2)) if replay.plans is None else replay.plans[step, None, :, :2]),
    ]
    failed = {rule: int(at) for rule, at in replay.failures.items() if 0 <= at <= step}
    marks = replay.centre[0, list(failed.values()), :2]
    labels = ["<br>" * i + f"{rule}, {at * replay.stride * DT:.1f} s" for i, (rule, at) in enumerate(failed.items())]
    return [*traces, _path(marks[None]) | {"text": [*labels, ""]}]


def _moving_styles() -> list[dict[str, Any]]:
    boxes = {name: colour for name, (_, colour) in _BOXES.items()} | {"ego": "#1f77b4"}
    mark = {"symbol": "circle-open", "size": 26, "color": _RED, "line": {"width": 2}}
    failure = {"mode": "markers+text", "marker": mark, "textposition": "bottom center", "textfont": {"color": _RED}}
    return [
        _style("red light", "#f5a3a3", 4.0),
        *(_style(name, colour, fill="toself", fillcolor=colour) for name, colour in boxes.items()),
        _style("plan", "#00bcd4", 2.5),
        _style("failure", _RED) | failure,
    ]


def replays(scene: Scene, drives: Mapping[str, Replay]) -> Figure:
    """The same scene as several planners drove it, side by side. It opens at the first failure."""
    first = next(iter(drives.values()))
    last, seconds = int(first.valid[0].sum()) - 1, first.stride * DT
    failures = sorted(int(at) for drive in drives.values() for at in drive.failures.values() if 0 <= at <= last)
    steps = sorted({*range(0, last, max(round(_SECONDS_PER_FRAME / seconds), 1)), last, *failures})
    opening = failures[0] if failures else last
    path = np.nan_to_num(np.concatenate([drive.centre[0, : last + 1, :2] for drive in drives.values()]))
    low, high = path.min(axis=0) - _MARGIN, path.max(axis=0) + _MARGIN

    data: list[dict[str, Any]] = []
    frames: list[dict[str, Any]] = [{"name": str(step), "data": [], "traces": []} for step in steps]
    layout: dict[str, Any] = _LAYOUT | _controls(steps, opening, seconds) | {"height": 470, "annotations": []}
    for panel, (title, drive) in enumerate(drives.items()):
        x, y = (f"{axis}{panel + 1 if panel else ''}" for axis in "xy")
        near = (np.abs(drive.centre[..., :2] - (low + high) / 2) < (high - low) / 2 + _MARGIN).all(axis=-1)
        shown, still = (near & drive.valid).any(axis=1), _still(scene, drive)
        moving = [a | b for a, b in zip(_moving(scene, drive, opening, shown), _moving_styles(), strict=True)]
        for frame, step in zip(frames, steps, strict=True):
            frame["data"] += _moving(scene, drive, step, shown)
            frame["traces"] += range(len(data) + len(still), len(data) + len(still) + len(moving))
        data += [trace | {"xaxis": x, "yaxis": y, "showlegend": panel == 0} for trace in still + moving]
        domain = [panel / len(drives) + 0.005, (panel + 1) / len(drives) - 0.005]
        bare = {"showticklabels": False, "showgrid": False, "zeroline": False, "showline": True, "mirror": True}
        layout[f"xaxis{x[1:]}"] = bare | {"domain": domain, "anchor": y, "range": [float(low[0]), float(high[0])]}
        layout[f"yaxis{y[1:]}"] = bare | {"anchor": x, "scaleanchor": x, "range": [float(low[1]), float(high[1])]}
        place = {
            "x": sum(domain) / 2,
            "y": 1,
            "xref": "paper",
            "yref": "paper",
            "xanchor": "center",
            "yanchor": "bottom",
        }
        layout["annotations"].append(place | {"text": title, "showarrow": False})
    return {"data": data, "layout": layout, "frames": frames}


def _controls(steps: list[int], opening: int, seconds: float) -> dict[str, Any]:
    def show(frames: list[str | None] | None, pause: float) -> dict[str, Any]:
        timing = {"frame": {"duration": pause, "redraw": False}, "transition": {"duration": 0}, "mode": "immediate"}
        return {"method": "animate", "args": [frames, timing]}

    pause = 500 * max(seconds, _SECONDS_PER_FRAME)  # milliseconds: twice real time
    buttons = [show(None, pause) | {"label": "Play"}, show([None], 0.0) | {"label": "Pause"}]
    ticks = [show([str(step)], 0.0) | {"label": f"{step * seconds:.1f} s"} for step in steps]
    slider = {
        "steps": ticks,
        "active": steps.index(opening),
        "x": 0.14,
        "len": 0.86,
        "y": 0,
        "transition": {"duration": 0},
    }
    return {
        "updatemenus": [
            {"type": "buttons", "direction": "left", "buttons": buttons, "x": 0, "y": -0.06, "xanchor": "left"}
        ],
        "sliders": [slider],
    }
