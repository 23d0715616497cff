"""The six cameras of one nuScenes key frame."""

import json

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from common.scene import Cameras

CHANNELS = ("CAM_FRONT", "CAM_FRONT_RIGHT", "CAM_BACK_RIGHT", "CAM_BACK", "CAM_BACK_LEFT", "CAM_FRONT_LEFT")


def cameras(folder):
    """One frame, in the order of `CHANNELS`, from the folder that holds `samples/` and `v1.0-test/`."""
    shots, mounts = (
        json.loads((folder / "v1.0-test" / f"{name}.json").read_text()) for name in ("sample_data", "calibrated_sensor")
    )
    images, intrinsics, camera_to_ego = [], [], np.tile(np.eye(4, dtype=np.float32), (len(CHANNELS), 1, 1))
    for channel, transform in zip(CHANNELS, camera_to_ego, strict=True):
        shot = next(shot for shot in shots if shot["filename"].startswith(f"samples/{channel}/"))
        mount = next(mount for mount in mounts if mount["token"] == shot["calibrated_sensor_token"])
        with Image.open(folder / shot["filename"]) as image:
            images.append(np.asarray(image))
        intrinsics.append(mount["camera_intrinsic"])
        transform[:3, :3] = Rotation.from_quat(mount["rotation"], scalar_first=True).as_matrix()
        transform[:3, 3] = mount["translation"]
    return Cameras(np.array(images)[None], np.array(intrinsics, np.float32), camera_to_ego)
