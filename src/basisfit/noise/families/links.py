"""The links: how the mean of the response follows from the curve η, which is linear in the coefficients."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from basisfit.core.arrays import Vector
from basisfit.data.algebra import call
from basisfit.data.expression import Expression


@dataclass(frozen=True)
class Link(ABC):
    name: ClassVar[str]
    #: A step of 1 in η means the same whatever the units of the response.
    unitless: ClassVar[bool] = True
    #: The mean rises with η.
    rising: ClassVar[bool] = True

    @abstractmethod
    def __call__(self, mean: Any) -> Any:
        """η."""

    @abstractmethod
    def mean(self, eta: Any) -> Any: ...

    @abstractmethod
    def slope(self, eta: Vector, mean: Vector) -> Vector:
        """Of the mean along η. It may be `mean` itself, not a copy."""

    @abstractmethod
    def written(self, eta: Expression) -> Expression:
        """The mean as an expression, for exports and for higher derivatives."""

    def of(self, name: str) -> str:
        """η in words, for a response of this name."""
        return f"{self.name}({name})"


class Identity(Link):
    name, unitless = "identity", False

    def __call__(self, mean: Any) -> Any:
        return mean

    def mean(self, eta: Any) -> Any:
        return eta

    def slope(self, eta: Vector, mean: Vector) -> Vector:
        return np.ones_like(eta)

    def written(self, eta: Expression) -> Expression:
        return eta

    def of(self, name: str) -> str:
        return name


class Log(Link):
    name = "log"

    def __call__(self, mean: Any) -> Any:
        return np.log(mean)

    def mean(self, eta: Any) -> Any:
        return np.exp(eta)

    def slope(self, eta: Vector, mean: Vector) -> Vector:
        return mean

    def written(self, eta: Expression) -> Expression:
        return call("exp", eta)


class Logit(Link):
    name = "logit"

    def __call__(self, mean: Any) -> Any:
        return np.log(mean) - np.log1p(-mean)

    def mean(self, eta: Any) -> Any:
        return 1 / (1 + np.exp(-eta))

    def slope(self, eta: Vector, mean: Vector) -> Vector:
        return mean * (1 - mean)

    def written(self, eta: Expression) -> Expression:
        return 1 / (1 + call("exp", -eta))


class Probit(Link):
    name = "probit"

    def __call__(self, mean: Any) -> Any:
        from scipy.special import ndtri

        return ndtri(mean)

    def mean(self, eta: Any) -> Any:
        from scipy.special import ndtr

        return ndtr(eta)

    def slope(self, eta: Vector, mean: Vector) -> Vector:
        return np.exp(-eta * eta / 2) / math.sqrt(math.tau)

    def written(self, eta: Expression) -> Expression:
        return (1 + call("erf", eta / math.sqrt(2))) / 2


class ComplementaryLogLog(Link):
    name = "cloglog"

    def __call__(self, mean: Any) -> Any:
        return np.log(-np.log1p(-mean))

    def mean(self, eta: Any) -> Any:
        return -np.expm1(-np.exp(eta))

    def slope(self, eta: Vector, mean: Vector) -> Vector:
        return np.exp(eta - np.exp(eta))

    def written(self, eta: Expression) -> Expression:
        return 1 - call("exp", -call("exp", eta))


class Reciprocal(Link):
    name, unitless, rising = "inverse", False, False

    def __call__(self, mean: Any) -> Any:
        return np.divide(1, mean)

    def mean(self, eta: Any) -> Any:
        return np.divide(1, eta)

    def slope(self, eta: Vector, mean: Vector) -> Vector:
        return -mean * mean

    def written(self, eta: Expression) -> Expression:
        return 1 / eta

    def of(self, name: str) -> str:
        return f"1 / {name}"


class Root(Link):
    name, unitless = "sqrt", False

    def __call__(self, mean: Any) -> Any:
        return np.sqrt(mean)

    def mean(self, eta: Any) -> Any:
        return eta * eta

    def slope(self, eta: Vector, mean: Vector) -> Vector:
        return 2 * eta

    def written(self, eta: Expression) -> Expression:
        return eta**2


LINKS = {
    link.name: link
    for link in (Identity(), Log(), Logit(), Probit(), ComplementaryLogLog(), Reciprocal(), Root())
}
