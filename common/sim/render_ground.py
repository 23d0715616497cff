"""The flat part of an image: sky, terrain, road and paint."""

import jax
import jax.numpy as jnp
import numpy as np

from common import geometry, polygons
from common.arrays import Array, Float, Int
from common.roadmap import Area, Block, Control, Marking, RoadMap, Shapes
from common.sim import canvas, pinhole, raster

SKY, TERRAIN, ROAD = (190, 210, 230), (140, 150, 110), (50, 50, 50)
CROSSING, WHITE_PAINT, YELLOW_PAINT = (125, 105, 135), (255, 255, 255), (255, 215, 90)
LINE_WIDTH = 0.25
DASH_PERIOD, DASH_SHARE = 6.0, 0.5  # the period is stretched so that each line holds a whole number of them
_DASH_RANGE, _SPARE_STRIPES = 50.0, 96  # beyond either, a dashed line is drawn unbroken and fainter
_LAYERS = ROAD, CROSSING, YELLOW_PAINT, WHITE_PAINT  # from the bottom up


def road(road_map: RoadMap) -> raster.Edges:
    """The surface that PDMS counts as drivable, as layer 0."""
    blocks, areas = road_map.blocks, road_map.areas
    paved = (areas.kind == Area.INTERSECTION) | (areas.kind == Area.CAR_PARK)
    return raster.join(raster.outlines(blocks, blocks.kind == Block.ROAD, 0), raster.outlines(areas, paved, 0))


def draw(
    road_map: RoadMap, ego: Float[Array, "3"], cameras: pinhole.Pinhole, shape: tuple[int, int]
) -> Int[Array, "camera height width"]:
    """A canvas for each of a stack of cameras. Dashes are drawn one by one around the pose `ego`."""
    crossings, stop_lines = road_map.crossings, road_map.stop_lines
    painted = (stop_lines.kind != Control.CROSSING) & (stop_lines.kind != Control.TURN)
    parts = [
        road(road_map),
        raster.outlines(crossings, crossings.valid, _LAYERS.index(CROSSING)),
        raster.outlines(stop_lines, painted, _LAYERS.index(WHITE_PAINT)),
    ]
    if len(road_map.markings.segments):
        parts.append(_markings(road_map.markings, ego))
    homographies = jax.vmap(lambda camera: camera.ground_to_pixels)(cameras)
    shares = raster.fill(raster.join(*parts), len(_LAYERS), homographies, shape)
    land = pinhole.covered(jax.vmap(pinhole.distances, (0, None))(pinhole.in_pixels(-cameras.to_rays[:, 2]), shape))
    images = canvas.paint(canvas.blank(SKY, land.shape), TERRAIN, land)
    for layer, colour in enumerate(_LAYERS):
        images = canvas.paint(images, colour, shares[:, layer])
    return images


def _markings(markings: Shapes, ego: Array) -> raster.Edges:
    """Solid lines are yellow, and a double one is twice as wide. All others are white and dashed."""
    owner = polygons.owners(markings)
    kind = jnp.append(markings.kind, Marking.SOLID)[owner]
    solid = (kind == Marking.SOLID) | (kind == Marking.DOUBLE_SOLID)
    index, stripes, broken = _cut(markings, owner, ~solid, ego)
    boxes = geometry.segment_box(stripes, jnp.where(kind[index] == Marking.DOUBLE_SOLID, LINE_WIDTH, LINE_WIDTH / 2))
    opacity = jnp.where(solid[index] | broken, 1.0, DASH_SHARE) * (boxes.half_length > 1e-3)
    layer = jnp.where(solid[index], _LAYERS.index(YELLOW_PAINT), _LAYERS.index(WHITE_PAINT))
    corners = geometry.corners(boxes).T
    start, end = corners.reshape(2, -1), jnp.roll(corners, -1, axis=1).reshape(2, -1)
    return raster.Edges(start, end, jnp.tile(opacity, 4), jnp.tile(layer, 4))


def _cut(markings: Shapes, owner: Array, dashed: Array, ego: Array) -> tuple[Array, Array, Array]:
    """Stripes of paint: the segment that each lies on, its ends, and whether it is a dash. Spare ones have no length.

    Dashes are counted from the start of their line, so they stay in place as the ego moves.
    """
    segments = jnp.asarray(markings.segments)
    length = geometry.norm(segments[:, 1] - segments[:, 0])
    arc = jnp.append(0.0, length.cumsum())
    bounds = arc[markings.offsets]
    total = jnp.maximum(jnp.append(jnp.diff(bounds), 0.0)[owner], 1e-3)
    rate = jnp.maximum(jnp.round(total / DASH_PERIOD), 1.0) / total
    start, periods = (arc[:-1] - bounds[owner]) * rate, jnp.maximum(length * rate, 1e-6)

    near = dashed & (geometry.project_on_segments(ego[:2], segments)[1] < _DASH_RANGE**2)
    extra = jnp.where(near, jnp.floor(start + periods) - jnp.floor(start), 0).astype(np.int32).cumsum()
    ends = np.arange(1, len(segments) + 1) + jnp.where(extra <= _SPARE_STRIPES, extra, _SPARE_STRIPES)
    index, left = raster.spread(ends, jnp.arange(len(segments) + _SPARE_STRIPES))
    broken = (near & (extra <= _SPARE_STRIPES))[index]
    dash = (jnp.floor(start[index]) + left)[:, None] + (1 + np.float32([-DASH_SHARE, DASH_SHARE])) / 2
    along = jnp.clip((dash - start[index, None]) / periods[index, None], 0.0, 1.0)
    along = jnp.where(broken[:, None], along * (left >= 0)[:, None], np.float32([0, 1]) * (left == 0)[:, None])
    first, last = jnp.split(segments[index], 2, axis=1)
    return index, first + along[..., None] * (last - first), broken
