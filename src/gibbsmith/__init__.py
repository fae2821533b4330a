"""Hierarchical Bayes by Gibbs sampling."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gibbsmith.errors import DataError, GibbsmithError, LimitError, ModelError
from gibbsmith.native.host.garbage_collection import pause_garbage_collection
from gibbsmith.version import __version__ as __version__

if TYPE_CHECKING:
    from gibbsmith.custom_samplers import check_conditionals as check_conditionals
    from gibbsmith.custom_samplers import gibbs as gibbs
    from gibbsmith.custom_samplers import metropolis as metropolis
    from gibbsmith.fit import Fit as Fit
    from gibbsmith.frontends.python import *  # noqa: F403
    from gibbsmith.model import Model as Model
    from gibbsmith.model import load as load
    from gibbsmith.shrinkage.api import shrink as shrink
    from gibbsmith.shrinkage.risk.study import risk as risk


# The module that defines each public name. It is imported lazily, to keep start-up time short.
_PUBLIC_NAME_MODULES: dict[str, str] = {
    "Fit": "fit",
    "Model": "model",
    "check_conditionals": "custom_samplers",
    "gibbs": "custom_samplers",
    "load": "model",
    "metropolis": "custom_samplers",
    "risk": "shrinkage.risk.study",
    "shrink": "shrinkage.api",
}
_MODELLING_NAMES = """
    Array Bernoulli Beta BetaBinomial Between Binomial Categorical Cauchy ChiSquared Data
    Deterministic Dirichlet Exponential F Flat Gamma GeneralizedGamma Gumbel HalfCauchy
    HalfNormal HalfStudentT Hypergeometric Interval IntrinsicCAR IntrinsicRandomWalk Laplace
    LogNormal Logistic MultiState Multinomial MultivariateNormal MultivariateT NegativeBinomial
    NoncentralT Normal NormalMixture OrderedLogistic OrderedProbit Pareto Pick Poisson Rounded
    ScaledGamma ScaledWishart StudentT Sum Tensor Uniform Weibull WeightedSample Wishart math
"""
_PUBLIC_NAME_MODULES |= dict.fromkeys(_MODELLING_NAMES.split(), "frontends.python")

__all__ = ["DataError", "GibbsmithError", "LimitError", "ModelError"]
__all__ += list(_PUBLIC_NAME_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC_NAME_MODULES:
        raise AttributeError(f"module 'gibbsmith' has no attribute {name!r}")
    with pause_garbage_collection():
        return getattr(import_module(f"gibbsmith.{_PUBLIC_NAME_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
