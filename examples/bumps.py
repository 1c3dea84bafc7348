"""A new basis in one file: Gaussian bumps spread evenly over the range of x."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.hermite_e import HermiteE

from basisfit.basis.protocol import Basis, Coding, Space
from basisfit.model.terms import Model
from basisfit.model.vocabulary import columns_of


def bumps(x, number):
    return Model.of(Bumps(columns_of("bumps", [x]), number))


@dataclass(frozen=True)
class Bumps(Basis):
    """What the user wrote."""

    number: int

    def __str__(self):
        return f"bumps({self.inputs[0]}, {self.number})"

    def count(self, survey):
        return self.number

    def learn(self, survey, setting):
        key = self.inputs[0].text
        low, high = survey.ranges[key]
        return Gaussians((key,), np.linspace(low, high, self.number), (high - low) / self.number or 1.0)


@dataclass(frozen=True, eq=False)
class Gaussians(Space):
    """What it learned: 1, and exp(−u²/2) with u = (x − centre) / width for each centre."""

    inputs: tuple[str, ...]
    centres: np.ndarray
    width: float

    @property
    def size(self):
        return 1 + len(self.centres)

    def evaluate(self, x, orders=None):
        order = orders[0] if orders else 0
        u = (x[0] - self.centres[:, None]) / self.width
        values = HermiteE.basis(order)(u) * np.exp(-(u**2) / 2) / (-self.width) ** order
        return np.vstack([np.full(len(x[0]), float(order == 0)), values])

    def coding(self, whole=False):
        names = tuple(f"bump({self.inputs[0]})[{j}]" for j in range(1, self.size))
        return Coding(names, free=slice(1, self.size))
