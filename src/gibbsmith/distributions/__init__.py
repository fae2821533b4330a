"""The BUGS distributions: parameters, support, log density, CDF and random variates.

`DISTRIBUTIONS` maps every name and alias to its `Distribution`.
"""

from gibbsmith.distributions import (
    continuous,
    counts,
    finite_support,
    multivariate,
    noncentral,
    observable_functions,
    random_fields,
)
from gibbsmith.distributions.base import Distribution

DISTRIBUTIONS: dict[str, Distribution] = {
    name: distribution
    for module in (
        continuous,
        noncentral,
        counts,
        finite_support,
        multivariate,
        random_fields,
        observable_functions,
    )
    for distribution in module.DISTRIBUTIONS
    for name in (distribution.name, *distribution.aliases)
}
