"""A reference implementation of BUGS that evaluates one node at a time with SciPy.

It uses only the engine's parser and variable layout. The last axis of every value indexes
independent replicates.
"""

import operator
from functools import reduce

import numpy as np
from scipy import special, stats

from gibbsmith.syntax.ast import Number, Reference


def _move_replicates_first(x):
    return np.moveaxis(x, -1, 0)


def _make_reduction(function):
    def reduce_arguments(*xs):
        flat = np.broadcast_arrays(*(function(x.reshape(-1, x.shape[-1]), axis=0) for x in xs))
        return function(flat, axis=0)

    return reduce_arguments


def _multiply_absorbing_zero(a, b):
    return np.where((a == 0) | (b == 0), 0.0, a * b)


FUNCTIONS = {
    "+": operator.add,
    "-": operator.sub,
    "*": _multiply_absorbing_zero,
    "/": operator.truediv,
    "neg": operator.neg,
    **dict.fromkeys(["^", "pow"], np.power),
    **{x: getattr(np, x) for x in ("exp", "log", "sqrt", "abs", "sin", "cos", "tanh")},
    **{x: _make_reduction(getattr(np, x)) for x in ("sum", "prod", "min", "max", "mean")},
    "ilogit": special.expit,
    "logit": special.logit,
    "phi": special.ndtr,
    "loggam": special.gammaln,
    "icloglog": lambda x: -np.expm1(-np.exp(x)),
    "step": lambda x: 1.0 * (x >= 0),
    "<": lambda a, b: 1.0 * (a < b),
    "<=": lambda a, b: 1.0 * (a <= b),
    ">": lambda a, b: 1.0 * (a > b),
    **dict.fromkeys(["==", "equals"], lambda a, b: 1.0 * (a == b)),
    "ifelse": lambda c, a, b: np.where(c != 0, a, b),
    ":": lambda a, b: np.arange(a.item(), b.item() + 1)[:, None],
    "c": lambda *xs: np.stack(np.broadcast_arrays(*xs)),
    "inprod": lambda a, b: (a * b).sum(axis=0),
    "sort": lambda x: np.sort(x, axis=0),
    "inverse": lambda x: np.moveaxis(np.linalg.inv(_move_replicates_first(x)), 0, -1),
}

UNIVARIATE = {
    "dnorm": lambda mean, tau: (stats.norm, mean, tau**-0.5),
    "dlnorm": lambda mean, tau: (stats.lognorm, tau**-0.5, 0, np.exp(mean)),
    "dt": lambda mean, tau, df: (stats.t, df, mean, tau**-0.5),
    "ddexp": lambda mean, rate: (stats.laplace, mean, 1 / rate),
    "dlogis": lambda mean, rate: (stats.logistic, mean, 1 / rate),
    "dgamma": lambda shape, rate: (stats.gamma, shape, 0, 1 / rate),
    "dexp": lambda rate: (stats.expon, 0, 1 / rate),
    "dweib": lambda shape, rate: (stats.weibull_min, shape, 0, rate ** (-1 / shape)),
    "dpar": lambda shape, scale: (stats.pareto, shape, 0, scale),
    "dbeta": lambda a, b: (stats.beta, a, b),
    "dunif": lambda a, b: (stats.uniform, a, b - a),
    "dbern": lambda p: (stats.bernoulli, p),
    "dbin": lambda p, trial_count: (stats.binom, trial_count, p),
    "dpois": lambda mean: (stats.poisson, mean),
    "dnegbin": lambda p, size: (stats.nbinom, size, p),
}


def _is_positive_definite(x):
    return (np.linalg.eigvalsh(_move_replicates_first(x))[:, 0] > 0) & np.isclose(
        x, x.swapaxes(0, 1)
    ).all((0, 1))


def _log_det(x):
    return np.where(
        _is_positive_definite(x), np.linalg.slogdet(_move_replicates_first(x))[1], np.nan
    )


def _build_laplacian(adjacent, weights, counts):
    areas = np.repeat(np.arange(len(counts)), counts[:, 0].astype(int))
    adjacency = np.zeros((len(counts),) * 2)
    adjacency[areas, adjacent[:, 0].astype(int) - 1] = weights[:, 0]
    return np.diag(adjacency.sum(axis=1)) - adjacency


def _car_log_density(x, adjacent, weights, counts, tau):
    form = np.einsum("in,ij,jn->n", x, _build_laplacian(adjacent, weights, counts), x)
    return (len(x) - 1) / 2 * np.log(tau) - tau * form / 2 + np.log(abs(x.sum(axis=0)) < 1e-8)


def _draw_car(rng, replicate_count, adjacent, weights, counts, tau):
    values, vectors = np.linalg.eigh(_build_laplacian(adjacent, weights, counts))
    return vectors[:, 1:] @ (
        rng.normal(size=(len(counts) - 1, replicate_count)) / np.sqrt(values[1:, None] * tau)
    )


def _draw_multivariate_normal(rng, replicate_count, mean, tau):
    root = np.linalg.cholesky(np.linalg.inv(_move_replicates_first(tau)))
    return mean + (root @ rng.normal(size=(replicate_count, len(mean), 1)))[..., 0].T


def _broadcast_replicates(x, replicate_count):
    return np.broadcast_to(x, (*x.shape[:-1], replicate_count))


def _normalise_weights(weights):
    return np.where((weights >= 0).all(axis=0), weights / weights.sum(axis=0), np.nan)


# The log density and the sampler of each distribution that is not in UNIVARIATE.
CUSTOM_DISTRIBUTIONS = {
    "dcat": (
        lambda x, w: np.log(
            (_normalise_weights(w) * (np.arange(1, len(w) + 1)[:, None] == x)).sum(axis=0)
        ),
        lambda rng, replicate_count, w: (
            1
            + (_normalise_weights(w).cumsum(axis=0)[:-1] < rng.random(replicate_count)).sum(axis=0)
        ),
    ),
    "dmulti": (
        lambda x, w, size: (
            (special.xlogy(x, _normalise_weights(w)) - special.gammaln(x + 1)).sum(axis=0)
            + special.gammaln(size + 1)
            + np.log((x.sum(axis=0) == size) & (x >= 0).all(axis=0))
        ),
        lambda rng, replicate_count, w, size: (
            rng.multinomial(
                size.astype(int), _broadcast_replicates(_normalise_weights(w), replicate_count).T
            ).T
        ),
    ),
    "ddirch": (
        lambda x, a: (
            np.where(a > 0, special.xlogy(a - 1, x) - special.gammaln(a), np.log(x == 0)).sum(
                axis=0
            )
            + special.gammaln(a.sum(axis=0))
            + np.log(abs(x.sum(axis=0) - 1) < 1e-8)
        ),
        lambda rng, replicate_count, a: _normalise_weights(
            rng.gamma(_broadcast_replicates(a, replicate_count))
        ),
    ),
    "dmnorm": (
        lambda x, mean, tau: (
            _log_det(tau) / 2 - ((x - mean)[:, None] * tau * (x - mean)).sum((0, 1)) / 2
        ),
        _draw_multivariate_normal,
    ),
    "dwish": (
        lambda x, r, df: (
            (df - len(r) - 1) / 2 * _log_det(x) + df / 2 * _log_det(r) - (r * x).sum((0, 1)) / 2
        ),
        lambda rng, replicate_count, r, df: np.moveaxis(
            stats.wishart.rvs(df.item(), np.linalg.inv(r[..., 0]), replicate_count, rng).reshape(
                replicate_count, len(r), -1
            ),
            0,
            -1,
        ),
    ),
    "car.normal": (_car_log_density, _draw_car),
    "dinterval": (lambda x, t, cuts: np.log((np.atleast_2d(cuts) < t).sum(axis=0) == x), None),
    "dsum": (lambda x, *terms: np.log(abs(reduce(np.add, terms) - x) < 1e-8), None),
}


class UndefinedNodeError(Exception):
    """A term reads a node that has no value yet."""


class ReferenceEvaluator:
    """Simulates and evaluates `model`.

    In each method, `values` maps a variable's name to an array of shape (*shape, replicate_count),
    and `states` has shape (replicate_count, state_size).
    """

    def __init__(self, model):
        self.graph = graph = model.graph
        self.data = {}
        for name, variable in graph.variables.items():
            observed = model.data.get(name, np.full(variable.shape, np.nan))
            self.data[name] = np.reshape(observed, (*(variable.shape or (1,)), 1))
        nodes = [
            (statement, counters)
            for statement in model.program.statements
            for counters in self._iterate_counters(statement.loops, {})
        ]
        self.nodes = self._sort_topologically(nodes)

    def _iterate_counters(self, loops, counters):
        if not loops:
            yield counters
            return
        for value in self.evaluate_term(loops[0].values, self.data, counters).ravel():
            yield from self._iterate_counters(
                loops[1:], {**counters, loops[0].counter: np.array([value])}
            )

    def _sort_topologically(self, pending):
        values, ordered = {k: x.copy() for k, x in self.data.items()}, []
        while pending:
            deferred = []
            for statement, counters in pending:
                try:
                    for term in (statement.value, *(statement.bounds or "T")[1:]):
                        self._check_defined(term, values, counters)
                except UndefinedNodeError:
                    deferred.append((statement, counters))
                    continue
                index = self._build_index(statement.target, self.data, counters)
                values[statement.target.name][index] = 1
                ordered.append((statement, counters, index))
            assert len(deferred) < len(pending), deferred[0]
            pending = deferred
        return ordered

    def _check_defined(self, term, values, counters):
        if term is None or isinstance(term, Number):
            return
        for child in term[1]:
            self._check_defined(child, values, counters)
        if isinstance(term, Reference) and term.name not in counters:
            subscript_values = [
                x and self.evaluate_term(x, self.data, counters) for x in term.subscripts
            ]
            indices = [
                slice(None) if x is None or np.isnan(x).any() else x.ravel()
                for x in subscript_values
            ]
            elements = values[term.name]
            for axis, index in enumerate(indices):
                elements = (
                    elements
                    if isinstance(index, slice)
                    else elements.take(index.astype(int) - 1, axis)
                )
            if np.isnan(elements).any():
                raise UndefinedNodeError

    def _build_index(self, term, values, counters):
        """Return the NumPy index of `term`, with range axes first and the replicate axis last."""
        *shape, replicate_count = values[term.name].shape
        subscripts = term.subscripts or ((None,) * len(self.graph.variables[term.name].shape))
        indices = [
            np.arange(length)[:, None] if x is None else self.evaluate_term(x, values, counters) - 1
            for x, length in zip(subscripts, shape, strict=False)
        ] or [np.zeros(1)]
        indices = [
            np.nan_to_num(x).astype(int).clip(0, k - 1) for x, k in zip(indices, shape, strict=True)
        ]
        if all(x.shape[-1] == 1 and (np.diff(x.ravel()) == 1).all() for x in indices):
            return tuple(slice(x[0, 0], x[-1, 0] + 1) if x.ndim > 1 else x[0] for x in indices)
        ranges = [i for i, x in enumerate(indices) if x.ndim > 1]
        for position, axis in enumerate(ranges):
            indices[axis] = indices[axis].reshape(-1, *[1] * (len(ranges) - position))
        return (*indices, np.arange(replicate_count))

    def evaluate_term(self, term, values, counters):
        if isinstance(term, Number):
            return np.array([term.value])
        if isinstance(term, Reference):
            if term.name in counters:
                return counters[term.name]
            return values[term.name][self._build_index(term, values, counters)]
        arguments = [self.evaluate_term(x, values, counters) for x in term.arguments]
        if values is self.data and any(np.isnan(x).any() for x in arguments):
            return np.array([np.nan])
        with np.errstate(all="ignore"):
            return FUNCTIONS[term.function](*arguments)

    def _evaluate_arguments(self, statement, values, counters):
        """Return the arguments, and any truncation as (lower, upper, lower tail, interval mass)."""
        arguments = [self.evaluate_term(x, values, counters) for x in statement.value.arguments]
        if not statement.bounds:
            return arguments, None
        family, *parameters = UNIVARIATE[statement.value.function](*arguments)
        lower, upper = (
            self.evaluate_term(x, values, counters) if x else default
            for x, default in zip(statement.bounds[1:], (-np.inf, np.inf), strict=True)
        )
        excluded_lower = np.ceil(lower) - 1 if isinstance(family, stats.rv_discrete) else lower
        lower_tail = family.cdf(excluded_lower, *parameters)
        # In the upper tail a difference of CDF values cancels, so use the survival function.
        mass = np.where(
            lower_tail < 0.5,
            family.cdf(upper, *parameters) - lower_tail,
            family.sf(excluded_lower, *parameters) - family.sf(upper, *parameters),
        )
        return arguments, (lower, upper, lower_tail, mass)

    def _is_observed(self, statement, index):
        return not np.isnan(self.data[statement.target.name][index]).any()

    @np.errstate(all="ignore")
    def simulate_prior(self, rng, replicate_count):
        """Return draws from the prior, and the log likelihood of each."""
        values = {
            k: np.repeat(x, replicate_count, axis=-1) if np.isnan(x).any() else x
            for k, x in self.data.items()
        }
        likelihood_nodes = []
        for node in self.nodes:
            statement, counters, index = node
            if not statement.is_stochastic:
                node_value = self.evaluate_term(statement.value, values, counters)
            elif self._is_observed(statement, index):
                likelihood_nodes += [node, *self._enforce_observed_sum(node, values)]
                continue
            else:
                node_value = self._draw_node(statement, values, counters, rng, replicate_count)
            values[statement.target.name][index] = node_value
        return values, self.log_density(values, likelihood_nodes)

    def _enforce_observed_sum(self, node, values):
        """Solve an observed dsum for its last term; return that node as part of the likelihood."""
        statement, counters, index = node
        if statement.value.function != "dsum":
            return []
        *other_terms, last = statement.value.arguments
        last_index = self._build_index(last, values, counters)
        partial_sum = sum(self.evaluate_term(x, values, counters) for x in other_terms)
        values[last.name][last_index] = values[statement.target.name][index] - partial_sum
        return [x for x in self.nodes if (x[0].target.name, x[2]) == (last.name, last_index)]

    def _draw_node(self, statement, values, counters, rng, replicate_count):
        arguments, truncation = self._evaluate_arguments(statement, values, counters)
        if statement.value.function in CUSTOM_DISTRIBUTIONS:
            return CUSTOM_DISTRIBUTIONS[statement.value.function][1](
                rng, replicate_count, *arguments
            )
        family, *parameters = UNIVARIATE[statement.value.function](*arguments)
        if truncation:
            _, _, lower_tail, mass = truncation
            return family.ppf(
                lower_tail + mass * rng.random(replicate_count),
                *parameters,
            )
        if family is stats.binom:
            return rng.binomial(parameters[0].astype(int), parameters[1], replicate_count)
        return family.rvs(*parameters, size=replicate_count, random_state=rng)

    @np.errstate(all="ignore")
    def log_density(self, values, nodes=None):
        """Recompute the deterministic `values`, and return the log density of `nodes`.

        By default, `nodes` are the observed nodes and their stochastic ancestors.
        """
        total, node_ids = np.zeros(1), None if nodes is None else set(map(id, nodes))
        for node in self.nodes:
            statement, counters, index = node
            name = statement.target.name
            if not statement.is_stochastic:
                values[name][index] = self.evaluate_term(statement.value, values, counters)
            elif (
                id(node) in node_ids
                if node_ids is not None
                else self._is_in_joint_density(name, index)
            ):
                total = total + self._node_log_density(
                    statement, values[name][index], values, counters
                )
        return np.where(np.isnan(total), -np.inf, total)

    def _is_in_joint_density(self, name, index):
        is_active = (self.graph.free_mask | self.graph.known_mask)[self.graph.variables[name].span]
        return is_active.reshape(self.data[name].shape)[index].any()

    def _node_log_density(self, statement, x, values, counters):
        arguments, truncation = self._evaluate_arguments(statement, values, counters)
        if statement.value.function in CUSTOM_DISTRIBUTIONS:
            return CUSTOM_DISTRIBUTIONS[statement.value.function][0](x, *arguments)
        family, *parameters = UNIVARIATE[statement.value.function](*arguments)
        is_discrete = isinstance(family, stats.rv_discrete)
        density = (family.logpmf if is_discrete else family.logpdf)(x, *parameters)
        if truncation:
            lower, upper, _, mass = truncation
            return np.where((lower <= x) & (x <= upper), density - np.log(mass), -np.inf)
        return density

    def values_to_states(self, values):
        """Return the engine's state vector for each replicate, one per row."""
        replicate_count = max(x.shape[-1] for x in values.values())
        states = np.tile(self.graph.state, (replicate_count, 1))
        for name, variable in self.graph.variables.items():
            states[:, variable.span] = values[name].reshape(variable.size, -1).T
        return states

    def states_to_values(self, states):
        states = states.copy()
        # The engine does not store the last count of a multinomial whose size is random.
        for plate in self.graph.stochastic_plates:
            for node, last in enumerate(plate.eliminated_addresses):
                counters = {
                    k: x[node : node + 1] * 1.0 for k, x in plate.loop_domain.counters.items()
                }
                size = self.evaluate_term(
                    plate.statement.value.arguments[1], self.split_states(states), counters
                )
                states[:, last] = size - states[
                    :, plate.addresses[plate.element_nodes == node]
                ].sum(1)
        return self.split_states(states)

    def split_states(self, states):
        return {
            name: states[:, variable.span].T.reshape(*self.data[name].shape[:-1], -1).copy()
            if np.isnan(self.data[name]).any()
            else self.data[name]
            for name, variable in self.graph.variables.items()
        }

    def joint_log_density(self, states):
        return self.log_density(self.states_to_values(states)) + np.zeros(len(states))
