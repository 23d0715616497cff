"""ReflectDrive-2's RL with credit for the slots that changed, as published, or for all that were drawn again.

No paper has this table.

python -m experiments.sweep --config=configs/tables/reflect_credit.py[:tiny|small|paper]
"""

from common.train.sweep import Claim, Sweep, scores


def get_config(preset: str = "small") -> Sweep:
    return Sweep(
        config=f"configs/reflectdrive2.py:{preset}",
        base={"eval.protocols": ()},
        axes={"credit": {name: {"rl.credit": name} for name in ("changed", "selected")}},
        columns={"with_edit": "last.scores.reward"} | scores("without_edit", "edit_gain"),
        claims=[
            Claim("Unbiased credit raises the edit gain", "edit_gain", "selected", "changed"),
            Claim("AutoEdit helps after RL with unbiased credit", "edit_gain", "selected"),
        ],
    )
