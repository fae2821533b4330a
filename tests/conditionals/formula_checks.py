"""Ratio tests of the formulas that `explain` prints."""

import numpy as np
from reference_evaluator import FUNCTIONS
from scipy import special, stats

from gibbsmith.algebra.formulas import make_named_symbol
from gibbsmith.conditionals.element_block import ElementBlock
from gibbsmith.explain.derivation import DerivationBuilder
from gibbsmith.syntax.ast import Reference

_AUXILIARY_VALUE = 0.7  # arbitrary; any positive value gives the same ratios
_TOLERANCE = 1e-6
_EXTRA_FUNCTIONS = {
    "not": lambda x: 1.0 * (x == 0),
    "&&": lambda a, b: 1.0 * ((a != 0) & (b != 0)),
    "||": lambda a, b: 1.0 * ((a != 0) | (b != 0)),
    "floor": np.floor,
}
_FAMILIES = {
    "Normal": lambda x, mean, precision: -precision * (x - mean) ** 2 / 2,
    "Gamma": lambda x, shape, rate: (shape - 1) * np.log(x) - rate * x,
    "Exponential": lambda x, rate: -rate * x,
    "Beta": lambda x, a, b: (a - 1) * np.log(x) + (b - 1) * np.log(1 - x),
    "GeneralisedInverseGaussian": lambda x, p, a, b: (p - 1) * np.log(x) - (a * x + b / x) / 2,
}
_AUXILIARIES = {
    "Gamma": lambda x, shape, rate: stats.gamma.logpdf(x, shape, scale=1 / rate),
    "Exponential": lambda x, rate: stats.expon.logpdf(x, scale=1 / rate),
    "InverseGaussian": lambda x, mean, shape: stats.invgauss.logpdf(x, mean / shape, scale=shape),
}


class FormulaEvaluator:
    """Evaluates formulas at `states`."""

    def __init__(self, reference, states):
        self.reference, self.values = reference, reference.states_to_values(states)
        reference.log_density(self.values)

    @np.errstate(all="ignore")
    def __call__(self, formula, counters):
        if formula.op == "const":
            return np.array([formula.value])
        if formula.op == "sum":
            return self._evaluate_sum(formula, formula.args[1 : 1 + formula.loop_count], counters)
        if formula.op == "symbol":
            return self._look_up_symbol(formula, counters, self.values)
        if formula.op == "apply" and formula.name in ("observed", "not_predicted"):
            is_selected = ~np.isnan(
                self._look_up_symbol(formula.args[0], counters, self.reference.data)
            )
            if formula.op == "apply" and formula.name == "not_predicted":
                free = self.reference.split_states(1.0 * self.reference.graph.free_mask[None])
                is_selected = is_selected | (
                    self._look_up_symbol(formula.args[0], counters, free) == 1
                )
            return 1.0 * is_selected.reshape(-1)[:1]
        operands = [self(x, counters) for x in formula.args]
        if formula.op == "pow":
            return operands[0] ** formula.exponent
        if formula.op == "apply":
            function = (FUNCTIONS | _EXTRA_FUNCTIONS).get(formula.name)
            return (function or getattr(special, formula.name))(*operands)
        result = operands[0]
        for operand in operands[1:]:
            result = FUNCTIONS["+" if formula.op == "add" else "*"](result, operand)
        return result

    def _look_up_symbol(self, formula, counters, values):
        name = formula.name
        if name not in values or (name in counters and not formula.args):
            return counters[name]
        subscript_values = {
            f"#{i}": self(x, counters)
            for i, x in enumerate(formula.args)
            if x is not make_named_symbol("")
        }
        subscripts = (
            Reference(f"#{i}") if f"#{i}" in subscript_values else None
            for i in range(len(formula.args))
        )
        return self.reference.evaluate_term(
            Reference(name, tuple(subscripts)), values, subscript_values
        )

    def _evaluate_sum(self, formula, loops, counters):
        if not loops:
            value = self(formula.args[0], counters)
            for condition in formula.args[1 + formula.loop_count :]:
                value = np.where(self(condition, counters) != 0, value, 0)
            return value
        counter, values = loops[0].args
        return np.zeros(1) + sum(
            self._evaluate_sum(formula, loops[1:], {**counters, counter.name: np.array([x])})
            for x in self(values, counters).ravel()
        )


def _get_counter_values(graph, derivation, address):
    """Return the counter values at which `derivation.variable` is the element at `address`."""
    plate = derivation.block.plate
    node = plate.element_nodes[plate.addresses == address][0]
    variable = graph.variables[plate.name]
    index = np.unravel_index(address - variable.address, variable.shape)
    counters = {k: 1.0 * x[[node]] for k, x in plate.loop_domain.counters.items()}
    subscripts = zip(derivation.variable.args, index, strict=True)
    return counters | {
        x.name: np.array([i + 1.0]) for x, i in subscripts if x.op == "symbol" and not x.args
    }


def check_formulas(checker):
    """Check each case's formulas at its first and last element."""
    graph = checker.graph.labelled_graph
    builder = DerivationBuilder(graph)
    blocks = (ElementBlock.from_plate(graph, x) for x in graph.active_nodes if not x.is_observed)
    for case in (x for block in blocks if block.size for x in builder.split_into_cases(block)):
        derivation, plate = builder.derive_conditional(case), case.plate
        if not (derivation.log_density or derivation.distribution):
            checker.record_skip(f"the formula of {plate.name}", "none was derived")
            continue
        if checker.plan.sum_constraints:
            checker.record_skip(f"the formula of {plate.name}", "the model has a sum constraint")
            continue
        offset = checker.graph.variables[plate.name].address - graph.variables[plate.name].address
        for address in {case.addresses[0], case.addresses[-1]}:
            node = plate.element_nodes[plate.addresses == address]
            addresses = (
                plate.addresses[plate.element_nodes == node] if plate.constraint else [address]
            )
            addresses = np.intersect1d(addresses, case.addresses)
            states = checker.vary_elements(addresses + offset)
            states = states[np.isfinite(checker.reference.joint_log_density(states))]
            expected = checker.reference.joint_log_density(states)
            evaluate = FormulaEvaluator(checker.reference, states)
            elements = [_get_counter_values(graph, derivation, x) for x in addresses]
            for kind, actual in _iterate_log_densities(derivation, evaluate, elements):
                label = f"the {kind} of {plate.name}"
                if actual is None:
                    checker.record_skip(label, "its auxiliary variable is a vector")
                else:
                    actual = np.broadcast_to(actual, expected.shape)
                    checker.compare_densities("formulas", actual, expected, label, _TOLERANCE)


def _iterate_log_densities(derivation, evaluate, elements):
    """Yield the kind and the log density of each formula; None if it cannot be evaluated."""
    variable, distribution, counters = derivation.variable, derivation.distribution, elements[0]
    if derivation.log_density:
        yield "log density", sum(evaluate(derivation.log_density, x) for x in elements)
    if distribution is None:
        return
    if distribution.family == "Dirichlet":
        [alpha] = distribution.parameters.values()
        yield (
            "distribution",
            sum((evaluate(alpha, x) - 1) * np.log(evaluate(variable, x)) for x in elements),
        )
    elif distribution.family == "Wishart":
        scale, df = distribution.parameters.values()
        dimension = round(len(elements) ** 0.5)
        matrices = np.array([evaluate(variable, x) for x in elements]).T.reshape(
            -1, dimension, dimension
        )
        trace = sum(evaluate(scale, x) * evaluate(variable, x) for x in elements)
        yield (
            "distribution",
            ((evaluate(df, counters) - dimension - 1) * np.linalg.slogdet(matrices)[1] - trace) / 2,
        )
    elif any(x.variable.args for x in derivation.auxiliaries):
        yield "distribution", None
    else:
        # p(x) = p(x | auxiliaries) p(auxiliaries) / p(auxiliaries | x), at any of their values.
        counters = counters | {
            x.variable.name: np.array([_AUXILIARY_VALUE]) for x in derivation.auxiliaries
        }
        x = evaluate(distribution.variable, counters)
        density = _FAMILIES[distribution.family](
            x, *(evaluate(p, counters) for p in distribution.parameters.values())
        )
        if distribution.variable is not variable:
            density = density + np.log(x / evaluate(variable, counters))
        for auxiliary in derivation.auxiliaries:
            parameters = (evaluate(p, counters) for p in auxiliary.parameters.values())
            density = density - _AUXILIARIES[auxiliary.family](_AUXILIARY_VALUE, *parameters)
        yield "distribution", density
