"""The examples of docs/python.md, taken from that page."""

import json
import re
import shlex
import subprocess
import sys

import jax
import numpy as np
import pytest

from common.train.config import load_config
from planr1_jax.reward import reward
from planr1_jax.settings import RewardSettings
from tests.experiments.commands import ROOT, command, environment
from tests.planr1_setup import busy_scene, micro

PAGE = (ROOT / "docs/python.md").read_text()
PLANNING, TERM, PLANNER = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
WITH_TERM, WITH_PLANNER = (shlex.split(line) for line in re.findall(r"python -m experiments.train (.*)", PAGE))


def test_the_reward_term_counts_with_its_weight(tmp_path, monkeypatch):
    (tmp_path / "my_terms.py").write_text(TERM)
    monkeypatch.syspath_prepend(tmp_path)
    config = load_config("configs/vd_grpo.py:tiny", dict([WITH_TERM[1].removeprefix("--config.").split("=")]), ROOT)
    (method, params), scene = micro(), busy_scene()
    agents, drive = method.baselines["log"](params, scene)[:2]
    plain, extended = (
        jax.jit(reward, static_argnums=3)(scene, agents, drive, RewardSettings(extra=extra))
        for extra in ((), config.reward.extra)
    )
    assert np.array(extended.terms["my_terms:unhurried"]) == pytest.approx(np.full(16, (12 - 9.3) / 4), abs=1e-3)
    assert float(extended.total[0]) == pytest.approx((10 * float(plain.total[0]) + 2 * (12 - 9.3) / 4) / 12, abs=1e-3)


def test_the_planner_learns_and_its_run_plans(tmp_path):
    (tmp_path / "my_planner.py").write_text(PLANNER)
    ended = command(tmp_path, "train", *WITH_PLANNER)
    assert ended.returncode == 0, ended.stderr
    result = json.loads((tmp_path / "runs/mine/result.json").read_text())
    assert result["stages"][0]["scores"]["pdms"]["mean"] > result["baselines"]["constant_velocity"]["pdms"]["mean"]
    assert len(PLANNING.splitlines()) < 10
    script = [sys.executable, "-c", f"{PLANNING}print(plan.poses.shape)"]
    assert subprocess.check_output(script, cwd=tmp_path, env=environment(tmp_path), text=True).endswith("(8, 3)\n")
