"""Responses that are not least squares: one small class for each distribution, and one for each link."""

from basisfit.noise.families.distributions import Binomial, Gamma, Gaussian, NegativeBinomial, Poisson
from basisfit.noise.families.protocol import Family

FAMILIES: dict[str, type[Family]] = {
    family.name: family for family in (Gaussian, Binomial, Poisson, NegativeBinomial, Gamma)
}
