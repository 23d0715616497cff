"""The self-contained HTML report."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jinja2
import numpy as np
import plotly.offline

from common.eval import pictures
from common.eval.study import Study
from common.eval.table import tables

_SHOWN = 2  # scenes of each kind, for each protocol


def render(result: dict[str, Any], curves: Mapping[str, list[dict[str, int | float]]], studies: Sequence[Study]) -> str:
    """Replays compare the last two drivers."""
    environment = jinja2.Environment(loader=jinja2.PackageLoader("common.eval", "."), autoescape=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template("report.html.jinja").render(
        result=result,
        tables=tables(result),
        curves={
            stage: [pictures.curve(points, name) for name in points[0] if name != "step"]
            for stage, points in curves.items()
            if points
        },
        galleries={study.protocol.name: list(_gallery(study, study.drivers[-2:])) for study in studies},
        plotly=plotly.offline.get_plotlyjs(),
    )


def _gallery(study: Study, names: Sequence[str]) -> Iterator[dict[str, Any]]:
    scores = [study.scores[name][study.protocol.name] for name in names]
    rankings = {f"Worst for {names[-1]}": scores[-1]}
    if len(names) > 1:
        rankings |= {"Most improved": scores[0] - scores[1], "Most worsened": scores[1] - scores[0]}
    reasons: dict[int, str] = {}
    for reason, ranking in rankings.items():
        fresh = (int(place) for place in np.argsort(ranking, kind="stable") if place not in reasons)
        changed = [place for place in fresh if ranking is scores[-1] or ranking[place] < 0]
        reasons |= dict.fromkeys(changed[:_SHOWN], reason)
    drives = [study.replays(name, np.array(list(reasons))) for name in names]
    for number, (place, reason) in enumerate(reasons.items()):
        panels = {f"{name}: {s[place]:.3f}": d[number] for name, s, d in zip(names, scores, drives, strict=True)}
        figure = pictures.replays(study.windows[study.windows.rows[place]], panels)
        images = drives[-1][number].images
        seen = None if images is None else pictures.views(images)
        yield {"reason": reason, "figure": figure, "views": seen, "label": study.label(place)}
