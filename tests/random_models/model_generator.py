"""Generate small random models, each with its exact posterior marginals.

Every family draws its structure, distributions, scales and data from the seed. The references use
only NumPy and SciPy.
"""

from typing import NamedTuple

import numpy as np
from exact_marginals import (
    Marginal,
    integrate_bivariate_density,
    integrate_density,
    mix_distributions,
    normalise_log_weights,
    tabulate_marginal,
)
from scipy import special, stats

UNIT_GRID = (np.arange(4000) + 0.5) / 4000


class StableLaplace(type(stats.laplace)):
    """SciPy's Laplace distribution, with logarithms that do not underflow in the tails."""

    def _logpdf(self, x):
        return -np.abs(x) - np.log(2)

    def _logsf(self, x):
        return np.where(x > 0, self._logpdf(x), np.log1p(-np.exp(self._logpdf(x))))


class RandomModel(NamedTuple):
    """BUGS `statements`, their `data`, and the exact `marginals` of some elements, by name."""

    statements: list[str]
    data: dict
    marginals: dict[str, Marginal]

    @property
    def text(self):
        return "model { " + "; ".join(self.statements) + " }"


def choose_option(rng, *options):
    return options[rng.integers(len(options))]


def draw_log_uniform(rng, low, high):
    """Return a log-uniform value with 3 significant digits."""
    return float(f"{np.exp(rng.uniform(np.log(low), np.log(high))):.3g}")


def draw_scale(rng):
    """Return 1 or, for half of the models, a power of 10 from 1e-8 to 1e8."""
    return 10.0 ** int(rng.integers(-8, 9)) if rng.random() < 0.5 else 1.0


def format_call(name, *arguments):
    return f"{name}({', '.join(repr(float(argument)) for argument in arguments)})"


def draw_real_prior(rng, centre, spread):
    """Return the text and the SciPy distribution of a prior on the real line."""
    df = choose_option(rng, 1, 3, 10)
    low, high = centre - 3 * spread, centre + 3 * spread
    return choose_option(
        rng,
        (format_call("dnorm", centre, spread**-2), stats.norm(centre, spread)),
        (format_call("dt", centre, spread**-2, df), stats.t(df, centre, spread)),
        (format_call("ddexp", centre, 1 / spread), stats.laplace(centre, spread)),
        (format_call("dlogis", centre, 1 / spread), stats.logistic(centre, spread)),
        (format_call("dunif", low, high), stats.uniform(low, high - low)),
    )


def draw_positive_prior(rng, scale):
    shape = draw_log_uniform(rng, 0.5, 8)
    return choose_option(
        rng,
        (format_call("dgamma", shape, 1 / scale), stats.gamma(shape, scale=scale)),
        (format_call("dlnorm", np.log(scale), shape), stats.lognorm(shape**-0.5, scale=scale)),
        (format_call("dexp", 1 / scale), stats.expon(scale=scale)),
        (format_call("dweib", shape, scale**-shape), stats.weibull_min(shape, scale=scale)),
        (format_call("dpar", shape + 1, scale), stats.pareto(shape + 1, scale=scale)),
        (format_call("dunif", 0, 5 * scale), stats.uniform(0, 5 * scale)),
    )


def draw_truncation(rng, prior):
    """Return a T(,) clause or "", its bounds, and a typical value. A bound may be far in a tail."""
    lower, upper = map(float, prior.support())
    if rng.random() < 0.5:
        return "", lower, upper, float(prior.ppf(rng.uniform(0.05, 0.95)))
    is_light_tailed = prior.dist.name in ("norm", "laplace", "logistic", "gamma", "expon")
    tail = 10 ** -rng.uniform(0.2, 250 if is_light_tailed and rng.random() < 0.4 else 3)
    invert_tail = prior.ppf if lower == -np.inf and rng.random() < 0.5 else prior.isf
    near, value, far = (float(invert_tail(tail * fraction)) for fraction in (1, 0.5, 0.1))
    bounds = [near, far] if rng.random() < 0.3 else [near, None]
    start, stop = bounds if near < far else bounds[::-1]
    clause = f" T({'' if start is None else start}, {'' if stop is None else stop})"
    return clause, lower if start is None else start, upper if stop is None else stop, value


def generate_location_model(rng):
    """A location with a possibly truncated prior, and possibly truncated observations."""
    scale, count = draw_scale(rng), int(rng.integers(1, 12))
    prior_text, prior = draw_real_prior(rng, scale * choose_option(rng, 0, 2, 1000), scale)
    clause, lower, upper, truth = draw_truncation(rng, prior)
    noise = scale * draw_log_uniform(rng, 0.01, 3)
    name, arguments, errors = choose_option(
        rng,
        ("dnorm", f"{noise**-2}", stats.norm(0, noise)),
        ("dt", f"{noise**-2}, 4", stats.t(4, 0, noise)),
        ("ddexp", f"{1 / noise}", StableLaplace()(0, noise)),
        ("dlogis", f"{1 / noise}", stats.logistic(0, noise)),
    )
    cut = truth + noise * rng.normal() if rng.random() < 0.3 else -np.inf
    y = truth + errors.isf(errors.sf(cut - truth) * rng.random(count))
    data_clause = f" T({cut}, )" if cut > -np.inf else ""

    def compute_log_density(x):
        log_likelihood = errors.logpdf(y[:, None] - x).sum(axis=0)
        return prior.logpdf(x) + log_likelihood - count * errors.logsf(cut - x)

    marginal = integrate_density(compute_log_density, [truth, prior.median()], scale, lower, upper)
    statements = [
        f"x ~ {prior_text}{clause}",
        f"for (i in 1:{count}) {{ y[i] ~ {name}(x, {arguments}){data_clause} }}",
    ]
    return RandomModel(statements, {"y": y}, {"x": marginal})


def generate_positive_model(rng):
    """A rate, precision or standard deviation with a possibly truncated prior."""
    count = int(rng.integers(1, 12))
    prior_text, prior = draw_positive_prior(rng, draw_scale(rng))
    clause, lower, upper, truth = draw_truncation(rng, prior)
    exposure = draw_log_uniform(rng, 0.3, choose_option(rng, 30, 1e9)) / truth
    likelihood_text, make_likelihood = choose_option(
        rng,
        (f"dpois({exposure} * x)", lambda x: stats.poisson(exposure * x)),
        ("dexp(x)", lambda x: stats.expon(scale=1 / x)),
        ("dnorm(0, x)", lambda x: stats.norm(0, x**-0.5)),
        ("dnorm(0, pow(x, -2))", lambda x: stats.norm(0, x)),
        ("dweib(2, x)", lambda x: stats.weibull_min(2, scale=x**-0.5)),
        ("dunif(0, x)", lambda x: stats.uniform(0, x)),
    )
    y = make_likelihood(truth).rvs(count, random_state=rng)

    def compute_log_density(x):
        likelihood = make_likelihood(x)
        evaluate = getattr(likelihood, "logpdf" if y.dtype.kind == "f" else "logpmf")
        return prior.logpdf(x) + evaluate(y[:, None]).sum(axis=0)

    anchors = [truth, y.max()] if "dunif" in likelihood_text else [truth]
    marginal = integrate_density(compute_log_density, anchors, truth, lower, upper)
    statements = [
        f"x ~ {prior_text}{clause}",
        f"for (i in 1:{count}) {{ y[i] ~ {likelihood_text} }}",
    ]
    return RandomModel(statements, {"y": y}, {"x": marginal})


def generate_boundary_model(rng):
    """A prior with much of its mass so near a bound that it may underflow."""
    shape, grid = draw_log_uniform(rng, 0.001, 0.5), (np.arange(200_000) + 0.5) / 200_000
    if rng.random() < 0.5:
        values, y = stats.gamma.ppf(grid[::-1], shape, scale=1 / shape)[::-1], rng.integers(0, 5)
        statements = [f"x ~ {format_call('dgamma', shape, shape)}", "y ~ dpois(x + 1)"]
        log_weights = stats.poisson.logpmf(y, values + 1)
    else:
        values, y = special.betaincinv(shape, shape, grid[5::10]), round(rng.random(), 2)
        statements = [f"x ~ {format_call('dbeta', shape, shape)}", "y ~ dnorm(x, 2)"]
        log_weights = stats.norm.logpdf(y, values, 0.5**0.5)
    marginal = Marginal(values, normalise_log_weights(log_weights))
    return RandomModel(statements, {"y": y}, {"x": marginal})


def generate_multimodal_model(rng):
    """Modes from clusters of data, from conflict with the prior, or from a link that is not 1-1."""
    scale, kind = draw_scale(rng), choose_option(rng, "clusters", "conflict", "square", "sine")
    noise, df = scale * draw_log_uniform(rng, 0.05, 1), choose_option(rng, 1, 3, 5)
    centre, spread, mean_text, compute_mean = 0.0, 100 * scale, "x", lambda x: x
    if kind == "clusters":
        anchors = scale * rng.uniform(-1, 1, rng.integers(2, 4)) * draw_log_uniform(rng, 2, 100)
        anchors[0] *= rng.integers(2)
        means = np.repeat(anchors, rng.integers(1, 7, anchors.size))
    elif kind == "conflict":
        spread, anchors = scale, [0, scale * rng.uniform(3, 10)]
        means = np.repeat(anchors[1], rng.integers(1, 5))
    elif kind == "square":
        root = scale * rng.uniform(0.3, 3)
        centre, spread, anchors = scale * rng.uniform(-3, 3), scale, [-root, root]
        mean_text, compute_mean = f"x * x / {scale}", lambda x: x * x / scale
        means = np.repeat(compute_mean(root), rng.integers(1, 5))
    else:
        spread, anchors = scale * rng.uniform(1, 4), scale * np.pi * np.arange(-2, 3)
        mean_text, compute_mean = f"{scale} * sin(x / {scale})", lambda x: scale * np.sin(x / scale)
        means = np.repeat(scale * rng.uniform(-1, 1), rng.integers(1, 4))
    y = means + noise * rng.normal(size=means.size)

    def compute_log_density(x):
        squared_errors = ((y[:, None] - compute_mean(x)) / noise) ** 2
        log_likelihood = -(df + 1) / 2 * np.log1p(squared_errors / df).sum(axis=0)
        return log_likelihood - ((x - centre) / spread) ** 2 / 2

    statements = [
        f"x ~ {format_call('dnorm', centre, spread**-2)}",
        f"for (i in 1:{y.size}) {{ y[i] ~ dt({mean_text}, {noise**-2}, {df}) }}",
    ]
    return RandomModel(
        statements, {"y": y}, {"x": integrate_density(compute_log_density, anchors, scale)}
    )


def generate_discrete_network(rng):
    """Two to five discrete nodes. Each may be forced to 0 by its parent, and may be observed."""
    node_count, size = int(rng.integers(2, 6)), 6
    grids = np.indices([size] * node_count, sparse=True)
    statements, data, joint, truths = [], {}, np.ones([size] * node_count), []
    for index, grid in enumerate(grids):
        base, slope = choose_option(rng, 0, 0.02, 0.3), round(rng.uniform(0.2, 0.68), 2)
        parent = int(rng.integers(index)) if index else None
        link_text = f"{base} + {slope} * min(k{parent}, 1)" if index else f"{base + slope}"
        text, make_distribution, max_value = choose_option(
            rng,
            ("dbern({})", stats.bernoulli, 1),
            ("dbin({}, 4)", lambda p: stats.binom(4, p), 4),
            ("dpois(4 * ({})) T(, 5)", lambda p: stats.poisson(4 * p), 5),
        )
        table = make_distribution(np.array([[base], [base + slope]])).pmf(np.arange(size))
        table[:, max_value + 1 :] = 0
        table /= table.sum(axis=1, keepdims=True)
        joint = joint * table[np.minimum(grids[parent], 1) if index else 1, grid]
        truths.append(rng.choice(size, p=table[min(truths[parent], 1) if index else 1]))
        statements.append(f"k{index} ~ {text.format(link_text)}")
        if rng.random() < 0.6 or index == node_count - 1:
            if rng.random() < 0.5:
                sd = draw_log_uniform(rng, 0.1, 3)
                data[f"y{index}"] = y = round(rng.normal(truths[-1], sd), 3)
                statements.append(f"y{index} ~ dnorm(k{index}, {sd**-2})")
                joint = joint * stats.norm.pdf(y, grid, sd)
            else:
                data[f"y{index}"] = y = int(rng.binomial(truths[-1], 0.4))
                statements.append(f"y{index} ~ dbin(0.4, k{index})")
                joint = joint * stats.binom.pmf(y, grid, 0.4)
    marginals = {
        f"k{index}": tabulate_marginal(np.broadcast_to(grid, joint.shape), joint / joint.sum())
        for index, grid in enumerate(grids)
    }
    return RandomModel(statements, data, marginals)


def generate_nested_model(rng):
    """Site indicators with nested availability indicators or latent counts."""
    site_count, detection = int(rng.integers(3, 30)), draw_log_uniform(rng, 0.05, 0.7)
    z = rng.random(site_count) < rng.uniform(0.2, 0.8)
    if rng.random() < 0.5:
        visit_count, availability = (
            int(draw_log_uniform(rng, 2, 21)),
            round(rng.uniform(0.2, 0.8), 2),
        )
        y = rng.random((site_count, visit_count)) < z[:, None] * availability * detection
        is_detected, miss_probability = y.any(axis=1), (1 - availability * detection) ** visit_count
        body = (
            f"for (j in 1:{visit_count}) {{ a[i,j] ~ dbern(z[i] * {availability}); "
            f"y[i,j] ~ dbern(a[i,j] * {detection}) }}"
        )
    else:
        rate = draw_log_uniform(rng, 0.5, 20)
        y = rng.poisson(z * rate * detection)
        is_detected, miss_probability = y > 0, np.exp(-rate * detection)
        body = f"n[i] ~ dpois(z[i] * {rate}); y[i] ~ dbin({detection}, n[i])"
    undetected = 1 - UNIT_GRID + UNIT_GRID * miss_probability
    weights = normalise_log_weights(
        is_detected.sum() * np.log(UNIT_GRID) + (~is_detected).sum() * np.log(undetected)
    )
    site = int(is_detected.argmin())
    presence = 1 if is_detected[site] else weights @ (UNIT_GRID * miss_probability / undetected)
    marginals = {
        "psi": Marginal(UNIT_GRID, weights),
        f"z[{site + 1}]": tabulate_marginal([0, 1], [1 - presence, presence]),
    }
    statements = ["psi ~ dunif(0, 1)", f"for (i in 1:{site_count}) {{ z[i] ~ dbern(psi); {body} }}"]
    return RandomModel(statements, {"y": y.astype(float)}, marginals)


def generate_selection_model(rng):
    """One to four effects with spike-and-slab priors, or multiplied by indicators."""
    scale, count = draw_scale(rng), int(rng.integers(1, 5))
    inclusion, slab_sd = choose_option(rng, 0.05, 0.2, 0.5), scale * draw_log_uniform(rng, 1, 20)
    y = scale * rng.normal(size=count) * choose_option(rng, 1, 3, 6)
    if rng.random() < 0.6:
        spike_sd = excluded_sd = slab_sd / draw_log_uniform(rng, 3, 3000)
        body = f"b[i] ~ dnorm(0, ifelse(z[i], {slab_sd**-2}, {spike_sd**-2})); y[i] ~ dnorm(b[i]"
    else:
        spike_sd, excluded_sd = 0, slab_sd
        body = f"b[i] ~ dnorm(0, {slab_sd**-2}); y[i] ~ dnorm(z[i] * b[i]"
    effect_sds = np.array([spike_sd, slab_sd])
    total_sds = np.hypot(effect_sds, scale)
    weights = normalise_log_weights(
        np.log([1 - inclusion, inclusion]) + stats.norm.logpdf(y[0], 0, total_sds)
    )
    means, sds = y[0] * (effect_sds / total_sds) ** 2, [excluded_sd, slab_sd] * (scale / total_sds)
    marginals = {
        "z[1]": tabulate_marginal([0, 1], weights),
        "b[1]": mix_distributions(stats.norm(means[:, None], sds[:, None]), weights),
    }
    statements = [f"for (i in 1:{count}) {{ z[i] ~ dbern({inclusion}); {body}, {scale**-2}) }}"]
    return RandomModel(statements, {"y": y}, marginals)


def generate_hierarchical_model(rng):
    """Normal group means with an unknown mean and standard deviation, in the centred form."""
    scale, count = draw_scale(rng), int(rng.integers(3, 12))
    prior_text, prior = draw_positive_prior(rng, scale)
    se = scale * rng.uniform(0.5, 1.5, count) * draw_log_uniform(rng, 0.1, 3)
    y = rng.normal(3 * scale, np.hypot(se, prior.median()))
    mean_variance = (scale * choose_option(rng, 1, 10, 1000)) ** 2

    def compute_log_density(sd):
        weights = 1 / (se[:, None] ** 2 + sd**2)
        precision = weights.sum(axis=0) + 1 / mean_variance
        residual = y**2 @ weights - (y @ weights) ** 2 / precision
        return prior.logpdf(sd) + (np.log(weights).sum(axis=0) - np.log(precision) - residual) / 2

    statements = [
        f"mu ~ dnorm(0, {1 / mean_variance})",
        f"sigma ~ {prior_text}",
        f"for (i in 1:{count}) {{ m[i] ~ dnorm(mu, pow(sigma, -2)); "
        "y[i] ~ dnorm(m[i], pow(se[i], -2)) }",
    ]
    marginal = integrate_density(compute_log_density, [], scale, *prior.support())
    return RandomModel(statements, {"y": y, "se": se}, {"sigma": marginal})


def generate_regression_model(rng):
    """A logistic or Poisson regression on one covariate, which is not centred or standardised."""
    scale, count = draw_scale(rng), int(rng.integers(3, 16))
    x = rng.normal(choose_option(rng, 0, 1, 5), 1, count)
    predictor = rng.normal() + rng.normal(0, 0.4) * x
    if rng.random() < 0.5:
        trials = choose_option(rng, 1, 10, 1000)
        y, likelihood = (
            rng.binomial(trials, special.expit(predictor)),
            f"dbin(ilogit({{}}), {trials})",
        )

        def compute_cumulant(eta):
            return trials * np.logaddexp(0, eta)
    else:
        y, likelihood, compute_cumulant = rng.poisson(np.exp(predictor)), "dpois(exp({}))", np.exp

    def compute_log_density(a, b):
        with np.errstate(over="ignore"):
            cumulant = sum(compute_cumulant(a + b * value) for value in x)
        return a * y.sum() + b * (y @ x) - cumulant - (a**2 + b**2) / 8

    intercept, slope = integrate_bivariate_density(compute_log_density)
    statements = [
        "a ~ dnorm(0, 0.25)",
        f"b ~ dnorm(0, {0.25 * scale**2})",
        f"for (i in 1:{count}) {{ y[i] ~ {likelihood.format('a + b * x[i]')} }}",
    ]
    marginals = {"a": intercept, "b": slope._replace(values=slope.values / scale)}
    return RandomModel(statements, {"x": x * scale, "y": y}, marginals)


def generate_mixture_model(rng):
    """A mixture with an unknown weight, and one unknown mean. The components may be far apart."""
    scale, count = draw_scale(rng), int(rng.integers(2, 9))
    separation, spread = draw_log_uniform(rng, 1, 50), draw_log_uniform(rng, 0.5, 30)
    y = rng.normal(separation * (rng.random(count) < 0.5))
    labels = np.indices([2] * count).reshape(count, -1).T
    sizes = labels.sum(axis=1)
    precisions = sizes + spread**-2
    means = (labels @ y + separation * spread**-2) / precisions
    weights = normalise_log_weights(
        special.betaln(1 + sizes, 1 + count - sizes)
        + (precisions * means**2 - np.log(precisions)) / 2
    )
    is_retained = weights > 1e-7
    components = stats.norm(
        scale * means[is_retained, None], scale * precisions[is_retained, None] ** -0.5
    )
    statements = [
        "w ~ dbeta(1, 1)",
        f"m ~ {format_call('dnorm', scale * separation, (scale * spread) ** -2)}",
        f"for (i in 1:{count}) {{ z[i] ~ dbern(w); y[i] ~ dnorm(z[i] * m, {scale**-2}) }}",
    ]
    marginals = {
        "m": mix_distributions(components, weights[is_retained]),
        "z[1]": tabulate_marginal(labels[:, 0], weights),
    }
    return RandomModel(statements, {"y": scale * y}, marginals)


def generate_change_point_model(rng):
    """One change point in a series of counts, which may have two."""
    count, rate = int(rng.integers(6, 30)), draw_log_uniform(rng, 1, 100)
    segments = np.searchsorted(
        np.sort(rng.integers(1, count, rng.integers(1, 3))), np.arange(count)
    )
    y = rng.poisson(rate * rng.lognormal(0, 0.6, 3)[segments])
    lengths = np.arange(1, count)
    shapes = 1 + np.array([y.cumsum()[:-1], y.sum() - y.cumsum()[:-1]])
    rates = 1 / rate + np.array([lengths, count - lengths])
    weights = normalise_log_weights((special.gammaln(shapes) - shapes * np.log(rates)).sum(axis=0))
    statements = [
        "k ~ dcat(p)",
        f"for (j in 1:2) {{ r[j] ~ dexp({1 / rate}) }}",
        f"for (i in 1:{count}) {{ y[i] ~ dpois(r[1 + (i > k)]) }}",
    ]
    first_rates = stats.gamma(shapes[0, :, None], scale=1 / rates[0, :, None])
    marginals = {
        "k": tabulate_marginal(lengths, weights),
        "r[1]": mix_distributions(first_rates, weights),
    }
    return RandomModel(statements, {"y": y, "p": np.ones(count - 1)}, marginals)


# Consecutive seeds cycle through this list.
FAMILIES = (
    generate_location_model,
    generate_positive_model,
    generate_multimodal_model,
    generate_discrete_network,
    generate_nested_model,
    generate_selection_model,
    generate_hierarchical_model,
    generate_regression_model,
    generate_mixture_model,
    generate_change_point_model,
    generate_boundary_model,
    generate_location_model,
    generate_positive_model,
    generate_discrete_network,
)


def generate_model(seed):
    return FAMILIES[seed % len(FAMILIES)](np.random.default_rng(seed))
