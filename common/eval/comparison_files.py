"""A comparison's files: the table as Markdown and CSV, a plot of its columns, and one of its power law."""

from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from common.arrays import Float
from common.eval import power_law
from common.eval.comparison import Comparison
from common.files import AnyPath, replacing, write_atomically


def write(comparison: Comparison, law_titles: Sequence[str], folder: AnyPath, name: str) -> str:
    """Returns the Markdown. `law_titles` are those of a loss and of the sizes to fit it to, or none."""
    text = comparison.as_markdown()
    whole = [cells for cells in comparison.cells.values() if cells.keys() >= set(law_titles)]
    table = np.array([[cells[title]["mean"] for title in law_titles] for cells in whole], float)
    with matplotlib.rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}):
        _save(_columns(comparison), folder / f"{name}.png")
        if table.size and (law := power_law.fit(table[:, 1:], table[:, 0])):
            text += f"\n```\n{law.as_text(*law_titles)}\n```\n"
            _save(_law(law, table, law_titles), folder / f"{name}-law.png")
        elif law_titles:
            text += "\nThe power law needs three values of each size, and more finished rows than it has unknowns.\n"
    write_atomically(folder / f"{name}.csv", comparison.as_csv())
    write_atomically(folder / f"{name}.md", text)
    return text


def _save(figure: Figure, file: AnyPath) -> None:
    with replacing(file) as partial, partial.open("wb") as stream:
        figure.savefig(stream, format="png", dpi=110)


def _columns(comparison: Comparison) -> Figure:
    """A panel for each column, with a point and its interval for each row."""
    rows, titles = list(comparison.cells), comparison.titles
    figure = Figure((2 + 2.5 * len(titles), 1.2 + 0.3 * len(rows)), layout="constrained")
    for panel, title in zip(figure.subplots(1, len(titles), sharey=True, squeeze=False)[0], titles, strict=True):
        cells = (comparison.cells[row].get(title, {}) for row in rows)
        mean, low, high = np.array([[each.get(part) for part in ("mean", "low", "high")] for each in cells], float).T
        panel.hlines(range(len(rows)), low, high)
        panel.plot(mean, range(len(rows)), "o")
        panel.set_yticks(range(len(rows)), [", ".join(row) for row in rows])
        panel.set(title=title, ylim=(len(rows) - 0.5, -0.5))
    return figure


def _law(law: power_law.PowerLaw, table: Float[np.ndarray, "row column"], titles: Sequence[str]) -> Figure:
    """A panel for each size, with the runs as points, and a fitted line for each value of the other sizes."""
    losses, sizes = table[:, 0], table[:, 1:]
    figure = Figure((4.5 * sizes.shape[1], 3.6), layout="constrained")
    for side, panel in enumerate(figure.subplots(1, sizes.shape[1], sharey=True, squeeze=False)[0]):
        others, names = np.delete(sizes, side, axis=1), np.delete(list(titles[1:]), side)
        along, ticks = np.geomspace(sizes[:, side].min(), sizes[:, side].max()), np.unique(sizes[:, side])
        for fixed in np.unique(others, axis=0):
            own = (others == fixed).all(axis=1)
            label = ", ".join(f"{value:,.0f} {name}" for value, name in zip(fixed, names, strict=True))
            (line,) = panel.plot(along, law(np.insert(np.tile(fixed, (len(along), 1)), side, along, axis=1)))
            panel.plot(sizes[own, side], losses[own], "o", color=line.get_color(), label=label or "runs")
        panel.set(xscale="log", xlabel=titles[1 + side], ylabel="" if side else titles[0])
        panel.set_xticks(ticks, [f"{tick:,.0f}" for tick in ticks])
        panel.minorticks_off()
        panel.legend(frameon=False)
    return figure
