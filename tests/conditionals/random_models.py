"""A Hypothesis strategy for small hierarchical models, with data simulated from them."""

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st
from reference_evaluator import ReferenceEvaluator

import gibbsmith as gs

ROW_COUNT, GROUP_COUNT = 12, 4

# A placeholder gives the type of an expression: Real, Positive, Unit interval, Binary, Count or
# Label. The lower-case keys of PRIORS give the type of a stochastic node.
PRIORS = {
    "r": ["dnorm({R}, {P})", "dnorm(0, 1)", "dt({R}, {P}, 4)", "ddexp({R}, 2)", "dunif(-1, 2)",
          "dnorm({R}, 1) T(-1, 2)", "dlogis({R}, 2)"],
    "p": ["dgamma(3, {P})", "dgamma({P} + 2, 3)", "dunif(0.3, 2)", "dlnorm({R} / 4, 4)",
          "dweib(3, {P})", "dt(0, 1, 5) T(0.2, 3)", "dunif(0.2, {P} + 0.5)"],
    "u": ["dbeta(2, 3)", "dbeta({P} + 1, 2)", "dunif(0.1, 0.9)", "dbeta(2, 2) T(0.2, )"],
    "b": ["dbern({U})", "dbern(0.6)"],
    "c": ["dpois({P})", "dbin({U}, 3)"],
    "l": ["dcat(w[])", "dcat(c({P}, 1, {P}, 2))"],
}  # fmt: skip
LIKELIHOODS = [
    "dnorm({R}, {P})", "dnorm({R} + {R}, {P})", "dpois({P})", "dpois({B} * {P})", "dbern({U})",
    "dbern({B} * {U})", "dbin({U}, {C} + 1)", "dgamma({P} + 1, {P})", "dexp({P})",
    "dt({R}, {P}, 3)", "ddexp({R}, {P})", "dlnorm({R}, {P})", "dweib(2, {P})",
    "dnegbin({U}, {P})", "dbeta({P} + 1, {P} + 1)", "dunif(-1, {P})", "dcat(w[])",
    "dnorm({R}, {P}) T(-1, )", "dpois({P}) T(, 4)", "dbern({B} * {U} + (1 - {B}) * {U} / 2)",
]  # fmt: skip
FORMS = {
    "R": ["{R} + {R}", "{R} - {R}", "{R} * {R}", "{R} * x[i]", "{B} * {R}", "log({P})", "{P}",
          "-{R}", "ifelse({B}, {R}, {R})", "{C} / 2", "max({R}, 0)", "{R} / {P}"],
    "P": ["{P} * {P}", "exp({R} / 3)", "1 / {P}", "pow({P}, -2)", "{P} + {P}", "sqrt({P})",
          "{P} * e[i]", "2 * {U}", "abs({R}) + 0.5", "1 + {B}"],
    "U": ["ilogit({R})", "phi({R} / 3)", "{U} * {U}", "1 - {U}", "icloglog({R} / 4)",
          "exp(-{P} / 2)", "{P} / ({P} + 50)"],
    "B": ["step({R})", "{B} * {B}", "1 - {B}", "equals({L}, 2)"],
    "C": ["{B} + {C}", "{L}"],
    "L": ["{B} + 1", "g[i]"],
}  # fmt: skip
CONSTANTS = dict(R="0.5", P="1.5", U="0.4", B="1", C="2", L="3")
COVARIATES = dict(
    x=[-1, 0, 0.5] * 4,
    e=[1, 2] * 6,
    g=[1, 1, 1, 1, 1, 1, 2, 2, 2, 3, 3, 3],
    h=[2, 1, 4, 4, 3, 3, 1, 1, 2, 2, 4, 4],
)


class _ModelGenerator:
    """Fills templates, reusing or defining each node that an expression needs."""

    def __init__(self, draw):
        self.draw, self.lines, self.nodes = draw, [], []

    def choose_option(self, options):
        return self.draw(st.sampled_from(options))

    def fill_template(self, template, level, depth):
        first, *rest = template.split("{")
        return first + "".join(self.generate_expression(x[0], level, depth) + x[2:] for x in rest)

    def generate_expression(self, kind, level, depth):
        """Return an expression that varies by row (`level` 2), by group (1) or not at all (0).

        A negative `level` gives a constant. `depth` limits the nesting of operations.
        """
        if level < 0:
            return CONSTANTS[kind]
        if depth and self.choose_option([False, True]):
            forms = [x for x in FORMS[kind] if level == 2 or "[i]" not in x]
            return f"({self.fill_template(self.choose_option(forms), level, depth - 1)})"
        candidates = [x for x in self.nodes if x[1] == kind and x[2] <= level]
        if len(self.nodes) >= 5 or (candidates and self.choose_option([False, True])):
            return (
                self.format_reference(*self.choose_option(candidates)[::2], level)
                if candidates
                else CONSTANTS[kind]
            )
        node_level = self.choose_option(range(level + 1))
        prior = self.fill_template(self.choose_option(PRIORS[kind.lower()]), node_level - 1, 0)
        prior = prior.replace("[k]", "[h[i]]") if node_level == 2 else prior
        name = f"{kind.lower()}{len(self.nodes)}"
        self.nodes.append((name, kind, node_level))
        self.define_node(name, node_level, f"~ {prior}")
        return self.format_reference(name, node_level, level)

    def define_node(self, name, level, relation):
        loop_templates = [
            "{}",
            f"for (k in 1:{GROUP_COUNT}) {{{{ {{}} }}}}",
            f"for (i in 1:{ROW_COUNT}) {{{{ {{}} }}}}",
        ]
        self.lines.append(
            loop_templates[level].format(f"{name}{['', '[k]', '[i]'][level]} {relation}")
        )

    def format_reference(self, name, node_level, level):
        if node_level != 1:
            return name + "[i]" * (node_level == 2)
        if level == 1:
            return f"{name}[k]"
        index = self.choose_option(["g[i]", "h[i]", "2", None])
        return f"{name}[{index or self.generate_expression('L', level, 0)}]"


@st.composite
def generate_models(draw):
    """Return a model's text and data. The observed variables are y1, y2 and so on."""
    generator = _ModelGenerator(draw)
    observed = [f"y{number + 1}" for number in range(draw(st.integers(1, 2)))]
    for name in observed:
        likelihood = generator.fill_template(generator.choose_option(LIKELIHOODS), 2, 2)
        generator.define_node(name, 2, f"~ {likelihood}")
    text = "\n".join(generator.lines)
    if "w[]" in text:
        text += f"\nw[1:{GROUP_COUNT}] ~ ddirch(c(1, 2, 3, 2))"
    data = {name: x for name, x in COVARIATES.items() if f"{name}[i]" in text}
    rng = np.random.default_rng(draw(st.integers(0, 9)))
    try:
        values = ReferenceEvaluator(gs.Model.from_bugs(f"model {{ {text} }}", data)).simulate_prior(
            rng, 1
        )[0]
    except ValueError:  # SciPy rejects parameters that are out of range
        assume(False)
    missing_fraction = generator.choose_option([0, 0, 0.3])
    for name in observed:
        assume((abs(values[name]) < 1e4).all())
        data[name] = np.where(rng.random(ROW_COUNT) < missing_fraction, np.nan, values[name][:, 0])
    return text, data
