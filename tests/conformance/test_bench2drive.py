"""The route arithmetic against the official result files of seven agents."""

import json
import lzma
import re

import numpy as np
import pytest

from common.eval import leaderboard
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


def unpacked(outside_data, agent, folder):
    file = folder / f"{agent}.json"
    file.write_bytes(lzma.decompress((outside_data / f"data/bench2drive/results/{agent}.json.xz").read_bytes()))
    return file


@pytest.mark.parametrize("agent", ["pdm_lite_merged", "tfpp_merged"])
def test_the_summary_has_the_stated_figures(outside_data, agent, tmp_path):
    file = unpacked(outside_data, agent, tmp_path)
    stated = json.loads(file.read_text()) | json.loads(
        (outside_data / f"data/bench2drive/results/{agent}_ability.json").read_text()
    )
    summary = leaderboard.summarise(file, 220)
    assert summary["driving_score"] == pytest.approx(stated["driving score"])
    assert summary["success_rate"] == pytest.approx(100 * stated["success rate"])
    assert agent != "pdm_lite_merged" or summary["efficiency"] == pytest.approx(stated["Driving Efficiency"])
    for name in "Overtaking", "Merging", "Emergency_Brake", "Give_Way":
        assert summary["abilities"][name.lower()] == pytest.approx([100 * stated[name]] * 2)


def test_missing_routes_score_nothing(outside_data, tmp_path):
    summary = leaderboard.summarise(unpacked(outside_data, "ORION", tmp_path), 220)
    assert (summary["missing"], round(summary["driving_score"], 2)) == (4, 76.32)
