import csv
import shutil

import jax.numpy as jnp
import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from common.data import store
from common.eval import protocols
from common.eval.protocols import Driver
from common.eval.results import write_results
from common.eval.study import Study
from common.eval.table import as_text
from common.scene import State
from tests import toy_method

HOSTILE = '=1+1 </script><img src=x onerror="window.hit=1">'
SLOW = 6.0  # m/s


class FailsWhenSlow(toy_method.Straight):
    def plan(self, params, state, observation, key):
        plan, state = super().plan(params, state, observation, key)
        return plan._replace(poses=jnp.where(observation.ego.state[-1, State.VX] < SLOW, jnp.nan, plan.poses)), state


class HostileNames(store.Store):
    def log_name(self, number):
        return HOSTILE


@pytest.fixture(scope="module")
def evaluated(cache_dir, tmp_path_factory):
    config, folder = toy_method.get_config(), tmp_path_factory.mktemp("results")
    config.data.cache_dir = str(cache_dir)
    data, params = HostileNames(store.prepare(config.data).directory), {"policy": {"kernel": np.float32(1)}}
    baselines = [protocols.rule_based("log", "baseline")]
    studies = [Study(protocols.official(name, 14, 10.0, baselines), data, "test") for name in ("nr_cls", "pdms")]
    drivers = [Driver("straight", toy_method.Straight(), params), Driver("broken", FailsWhenSlow(), params)]
    curves = {"straight": {"curves": [{"step": 1, "error": 2.0}, {"step": 2, "error": 1.0}]}}
    return write_results(studies, drivers, folder, config, curves), studies, folder


def test_the_default_settings_are_official_and_the_log_scores_well(evaluated):
    result = evaluated[0]
    expected = {"version": "nuplan-devkit 1.2.2", "episodes": 14, "seconds": 15.0, "replan_hz": 10.0, "official": True}
    assert result["protocols"]["nr_cls"] == expected
    for name in ("nr_cls", "pdms"):
        assert result["baselines"]["log"][name]["mean"] > max(0.8, result["stages"][0]["scores"][name]["mean"])


def test_a_nan_plan_scores_zero_and_stays_in_the_mean(evaluated):
    result, (_, study), _ = evaluated
    slow = np.array(
        [study.windows[row].ego.state[study.windows.view.history, State.VX] < SLOW for row in study.windows.rows]
    )
    assert 0 < slow.sum() < len(slow)
    scores = result["stages"][1]["scores"]
    assert scores["pdms"]["mean"] == pytest.approx((study.scores["straight"]["pdms"] * ~slow).mean())
    assert scores["pdms.invalid"]["mean"] == pytest.approx(slow.mean())
    assert f"broken: {slow.sum()} of 14 scenes had a plan that was not finite" in as_text(result)


def test_the_csv_has_each_scene_once_and_keeps_names_as_text(evaluated):
    rows = list(csv.DictReader((evaluated[2] / "pdms.csv").read_text().splitlines()))
    assert len({(row["planner"], row["ego"], row["frame"]) for row in rows}) == len(rows) == 3 * 14
    assert rows[0]["log"] == f"'{HOSTILE}"


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on the PATH")
def test_the_report_plays_in_a_browser_without_a_network(evaluated):
    report, problems = (evaluated[2] / "report.html").as_uri(), []
    ego = "figure => JSON.stringify(figure.data.find(trace => trace.name == 'ego').x)"
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(offline=True)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda request: request.url == report or problems.append(request.url))
        page.goto(report)
        page.locator(".curve").first.scroll_into_view_if_needed()
        page.wait_for_selector(".curve .js-line")
        replay = page.locator(".replay").first
        replay.scroll_into_view_if_needed()
        replay.locator(".slider-rail-touch-rect").wait_for()
        assert "s" in replay.locator(".textpoint").first.text_content()  # the failing rule and its moment

        replay.locator(".slider-rail-touch-rect").click(position={"x": 2, "y": 10}, force=True)
        page.wait_for_function("figure => !figure.querySelector('.textpoint')", arg=replay.element_handle())
        start = replay.evaluate(ego)
        replay.locator(".updatemenu-button").first.click()
        page.wait_for_function(f"([figure, start]) => ({ego})(figure) != start", arg=[replay.element_handle(), start])

        assert HOSTILE in page.locator("h4").first.text_content()
        assert page.evaluate("window.hit") is None
    assert not problems
