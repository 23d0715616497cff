"""Real images at a planner's size. Training reads them from their files, and the plan server from a request."""

import functools
import os
import pathlib
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from PIL import Image

from common.arrays import Float, Int
from common.data.log import Film
from common.errors import InputError
from common.scene import Cameras, Sight
from common.sim.cameras import nearest_cameras


def film_of(
    root: pathlib.Path,
    shots: Mapping[int, Sequence[pathlib.Path]],
    intrinsics: Float[np.ndarray, "camera 3 3"],
    camera_to_ego: Float[np.ndarray, "camera 4 4"],
) -> Film:
    """`shots` has a path below `root` for each frame and camera. Frames that lack a file are left out."""
    listing = functools.cache(lambda folder: {file.name for file in (root / folder).glob("*")})
    kept = {frame: files for frame, files in shots.items() if all(file.name in listing(file.parent) for file in files)}
    if not kept:
        return Film()
    names = np.array([[os.fsencode(file) for file in files] for files in kept.values()])[..., None].view(np.uint8)
    return Film(np.array(list(kept), np.int32), names, intrinsics.astype(np.float32), camera_to_ego.astype(np.float32))


def cameras_of(
    sight: Sight,
    ages: Int[np.ndarray, "shot"],
    picture: Callable[[int, int], Image.Image],
    intrinsics: Float[np.ndarray, "camera 3 3"],
    camera_to_ego: Float[np.ndarray, "camera 4 4"],
) -> Cameras:
    """`picture(shot, camera)` was taken `ages[shot]` steps ago, oldest first. A frame that falls between two shots
    gets the earlier, and one before them all gets the first."""
    chosen = nearest_cameras(camera_to_ego, sight.yaws)
    shots = np.searchsorted(-ages, -sight.frame_stride * np.arange(sight.frames)[::-1], side="right").clip(1) - 1
    images = np.empty((sight.frames, len(chosen), sight.height, sight.width, 3), np.uint8)
    scale = np.ones((len(chosen), 3, 1))
    for frame, slot in np.ndindex(images.shape[:2]):
        image = picture(int(shots[frame]), int(chosen[slot]))
        resized = image.resize((sight.width, sight.height), Image.Resampling.BILINEAR, reducing_gap=2.0)
        images[frame, slot] = np.asarray(resized)
        scale[slot, :2, 0] = sight.width / image.width, sight.height / image.height
    return Cameras(images, (intrinsics[chosen] * scale).astype(np.float32), camera_to_ego[chosen].astype(np.float32))


def load(film: Film, root: pathlib.Path, frame: int, sight: Sight) -> Cameras:
    def picture(shot: int, camera: int) -> Image.Image:
        file = root / os.fsdecode(film.files[shot, camera].tobytes().rstrip(b"\0"))
        try:
            with Image.open(file) as image:
                return image.convert("RGB")
        except OSError as error:
            raise InputError(f"{file} cannot be read ({error}); accepted: a whole image. Replace it.") from error

    return cameras_of(sight, frame - film.frames, picture, film.intrinsics, film.camera_to_ego)
