"""Options of a shrinkage fit, validated before the table is read."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real

from gibbsmith.errors import GibbsmithError, suggest_name
from gibbsmith.posterior.level_validation import validate_level
from gibbsmith.sampling.settings import validate_seed
from gibbsmith.shrinkage.model.family import ConjugateFamily
from gibbsmith.shrinkage.model.hyperprior import parse_gamma_hyperprior

METHODS = ("hb", "eb", "oracle", "gibbs")
PRIORS = ("auto", "conjugate", "flexible")
# Supported range of the interval probability `level`.
_MIN_LEVEL, _MAX_LEVEL = 0.01, 0.9999


def validate_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Raise an error that names the parameter `name` unless `value` is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise GibbsmithError(
            f"{name} must be one of {', '.join(choices)}, not {value!r}",
            hint=suggest_name(str(value), choices),
        )


def parse_column_names(keyword: str, value: str | Sequence[str] | None) -> tuple[str, ...]:
    """Return the distinct column names in `value`, the argument of the parameter `keyword`."""
    names = () if value is None else (value,) if isinstance(value, str) else value
    if not isinstance(names, Collection) or not all(isinstance(name, str) for name in names):
        raise GibbsmithError(f"{keyword} takes the names of columns, not {value!r:.60}")
    return tuple(dict.fromkeys(names))


@dataclass(frozen=True)
class ShrinkageSettings:
    """The validated options of `shrink`, which documents them."""

    family: ConjugateFamily
    method: str = "hb"
    prior: str = "auto"
    hyperprior: str = "default"
    fixed: Mapping[str, float] = field(default_factory=dict)
    level: float = 0.95
    threshold: float | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        validate_choice("method", self.method, METHODS)
        validate_choice("prior", self.prior, PRIORS)
        parse_gamma_hyperprior(self.hyperprior, self.family)
        validate_level(self.level, bounds=(_MIN_LEVEL, _MAX_LEVEL))
        if self.threshold is not None:
            low, high = self.family.support
            is_number = isinstance(self.threshold, Real) and math.isfinite(self.threshold)
            if not is_number or not low <= self.threshold <= high:
                raise GibbsmithError(
                    f"threshold must be a number between {low:g} and {high:g}, "
                    f"not {self.threshold!r}"
                )
        if self.seed is not None:
            validate_seed(self.seed)
        if self.hyperprior != "default" and self.method in ("eb", "oracle"):
            raise GibbsmithError(
                f"hyperprior={self.hyperprior!r} requires method hb or gibbs, not {self.method}"
            )
        if self.prior == "flexible" and self.is_conjugate_implied:
            raise GibbsmithError(
                'prior="flexible" cannot be combined with fixed, hyperprior or method="oracle", '
                "which specify a conjugate prior"
            )

    @property
    def is_conjugate_implied(self) -> bool:
        """Whether `fixed`, `method` or `hyperprior` requires a conjugate prior."""
        return bool(self.fixed) or self.method == "oracle" or self.hyperprior != "default"

    @property
    def is_bayesian(self) -> bool:
        return self.method in ("hb", "gibbs")
