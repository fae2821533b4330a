"""Property test: a random model either samples or raises a `GibbsmithError`."""

import numpy as np
import pytest
from evaluation import build_model
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import gibbsmith as gs
from gibbsmith.distributions import DISTRIBUTIONS
from gibbsmith.distributions.derived_functions import DISTRIBUTION_FUNCTIONS
from gibbsmith.functions import FUNCTIONS
from gibbsmith.syntax.printer import PRECEDENCE

EXAMPLE_COUNT = 300
# Without a minimum, the test would pass if every model were rejected. Empirical: about 20 sample.
MIN_SAMPLED_MODELS = 10

DATA = dict(
    n=3,
    seen=[1, 1, 2],
    y=[1, 0, 2],
    gap=[1, np.nan, 2],
    w=[0.2, 0.3, 0.5],
    R=[[2, 0.5, 0], [0.5, 1, 0], [0, 0, 1]],
)
PRIORS = """x ~ dnorm(0, 1) s ~ dgamma(2, 2) p ~ dunif(0, 1) z ~ dbern(0.5) k ~ dcat(w) m ~ dpois(3)
q ~ ddirch(w) W ~ dwish(R, 4) for (j in 1:3) { b[j] ~ dnorm(0, 1) }
"""
# Indexed by rank. Most generated terms have the required rank, so that they pass the shape checks.
ATOMS = [
    "1|2|0.5|p|s|x|z|k|m|n|i|0|-1|1e300|1e-300|w[i]|y[i]|b[i]|b[k]|q[k]|w[z + 1]|W[k, i]|y[m]|u[1]",
    "w|q|b|y|1:3|R[k, ]|W[, i]|b[1:i]|c(p, s, 1)|w[c(3, 1)]|q[i:2]",
    "R|W|R[1:2, 1:2]|W[1:i, 1:i]|inverse(W)",
]
CALLABLE_FUNCTIONS = {
    name: x for name, x in (FUNCTIONS | DISTRIBUTION_FUNCTIONS).items() if name != "neg"
}


@st.composite
def generate_term(draw, rank=0, depth=2):
    if draw(st.integers(0, 19)) == 19:
        rank = draw(st.integers(0, 2))
    if not depth or draw(st.integers(0, 2)) < 2:
        return draw(st.sampled_from(ATOMS[rank].split("|")))
    name = draw(st.sampled_from([*"+-*/^"]) | st.sampled_from(sorted(CALLABLE_FUNCTIONS)))
    argument_rank = draw(st.sampled_from([rank, rank, 1]))
    operands = [
        draw(generate_term(argument_rank, depth - 1))
        for _ in range(CALLABLE_FUNCTIONS[name].arity or 2)
    ]
    return (
        f"(({f') {name} ('.join(operands)}))"
        if name in PRECEDENCE
        else f"{name}({', '.join(operands)})"
    )


@st.composite
def generate_statement(draw, name):
    if draw(st.integers(0, 4)) == 4:
        return f"for (i in 1:n) {{ {name}[i] <- {draw(generate_term())} }}"
    distribution = DISTRIBUTIONS[draw(st.sampled_from(sorted(DISTRIBUTIONS)))]
    arguments = ", ".join(
        draw(generate_term(domain.rank)) for domain in distribution.parameters.values()
    )
    kind = draw(st.sampled_from(["", "", "", "", "T", "I", "C"]))
    bounds = ", ".join(draw(st.just("") | generate_term(depth=0)) for _ in range(2))
    right_side = f"{distribution.name}({arguments}) {f'{kind}({bounds})' * bool(kind)}"
    if distribution.is_multivariate:
        return f"for (i in 2) {{ {name} ~ {right_side} }}"
    return f"for (i in 1:n) {{ {name}[i] ~ {right_side} }}"


@pytest.mark.filterwarnings("ignore:The recursion limit")
def test_random_model_samples_or_raises_gibbsmith_error():
    sampled_texts = set()

    @settings(
        max_examples=EXAMPLE_COUNT,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(
        generate_statement("u"),
        st.sampled_from(["y", "gap", "w", "v"]).flatmap(generate_statement),
        st.sampled_from(["", "for (i in 1:3) { seen[i] ~ dnorm(u[i], 1) }"]),
    )
    def check_model(first, second, third):
        text = PRIORS + "\n".join([first, second, third])
        try:
            fit = build_model(text, **DATA).sample(
                seed=1, draws=4, burn_in=20, chains=1, progress=False
            )
        except gs.GibbsmithError:
            return
        assert fit["x"].shape == (1, 4)
        sampled_texts.add(text)

    check_model()
    assert len(sampled_texts) >= MIN_SAMPLED_MODELS
