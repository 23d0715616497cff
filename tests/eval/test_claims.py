import pytest

from common.errors import InputError
from common.eval.claims import Claim, Finished, judged


def run(folder, seed, scores, first_log=0):
    """One scene in each log."""
    folder.mkdir()
    rows = [
        f"r_cls,1,tuned,log{log},{log},{score},\nr_cls,1,log,log{log},{log},9,9\n"
        for log, score in enumerate(scores, first_log)
    ]
    (folder / "r_cls.csv").write_text("protocol,version,planner,log,group,r_cls,other\n" + "".join(rows))
    return Finished({"config": {"seed": seed}}, folder, "tuned")


@pytest.mark.parametrize(
    ("gains", "margin", "word"),
    [
        ((0.01, 0.02, 0.01, 0.03, 0.01, 0.02), 0.0, "reproduced"),
        ((-0.01, -0.02, -0.01, -0.03, -0.01, -0.02), 0.0, "not reproduced"),
        ((-0.01, -0.02, -0.01, -0.03, -0.01, -0.02), 0.05, "reproduced"),
        ((0.02, -0.02, 0.01, -0.03, 0.03, 0.0), 0.0, "too small to tell"),
        ((0.1, 0.1, 0.1), 0.0, "too small to tell"),
    ],
)
def test_one_seed_is_paired_by_scene(tmp_path, gains, margin, word):
    base = [0.1, 0.9, 0.3, 0.7, 0.5, 0.2][: len(gains)]  # far more spread than the gains
    rows = {"a": [run(tmp_path / "a", 0, map(sum, zip(base, gains, strict=True)))], "b": [run(tmp_path / "b", 0, base)]}
    verdict = judged(Claim("", "r_cls", "a", "b", margin), rows)
    assert (verdict.word, verdict.seeds) == (word, 1)
    assert verdict.difference["mean"] == pytest.approx(sum(gains) / len(gains))


def test_several_seeds_are_paired_by_seed(tmp_path):
    rows = {
        "a": [run(tmp_path / f"a{seed}", seed, [score]) for seed, score in ((2, 0.9), (0, 0.2), (1, 0.5), (7, 0.0))],
        "b": [run(tmp_path / f"b{seed}", seed, [score]) for seed, score in enumerate((0.1, 0.3, 0.6))],
        "none": [],
        "elsewhere": [run(tmp_path / "c", 0, [0.5], first_log=3)],
    }
    verdict = judged(Claim("", "r_cls", "a", "b"), rows)
    assert verdict.seeds == 3
    assert verdict.difference == pytest.approx({"mean": 0.2, "low": -0.0484, "high": 0.4484}, abs=1e-4)
    assert judged(Claim("", "r_cls", None, "b"), rows).difference["mean"] == pytest.approx(-1 / 3)
    assert judged(Claim("", "r_cls", "a", "none"), rows).word == "not run"
    with pytest.raises(InputError, match="two rows share"):
        judged(Claim("", "r_cls", "a", "elsewhere"), rows)
