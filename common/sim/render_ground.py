"""The flat part of an image: sky, terrain, road and paint."""

import jax
import jax.numpy as jnp
import numpy as np

from common import geometry, polygons
from common.arrays import Array, Float
from common.roadmap import Area, Block, Control, Marking, RoadMap, Shapes
from common.sim import pinhole, raster

SKY, TERRAIN, ROAD = (190, 210, 230), (140, 150, 110), (50, 50, 50)
CROSSING, WHITE_PAINT, YELLOW_PAINT = (125, 105, 135), (255, 255, 255), (255, 215, 90)
LINE_WIDTH = 0.25
DASH_PERIOD, DASH_SHARE = 6.0, 0.5  # the period is stretched so that each line holds a whole number of them
_DASH_RANGE, _SPARE_STRIPES = 50.0, 128  # beyond either, a dashed line is drawn unbroken and fainter


def road(road_map: RoadMap) -> raster.Edges:
    """The surface that PDMS counts as drivable."""
    blocks, areas = road_map.blocks, road_map.areas
    paved = (areas.kind == Area.INTERSECTION) | (areas.kind == Area.CAR_PARK)
    return raster.join(raster.outlines(blocks, blocks.kind == Block.ROAD), raster.outlines(areas, paved))


def draw(
    road_map: RoadMap, ego: Float[Array, "3"], cameras: pinhole.Pinhole, shape: tuple[int, int]
) -> Float[Array, "camera 3 height width"]:
    """Colours from 0 to 255, for a stack of cameras. Dashes are drawn one by one around the pose `ego`."""
    crossings, stop_lines = road_map.crossings, road_map.stop_lines
    painted = (stop_lines.kind != Control.CROSSING) & (stop_lines.kind != Control.TURN)
    layers = {
        ROAD: road(road_map),
        CROSSING: raster.outlines(crossings, crossings.valid),
        YELLOW_PAINT: _solid_lines(road_map.markings),
        WHITE_PAINT: raster.join(_dashed_lines(road_map.markings, ego), raster.outlines(stop_lines, painted)),
    }
    shares = raster.fill(list(layers.values()), jax.vmap(lambda camera: camera.ground_to_pixels)(cameras), shape)
    land = jax.vmap(lambda line: pinhole.covered(pinhole.distances(pinhole.in_pixels(line), shape)))
    image = np.float32(SKY)[:, None, None]
    for colour, share in zip((TERRAIN, *layers), (land(-cameras.to_rays[:, 2]), *shares.swapaxes(0, 1)), strict=True):
        image = image + share[:, None] * (np.float32(colour)[:, None, None] - image)
    return image


def _stripes(segments: Array, width: Array | float, opacity: Array) -> raster.Edges:
    corners = geometry.corners(geometry.segment_box(segments, width / 2))
    sides = jnp.stack([corners, jnp.roll(corners, -1, axis=1)], axis=2)
    return raster.Edges(sides.reshape(-1, 2, 2), jnp.repeat(opacity.astype(np.float32), 4))


def _solid_lines(markings: Shapes) -> raster.Edges:
    """A double line is drawn as one of twice the width."""
    kind = jnp.append(markings.kind, -1)[polygons.owners(markings)]
    double = kind == Marking.DOUBLE_SOLID
    return _stripes(jnp.asarray(markings.segments), LINE_WIDTH * (1.0 + double), double | (kind == Marking.SOLID))


def _dashed_lines(markings: Shapes, ego: Array) -> raster.Edges:
    """Dashes are counted from the start of each line, so they stay in place as the ego moves."""
    segments, owner = jnp.asarray(markings.segments), polygons.owners(markings)
    if not len(segments):
        return raster.Edges(segments, jnp.zeros(0))
    kind, length = jnp.append(markings.kind, -1)[owner], geometry.norm(segments[:, 1] - segments[:, 0])
    dashed = ((kind == Marking.DASHED) | (kind == Marking.OTHER)) & (length > 0)
    arc = jnp.append(0.0, length.cumsum())
    bounds = arc[markings.offsets]
    total = jnp.maximum(jnp.append(jnp.diff(bounds), 0.0)[owner], 1e-3)
    rate = jnp.maximum(jnp.round(total / DASH_PERIOD), 1.0) / total
    start, periods = (arc[:-1] - bounds[owner]) * rate, jnp.maximum(length * rate, 1e-6)

    near = dashed & (geometry.project_on_segments(ego[:2], segments)[1] < _DASH_RANGE**2)
    extra = jnp.where(near, jnp.floor(start + periods) - jnp.floor(start), 0).astype(np.int32)
    broken = near & (extra.cumsum() <= _SPARE_STRIPES)
    index, left = raster.spread((dashed + extra * broken).cumsum(), jnp.arange(len(segments) + _SPARE_STRIPES))
    dash = (jnp.floor(start[index]) + left)[:, None] + (1 + np.float32([-DASH_SHARE, DASH_SHARE])) / 2
    along = jnp.clip((dash - start[index, None]) / periods[index, None], 0.0, 1.0)
    along = jnp.where(broken[index, None], along, np.float32([0, 1]))
    first, last = segments[index, :1], segments[index, 1:]
    opacity = jnp.where(broken[index], 1.0, DASH_SHARE) * ((left >= 0) & (along[:, 0] < along[:, 1]))
    return _stripes(first + along[..., None] * (last - first), LINE_WIDTH, opacity)
