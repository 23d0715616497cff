"""The commands, run as users run them."""

import csv
import json

import pytest

from tests.data.argoverse_files import write_scenario
from tests.experiments.commands import command
from tests.planr1_setup import MICRO

TINY = "--config=configs/vd_grpo.py:tiny"
ARGOVERSE = "--config.data.source=argoverse2", "--config.data.path=logs"


def refusal(folder, *arguments):
    ended = command(folder, *arguments)
    assert ended.returncode != 0
    assert "Traceback" not in ended.stderr
    assert ended.stderr.count("Error: ") == 1
    return ended.stderr


def truncate(folder):
    file = next(folder.rglob("scenario_cut.parquet"))
    file.write_bytes(file.read_bytes()[:500])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("train", TINY, "--config.rl.scael=1"), "no field rl.scael. Did you mean rl.scale?"),
        (("train", TINY, "--config.data.source", "waymo"), "'waymo'; accepted: sumo, argoverse2"),
        (("train", TINY, *ARGOVERSE), "logs"),
        (("train", TINY, "--wrkdir=x"), "wrkdir"),
        (("evaluate",), "neither of --workdir and --planner"),
        (("evaluate", "--planner=log", "--replan_hz=3"), "--replan_hz is 3.0"),
        (("evaluate", "--workdir=logs"), "no readable run.json"),
        (("benchmark", "planr2"), "planr1_pretrain"),
    ],
)
def test_a_mistake_ends_with_one_message_and_writes_no_run(tmp_path, arguments, message):
    (tmp_path / "logs").mkdir()
    assert message in refusal(tmp_path, *arguments)
    assert not (tmp_path / "runs").exists()


def test_help_succeeds_without_loading_jax(tmp_path):
    (tmp_path / "jax.py").write_text("raise ImportError")
    for name in "train", "evaluate", "prepare", "sweep", "export", "serve", "benchmark":
        ended = command(tmp_path, name, "--help")
        assert ended.returncode == 0 and "flags:" in ended.stdout


def test_unusable_files_are_named(tmp_path):
    write_scenario(tmp_path / "logs", "cut")
    write_scenario(tmp_path / "logs", "short", frames=50)
    truncate(tmp_path)
    message = refusal(tmp_path, "prepare", "--source=argoverse2", "--path=logs")
    assert "scenario_cut.parquet" in message
    assert "scenario_short.parquet" in message


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Plan-R1 on two good logs and a damaged one."""
    folder = tmp_path_factory.mktemp("run é")
    for name in ("one", "two", "cut"):
        write_scenario(folder / "logs", name)
    truncate(folder)
    fields = MICRO | {"pretrain.steps": 6, "finetune.steps": 2, "finetune.batch_size": 2, "rl.hard_share": 0.5}
    fields |= {"eval.protocols": ""}
    flags = TINY, *ARGOVERSE, "--workdir=run", *(f"--config.{name}={value}" for name, value in fields.items())
    ended = command(folder, "train", *flags)
    assert ended.returncode == 0, ended.stderr
    return folder, flags, ended.stdout


def test_two_logs_are_enough_and_a_bad_one_is_counted(trained):
    folder, _, printed = trained
    result = json.loads((folder / "run/result.json").read_text())
    assert "Skipped 1" in printed
    assert "scenario_cut.parquet" in printed
    assert [(stage["name"], stage["steps"]) for stage in result["stages"]] == [("pretrain", 6), ("finetune", 2)]
    assert result["stages"][0]["params_sha256"] != result["stages"][1]["params_sha256"]
    assert result["baselines"]["log"]["unsafe"] == {"mean": 0.0, "low": None, "high": None}
    assert result["baselines"]["log"]["reward"]["mean"] > result["baselines"]["constant_velocity"]["reward"]["mean"]
    assert (folder / "run/report.html").stat().st_size > 1e6


def test_a_work_folder_from_another_config_is_refused(trained):
    folder, flags, _ = trained
    assert "rl.scale is 0.1 there and 0.5 here" in refusal(folder, "train", *flags, "--config.rl.scale=0.5")


def test_evaluate_scores_a_run_on_episodes_cut_to_their_logs(trained):
    folder = trained[0]
    ended = command(folder, "evaluate", "--workdir=run", "--stage=pretrain", "--protocol=nr_cls", "--out=scored")
    assert ended.returncode == 0, ended.stderr
    result = json.loads((folder / "scored/result.json").read_text())
    about, rows = result["protocols"]["nr_cls"], list(csv.DictReader((folder / "scored/nr_cls.csv").open()))
    assert (about["replan_hz"], about["official"], about["episodes"]) == (10, False, len(rows))
    assert 8 <= about["seconds"] < 9
    assert (rows[0]["protocol"], rows[0]["version"]) == ("nr_cls", "nuplan-devkit 1.2.2")
    mean = sum(float(row["nr_cls"]) for row in rows) / len(rows)
    assert result["stages"][0]["scores"]["nr_cls"]["mean"] == pytest.approx(mean, abs=1e-5)
    assert f"--out is '{folder / 'scored'}'" in refusal(folder, "evaluate", "--workdir=run", "--out=scored")


def test_benchmark_ends_with_a_line_of_json(tmp_path):
    figures = json.loads(command(tmp_path, "benchmark", "pdms", "--seconds=0").stdout.splitlines()[-1])["results"][
        "pdms"
    ]
    assert list(figures) == ["per_second", "ms", "compile_s", "peak_mb"]
    assert figures["per_second"] * figures["ms"] == pytest.approx(64_000, rel=0.01)
