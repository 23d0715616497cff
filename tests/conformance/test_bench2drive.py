"""The route arithmetic against the official result files of seven agents."""

import json
import lzma
import re

import numpy as np
import pytest

from common.score import bench2drive

AGENTS = "ORION", "TCP-only-traj", "UniAD-Base", "UniAD-Tiny", "VAD", "pdm_lite_merged", "tfpp_merged"


def outside_share(route):
    found = re.search(r"\(([\d.]+)%", " ".join(route["infractions"]["outside_route_lanes"]))
    return float(found[1]) / 100 if found else 0.0


@pytest.mark.parametrize("agent", AGENTS)
def test_the_records_give_the_stated_driving_score_and_success_rate(outside_data, agent):
    stated = json.loads(lzma.decompress((outside_data / f"data/bench2drive/results/{agent}.json.xz").read_bytes()))
    routes = stated["_checkpoint"]["records"]
    record = bench2drive.Record(
        completion=np.array([route["scores"]["score_route"] / 100 for route in routes]),
        completed=np.array([route["status"] in ("Completed", "Perfect") for route in routes]),
        outside=np.array([outside_share(route) for route in routes]),
        infractions={
            name: np.array([len(route["infractions"][name]) for route in routes]) for name in routes[0]["infractions"]
        },
    )
    scores = 100 * bench2drive.route_score(record)
    # The files round completion and the share outside the lanes to a hundredth of a percent.
    np.testing.assert_allclose(scores, [route["scores"]["score_composed"] for route in routes], atol=0.011)
    total = 216 if agent == "ORION" else 220  # its file leaves the four missing routes out of the mean
    assert scores.sum() / total == pytest.approx(stated["driving score"], abs=1e-3)
    assert bench2drive.success(record).sum() / total == pytest.approx(stated["success rate"])
