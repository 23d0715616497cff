"""Fitting loss = floor + the sum over sizes of scale * size ** -exponent, as in Hoffmann et al. (2022)."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize

from common.arrays import Float

_EXPONENTS = np.geomspace(0.02, 2, 25)  # to start from


class PowerLaw(NamedTuple):
    floor: float
    scales: Float[np.ndarray, "size"]  # each size's term where it is smallest
    exponents: Float[np.ndarray, "size"]
    errors: Float[np.ndarray, "size"]  # the exponents' standard errors
    smallest: Float[np.ndarray, "size"]
    residual: float  # root mean square

    def __call__(self, sizes: Float[np.ndarray, "run size"]) -> Float[np.ndarray, "run"]:
        return self.floor + (sizes / self.smallest) ** -self.exponents @ self.scales

    def as_text(self, loss: str, *sizes: str) -> str:
        """A term that is lost in the residual has no meaningful exponent."""
        terms, notes = [f"{self.floor:.3f}"], []
        for name, scale, least, power, error in zip(
            sizes, self.scales, self.smallest, self.exponents, self.errors, strict=True
        ):
            if scale < self.residual / 100:
                notes.append(f"It does not fall with {name}.")
            else:
                terms.append(f"{scale:.3f} ({name} / {least:,.0f})^-{power:.2f}")
                notes.append(f"Standard error of the exponent of {name}: {error:.2f}.")
        return f"{loss} = {' + '.join(terms)}\n{' '.join(notes)} RMS residual: {self.residual:.4f}."


def fit(sizes: Float[np.ndarray, "run size"], losses: Float[np.ndarray, "run"]) -> PowerLaw | None:
    """By least squares, with nothing negative. It takes three values of each size, and more runs than unknowns."""
    count, smallest = sizes.shape[1], sizes.min(axis=0, initial=np.inf)
    if len(losses) <= 1 + 2 * count or min(len(set(column)) for column in sizes.T) < 3:
        return None

    def linear(exponents: Sequence[float]) -> tuple[float, list[float]]:
        design = np.column_stack([np.ones(len(losses)), (sizes / smallest) ** -np.array(exponents)])
        weights, miss = optimize.nnls(design, losses)
        return miss, [*weights, *exponents]

    def misses(unknowns: np.ndarray) -> np.ndarray:
        return unknowns[0] + (sizes / smallest) ** -unknowns[-count:] @ unknowns[1:-count] - losses

    start = min(map(linear, itertools.product(_EXPONENTS, repeat=count)))[1]
    best = optimize.least_squares(misses, start, bounds=(0, np.inf))
    variance = 2 * best.cost / (len(losses) - len(start)) * np.linalg.pinv(best.jac.T @ best.jac, rtol=0).diagonal()
    scales, exponents, residual = best.x[1:-count], best.x[-count:], float(np.sqrt(np.mean(best.fun**2)))
    return PowerLaw(float(best.x[0]), scales, exponents, np.sqrt(abs(variance[-count:])), smallest, residual)
