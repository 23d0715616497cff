import json

import pytest

from common.errors import InputError
from common.eval import leaderboard


def route(number, scenario, score, completion=100, **infractions):
    return {
        "route_id": f"RouteScenario_{number}_rep0",
        "scenario_name": f"{scenario}_1",
        "status": "Completed" if completion == 100 else "Failed - Agent got blocked",
        "scores": {"score_route": completion, "score_composed": score},
        "infractions": dict.fromkeys(
            ("collisions_vehicle", "red_light", "stop_infraction", "min_speed_infractions"), ()
        )
        | infractions,
    }


def write(file, *routes, **options):
    file.write_text(json.dumps({"_checkpoint": {"records": routes}}, indent=1), **options)


SPEEDS = [f"Average speed is {each}% of the surrounding traffic's one" for each in (50.0, 150.0, 1200.5)]
ROUTES = (
    route(1, "AccidentTwoWays", 100, min_speed_infractions=SPEEDS),
    route(2, "T_Junction", 60, collisions_vehicle=["a car"], min_speed_infractions=SPEEDS[:1]),
    route(3, "T_Junction", 40, completion=40),
    route(4, "VanillaNonSignalizedTurn", 70, red_light=["a light"]),
    route(5, "EnterActorFlow", 100),
)


def test_a_folder_of_parts_and_their_merged_file_counts_each_route_once(tmp_path):
    write(tmp_path / "eval_0.json", *ROUTES[:2], encoding="utf-8-sig", newline="\r\n")
    write(tmp_path / "eval_1.json", *ROUTES[2:])
    write(tmp_path / "merged.json", *ROUTES)
    (tmp_path / "merged_ability.json").write_text('{"mean": 0.5}')
    summary = leaderboard.summarise(tmp_path, 10)
    abilities = {
        "overtaking": [100, 100],
        "merging": [100, 100],
        "emergency_brake": None,
        "give_way": None,
        "traffic_signs": [50, 75],
    }
    assert summary == {
        "routes": 10,
        "missing": 5,
        "driving_score": 37,
        "success_rate": 20,
        "efficiency": 75,
        "abilities": abilities,
    }
    assert "traffic_signs    50.00 to 75.00" in leaderboard.as_text(summary)


def test_results_that_cannot_be_summed_are_refused(tmp_path):
    with pytest.raises(InputError, match="has no routes"):
        leaderboard.summarise(tmp_path, 220)
    write(tmp_path / "a.json", *ROUTES)
    with pytest.raises(InputError, match="--routes is 4"):
        leaderboard.summarise(tmp_path, 4)
    write(tmp_path / "b.json", route(1, "AccidentTwoWays", 50))
    with pytest.raises(InputError, match="two results for RouteScenario_1_rep0"):
        leaderboard.summarise(tmp_path, 220)
    write(tmp_path / "b.json", route(9, "AccidentTwoWays", 50) | {"status": "done"})
    with pytest.raises(InputError, match="status of RouteScenario_9_rep0 is 'done'"):
        leaderboard.summarise(tmp_path, 220)
    (tmp_path / "b.json").write_text('{"_checkpoint": {')
    with pytest.raises(InputError, match=r"b\.json is not whole JSON"):
        leaderboard.summarise(tmp_path, 220)
