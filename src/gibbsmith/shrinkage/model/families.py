"""The registry of conjugate families, keyed by name."""

from gibbsmith.shrinkage.model.binomial import BinomialFamily
from gibbsmith.shrinkage.model.family import ConjugateFamily
from gibbsmith.shrinkage.model.normal import NormalFamily
from gibbsmith.shrinkage.model.poisson import PoissonFamily

FAMILIES: dict[str, ConjugateFamily] = {
    family.name: family for family in (NormalFamily(), BinomialFamily(), PoissonFamily())
}
