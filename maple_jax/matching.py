"""Hungarian matching of queries to labels, the losses of perception, and its accuracy."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from common import geometry
from common.arrays import Array, Bool, Float, Int
from common.method import Terms, term
from maple_jax.percept import Line, Lines, Objects, Percept, Signal
from maple_jax.perception import Detections, box_code

_BOX_WEIGHTS = 0.25 * np.float32([2, 2, 1, 1, 1, 1, 1, 0.2, 0.2])
_OBJECT_FOCAL, _LINE_FOCAL, _LIGHT_FOCAL, _POINT_WEIGHT, _MOTION_WEIGHT = 2.0, 1.5, 2.0, 0.02, 0.25
_FORBIDDEN = 1e5  # above any cost
_SAME_OBJECT = 4.0  # metres between a detection and its label, beyond which it is a phantom
_FOUND_OBJECT, _FOUND_POINT = 2.0, 1.0  # metres, for the accuracies


class Labels(NamedTuple):
    objects: Objects
    track: Int[Array, "object"]  # rows of the scene's objects
    motion: Float[Array, "object waypoint 2"]
    motion_valid: Bool[Array, "object waypoint"]
    lines: Lines


def _focal(logits: Array, wanted: Array) -> Array:
    return optax.sigmoid_focal_loss(logits, wanted, alpha=0.25, gamma=2.0)


def match(
    logits: Float[Array, "query kind"],
    kind: Int[Array, "label"],
    valid: Bool[Array, "label"],
    error: Float[Array, "label query"],
) -> tuple[Bool[Array, "label query"], Float[Array, ""]]:
    """The pairs of least loss, and that loss: their `error`, and the focal loss of every query."""
    absent = _focal(logits, jnp.zeros_like(logits))
    cost = (_focal(logits, jnp.ones_like(logits)) - absent).T[kind] + error
    # A cost that is not finite would never let the search end.
    finite = jnp.nan_to_num(jax.lax.stop_gradient(cost), nan=0.0).clip(-1e4, 1e4)
    # An empty label gets a column of its own. Among equal costs its search would visit every query that is taken.
    spare = jnp.where(np.eye(len(valid), dtype=bool) & ~valid, 0.0, _FORBIDDEN)
    padded = jnp.column_stack([jnp.where(valid[:, None], finite, _FORBIDDEN), spare])
    pairs = jnp.zeros(cost.shape, bool).at[optax.assignment.hungarian_algorithm(padded)].set(True, mode="drop")
    return pairs, absent.sum() + cost.sum(where=pairs)


def losses(found: Detections, labels: Labels) -> tuple[Terms, Int[Array, "query"]]:
    """The four heads' losses, and the scene's object that each query has found, or -1."""
    objects, lines = labels.objects, labels.lines
    error = (abs(box_code(objects)[:, None] - found.boxes) * _BOX_WEIGHTS).sum(axis=-1)
    pairs, detection = match(found.object_logits, objects.type, objects.valid, error / _OBJECT_FOCAL)
    moved = abs(found.motion[pairs.argmax(axis=1)] - labels.motion).sum(axis=-1)
    near = pairs & (geometry.norm(objects.pose[:, None, :2] - found.boxes[:, :2]) < _SAME_OBJECT)
    track = jnp.where(near, labels.track[:, None], -1).max(axis=0)

    forward, backward = (
        abs(each[:, None] - found.points).sum((2, 3)) for each in (lines.points, lines.points[:, ::-1])
    )
    error = jnp.where(
        (lines.kind < Line.CENTRE)[:, None], jnp.minimum(forward, backward), forward
    )  # paint has no sense
    pairs, mapped = match(found.line_logits, lines.kind, lines.valid, error * _POINT_WEIGHT / _LINE_FOCAL)
    wanted = jnp.column_stack([jax.nn.one_hot(lines.signal, len(Signal)), lines.governs])
    lit, moving = _focal(found.light_logits[pairs.argmax(axis=1)], wanted).sum(axis=-1), labels.motion_valid
    return {
        "detection": (_OBJECT_FOCAL * detection, objects.valid.sum()),
        "motion": term(_MOTION_WEIGHT * moved, moving),
        "map": (_LINE_FOCAL * mapped, lines.valid.sum()),
        # Lines without a signal are many and easy, so they add to the sum but not to the count.
        "light": (_LIGHT_FOCAL * lit.sum(where=lines.valid), (lines.valid & (lines.signal != Signal.NONE)).sum()),
    }, track


def accuracy(percept: Percept, labels: Labels) -> dict[str, Float[Array, ""]]:
    """F1 of boxes and of points on lines, each within a tolerance of a label of its class; and whether the signal that
    governs the ego, or its absence, was read."""
    ours, theirs = percept.objects, labels.objects
    close = geometry.norm(theirs.pose[:, None, :2] - ours.pose[:, :2]) < _FOUND_OBJECT
    close &= (theirs.type[:, None] == ours.type) & theirs.valid[:, None] & ours.valid
    hits, claims = close[optax.assignment.hungarian_algorithm(-close.astype(jnp.float32))].sum(), ours.valid.sum()
    total = claims + theirs.valid.sum()
    precision, recall = _covered(percept.lines, labels.lines), _covered(labels.lines, percept.lines)
    return {
        "detection_f1": jnp.where(total > 0, 2 * hits / jnp.maximum(total, 1), 1.0),
        "map_f1": 2 * precision * recall / jnp.maximum(precision + recall, 1e-6),
        "signal_accuracy": (_governing(percept.lines) == _governing(labels.lines)).astype(jnp.float32),
    }


def _covered(lines: Lines, by: Lines) -> Float[Array, ""]:
    squared = geometry.project_on_segments(lines.points[:, :, None, None], by.segments)[1].min(axis=-1)
    near = ((squared < _FOUND_POINT**2) & by.valid & (lines.kind[:, None, None] == by.kind)).any(axis=-1)
    return near.mean(axis=1).sum(where=lines.valid) / jnp.maximum(lines.valid.sum(), 1)


def _governing(lines: Lines) -> Int[Array, ""]:
    distance = jnp.where(lines.valid & lines.governs, geometry.norm(lines.points.mean(axis=1)), jnp.inf)
    return jnp.where(distance.min() < jnp.inf, lines.signal[distance.argmin()], Signal.NONE)
