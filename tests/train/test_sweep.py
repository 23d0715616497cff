import csv
import dataclasses
import pathlib
import re

import numpy as np
import pytest

from common.errors import InputError
from common.eval import comparison_files, power_law
from common.eval.comparison import Comparison
from common.eval.intervals import over_seeds
from common.train import loop, run, sweep
from common.train.config import run_file

ROOT = pathlib.Path(__file__).parents[2]
EARLY = {"early": {"second.learning_rate": 1e-4, "last": "first"}}
TABLE = sweep.Sweep(
    "tests/deep_method.py",
    {"rate": {"=slow": {"second.learning_rate": 1e-4}, "a|b $": {"second.learning_rate": 1e-2}} | EARLY},
    {"before": "first.scores.reward", "after": "last.scores.reward", "size": "first.parameters"},
    seeds=(0, 1),
    base={"first.steps": 4, "second.steps": 4, "checkpoints": 1, "quick_compile": True},
    claims=[sweep.Claim("Faster is better", "reward", "a|b $", "early")],
)


def test_workers_share_stages_and_skip_finished_runs(cache_dir, tmp_path, monkeypatch):
    trained, train_stage = [], loop.train_stage
    monkeypatch.setattr(loop, "train_stage", lambda *given: trained.append(given[0].name) or train_stage(*given))
    jobs = sweep.jobs(TABLE, {"data.cache_dir": str(cache_dir)}, ROOT, tmp_path)

    def table():
        comparison = Comparison.of(sweep.results(jobs), ["rate"], TABLE.columns, TABLE.claims, "sweep")
        return comparison_files.write(comparison, (), tmp_path, "t")

    sweep.work(jobs, tmp_path, 0, 2)
    assert trained == ["first", "second"] * 2 and r"| a\|b \$ | not run |" in table()
    sweep.work(jobs, tmp_path)
    assert trained[4:] == ["second"] * 2 and "3,422 |" in table()
    slow, fast, early = csv.DictReader((tmp_path / "t.csv").open())
    assert (early["after mean"], early["command"]) == (slow["before mean"], "sweep") and early["version"]
    gain = re.search(r"Faster is better \| 2 \| reward \| (\S+)", table())[1]
    assert float(gain) == pytest.approx(float(fast["after mean"]) - float(early["after mean"]), abs=1e-3)
    assert [job.labels for job in sweep.with_labels(jobs, ["early"])] == [("early",)] * 2
    assert (slow["rate"], slow["seeds"], slow["before mean"]) == ("'=slow", "2", fast["before mean"])
    assert float(slow["after low"]) < float(slow["after mean"]) != float(fast["after mean"])
    assert (tmp_path / "t.png").read_bytes().startswith(b"\x89PNG")
    alone = run.train(jobs[1].config, tmp_path / "alone")
    shared = sweep.results(jobs)["a|b $",][0].result
    assert [each["params_sha256"] for each in alone["stages"]] == [each["params_sha256"] for each in shared["stages"]]
    with pytest.raises(InputError, match=r"No run has the figure last.scores.rewad.*last.scores.reward"):
        Comparison.of(sweep.results(jobs), ["rate"], {"typo": "last.scores.rewad"})


@pytest.mark.parametrize(
    ("overrides", "message"),
    [({"seed": "3"}, "left to the table"), ({"second.stesp": "3"}, "Did you mean second.steps")],
)
def test_a_mistake_is_found_before_anything_trains(tmp_path, overrides, message):
    with pytest.raises(InputError, match=message):
        sweep.jobs(TABLE, overrides, ROOT, tmp_path)


def test_rows_are_chosen_by_one_label_or_by_all(tmp_path):
    table = dataclasses.replace(TABLE, axes={**TABLE.axes, "again": {"no": {}, "yes": {}}}, seeds=[0], claims=())
    jobs = sweep.jobs(table, {}, ROOT, tmp_path)
    chosen = [job.labels for job in sweep.with_labels(jobs, ["early", "=slow, yes"])]
    assert chosen == [("=slow", "yes"), ("early", "no"), ("early", "yes")]
    with pytest.raises(InputError, match=r"--row.*early, no"):
        sweep.with_labels(jobs, ["no, early"])


@pytest.mark.parametrize("file", sorted(ROOT.glob("configs/tables/*.py")), ids=lambda file: file.stem)
@pytest.mark.parametrize("preset", ["tiny", "small", "paper"])
def test_every_row_of_every_table_is_valid_and_differs(tmp_path, file, preset):
    jobs = sweep.jobs(
        dataclasses.replace(run_file(f"{file}:{preset}", ROOT, sweep.Sweep), seeds=[0]), {}, ROOT, tmp_path
    )
    assert len({(job.folder, job.last) for job in jobs}) == len(jobs)


def test_an_interval_over_three_seeds_is_students():
    assert over_seeds(np.array([1.0, 2.0, 3.0])) == pytest.approx({"mean": 2, "low": -0.484, "high": 4.484}, abs=1e-3)


def test_a_known_power_law_is_recovered_and_plotted(tmp_path):
    sizes = np.array([(model, data) for model in (1e4, 4e4, 2e5) for data in (1e3, 3e3, 9e3)])
    losses = 1.1 + 30 * sizes[:, 0] ** -0.45 + 4 * sizes[:, 1] ** -0.3
    law = power_law.fit(sizes, losses)
    assert [law.floor, *law.exponents] == pytest.approx([1.1, 0.45, 0.3], abs=1e-3)
    overfitting = power_law.fit(sizes, 1.1 + 0.1 * np.log(sizes[:, 0]) + 4 * sizes[:, 1] ** -0.3).as_text(*"LND")
    assert "It does not fall with N." in overfitting and "(N /" not in overfitting
    assert power_law.fit(sizes[:6], losses[:6]) is None
    rows = {
        (str(row),): {
            title: {"mean": value, "low": None, "high": None} for title, value in zip("LND", values, strict=True)
        }
        for row, values in enumerate(np.column_stack([losses, sizes]))
    }
    text = comparison_files.write(Comparison(["run"], "LND", dict.fromkeys(rows, 1), rows), "LND", tmp_path, "t")
    assert "(N / 10,000)^-0.45" in text and (tmp_path / "t-law.png").exists()
