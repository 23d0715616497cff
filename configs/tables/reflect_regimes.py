"""ReflectDrive-2's four cumulative training regimes, each with and without AutoEdit, and its oracle.

Its central claim is that RL widens the edit gain.

python -m experiments.sweep --config=configs/tables/reflect_regimes.py[:tiny|small|paper]
"""

from common.train.sweep import Claim, Sweep, scores


def get_config(preset: str = "small") -> Sweep:
    return Sweep(
        config=f"configs/reflectdrive2.py:{preset}",
        base={"eval.protocols": ()},
        axes={
            "training": {
                "masked loss": {"loss.field": 0, "loss.sap": 0, "reinforce.steps": 0},
                "with the field": {"loss.sap": 0, "reinforce.steps": 0},
                "with perturbation": {"last": "supervised"},
                "with RL": {},
            }
        },
        columns={"with_edit": "last.scores.reward"}
        | scores("without_edit", "edit_gain", "oracle_best_of_6", "drivable_area_compliance"),
        claims=[
            Claim("RL widens the edit gain", "edit_gain", "with RL", "with perturbation"),
            Claim("AutoEdit helps after RL", "edit_gain", "with RL"),
            Claim("RL raises PDMS", "reward", "with RL", "with perturbation"),
            Claim("The field keeps plans on the road", "drivable_area_compliance", "with the field", "masked loss"),
            Claim("Perturbation raises PDMS", "reward", "with perturbation", "with the field"),
        ],
    )
