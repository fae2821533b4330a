"""Log densities and log tail probabilities of the univariate distributions, in mpmath."""

import itertools

import mpmath

mp = mpmath.mp.clone()
mp.dps = 80
log, exp, sqrt, lgamma, HALF = mp.log, mp.exp, mp.sqrt, mp.loggamma, mp.mpf(0.5)


def add_complement(log_tail, is_upper):
    """Return (log CDF, log survival probability), given one of them."""
    other = mp.log1p(-exp(log_tail)) if log_tail < -1 else log(-mp.expm1(log_tail))
    return (other, log_tail) if is_upper else (log_tail, other)


def compute_log_beta(a, b):
    return lgamma(a) + lgamma(b) - lgamma(a + b)


def compute_log_choose(n, k):
    return lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)


def compute_beta_tails(a, b, odds):
    """Evaluate the continued fraction DLMF 8.17.22 at x = odds / (1 + odds)."""
    if odds > (a + 1) / (b + 1):
        return compute_beta_tails(b, a, 1 / odds)[::-1]
    x, value, c, d = odds / (1 + odds), mp.one, mp.one, mp.zero
    for index in itertools.count(1):
        m = index // 2
        numerator = -(a + m) * (a + b + m) if index % 2 else m * (b - m)
        term = numerator * x / ((a + index - 1) * (a + index))
        c, d = 1 + term / c, 1 / (1 + term * d)
        value *= c * d
        if index % 2 and abs(c * d - 1) < 1e-25:
            break
    log_prefactor = a * log(x) - b * mp.log1p(odds) - log(a) - compute_log_beta(a, b)
    return add_complement(log_prefactor - log(value), is_upper=False)


def compute_gamma_tails(shape, x):
    if shape > 1000:
        return compute_beta_tails(shape, mp.mpf(1e45), x / 1e45)  # the limit of a beta
    limits = (x, mp.inf) if x > shape else (0, x)
    return add_complement(log(mp.gammainc(shape, *limits, regularized=True)), x > shape)


def compute_hazard_tails(hazard):
    return add_complement(-hazard, is_upper=True)


def compute_normal(x, mean, precision):
    z = (x - mean) * sqrt(precision)
    return log(mp.npdf(z) * sqrt(precision)), *add_complement(log(mp.ncdf(-abs(z))), z > 0)


def compute_t(x, centre, precision, df):
    square = (x - centre) ** 2 * precision / df
    log_density = log(precision / df) / 2 - compute_log_beta(df / 2, HALF)
    log_tail = log(HALF) + compute_beta_tails(df / 2, HALF, 1 / square)[0]
    return log_density - (df + 1) / 2 * mp.log1p(square), *add_complement(log_tail, x > centre)


def compute_noncentral_t(x, centre, precision, df):
    """Sum the power series in the non-centrality, with enough digits for its cancellation."""
    t, shift = x * sqrt(precision), centre * sqrt(precision)
    sign = mp.sign(t)
    t, shift = abs(t), sign * shift
    with mp.extradps(int(shift**2 / 2) * (shift < 0)):
        # Term k is the mass of |Z| with k + 1 degrees of freedom, so T^2 / df has beta prime tails.
        odds, log_y = t**2 / df, -mp.log1p(t**2 / df)
        term_count = int(shift**2 + (20 + 2 * min(t, sqrt(df))) * abs(shift) + 60)
        density, lower, upper = mp.zero, mp.ncdf(-shift), mp.zero
        for first in (0, 1):
            a, b = mp.mpf(first + 1) / 2, df / 2
            weight = exp(-(shift**2) / 2) * (shift / sqrt(2)) ** first / mp.gamma(a + HALF) / 2
            step = exp(a * log(odds) + (a + b) * log_y - compute_log_beta(a, b)) / a
            survival = mp.betainc(b, a, 0, 1 / (1 + odds), regularized=True)
            for _ in range(term_count // 2):
                density += weight * step * a * 2 / t
                lower, upper = lower + weight * (1 - survival), upper + weight * survival
                survival += step
                step *= odds / (1 + odds) * (a + b) / (a + 1)
                weight *= shift**2 / 2 / (a + HALF)
                a += 1
        return log(density * sqrt(precision)), *(log(lower), log(upper))[:: int(sign)]


def compute_gamma(x, shape, rate, power=1):
    y = (rate * x) ** power
    return log(power / x) + shape * log(y) - y - lgamma(shape), *compute_gamma_tails(shape, y)


def compute_noncentral_chi_square(x, df, noncentrality):
    """Sum the Poisson mixture, with recurrences that only add positive terms."""
    y, mean = x / 2, noncentrality / 2
    term_count = int(2 * max(mean, sqrt(mean * y)) + 100)
    weights, steps = [exp(-mean)], [exp(df / 2 * log(y) - y - lgamma(df / 2 + 1))]
    for k in range(1, term_count):
        weights.append(weights[-1] * mean / k)
        steps.append(steps[-1] * y / (df / 2 + k))
    density = mp.fdot(weights, [step * (df / 2 + k) / x for k, step in enumerate(steps)])
    upper = itertools.accumulate(steps[:-1], initial=exp(compute_gamma_tails(df / 2, y)[1]))
    last_cdf = exp(compute_gamma_tails(df / 2 + term_count, y)[0])
    lower = list(itertools.accumulate(steps[::-1], initial=last_cdf))[:0:-1]
    return log(density), log(mp.fdot(weights, lower)), log(mp.fdot(weights, upper))


def compute_beta_prime(odds, a, b, log_jacobian):
    log_density = a * log(odds) - (a + b) * mp.log1p(odds) - compute_log_beta(a, b)
    return log_density + log_jacobian, *compute_beta_tails(a, b, odds)


def compute_logistic(x, centre, rate):
    log_cdf, log_survival = (-mp.log1p(exp(sign * (x - centre) * rate)) for sign in (-1, 1))
    return log(rate) + log_cdf + log_survival, log_cdf, log_survival


def sum_log_masses(x, log_masses):
    """Return the log mass and the log tails at `x`, from unnormalised masses of 0, 1, 2, ..."""
    masses, index = [exp(log_mass) for log_mass in log_masses], int(x)
    parts = masses[index], mp.fsum(masses[: index + 1]), mp.fsum(masses[index + 1 :])
    return tuple(log(part / mp.fsum(masses)) for part in parts)


def compute_beta_binomial_log_mass(x, a, b, n):
    return compute_log_choose(n, x) + compute_log_beta(a + x, b + n - x) - compute_log_beta(a, b)


# By BUGS name: (x, *parameters) -> (log density, log CDF, log survival probability).
REFERENCES = {
    "dnorm": compute_normal,
    "dlnorm": lambda x, *parameters: (
        (values := compute_normal(log(x), *parameters))[0] - log(x),
        *values[1:],
    ),
    "dt": compute_t,
    "dnt": compute_noncentral_t,
    "dlogis": compute_logistic,
    "dgumbel": lambda x, mode, rate: (
        log(rate) - rate * (x - mode) - exp(rate * (mode - x)),
        *compute_hazard_tails(exp(rate * (mode - x)))[::-1],
    ),
    "ddexp": lambda x, centre, rate: (
        log(rate / 2) - rate * abs(x - centre),
        *add_complement(log(HALF) - rate * abs(x - centre), x > centre),
    ),
    "dexp": lambda x, rate: compute_gamma(x, mp.one, rate),
    "dgamma": compute_gamma,
    "dgen.gamma": compute_gamma,
    "dweib": lambda x, shape, rate: compute_gamma(x, mp.one, rate ** (1 / shape), shape),
    "dpar": lambda x, shape, scale: (
        log(shape / x) - shape * log(x / scale),
        *compute_hazard_tails(shape * log(x / scale)),
    ),
    "dchisqr": lambda x, df: compute_gamma(x, df / 2, HALF),
    "dnchisqr": compute_noncentral_chi_square,
    "df": lambda x, n, m: compute_beta_prime(n * x / m, n / 2, m / 2, -log(x)),
    "dscaled.gamma": lambda x, s, df: compute_beta_prime(df * x * s**2, df / 2, HALF, -log(x)),
    "dbeta": lambda x, a, b: compute_beta_prime(x / (1 - x), a, b, -log(x * (1 - x))),
    "dunif": lambda x, a, b: (-log(b - a), log((x - a) / (b - a)), log((b - x) / (b - a))),
    "dbern": lambda x, p: (mp.log1p(-p), mp.log1p(-p), log(p)),
    "dbin": lambda x, p, n: (
        compute_log_choose(n, x) + x * log(p) + (n - x) * mp.log1p(-p),
        *compute_beta_tails(n - x, x + 1, (1 - p) / p),
    ),
    "dpois": lambda x, mean: (
        x * log(mean) - mean - lgamma(x + 1),
        *compute_gamma_tails(x + 1, mean)[::-1],
    ),
    "dnegbin": lambda x, p, size: (
        compute_log_choose(size + x - 1, x) + size * log(p) + x * mp.log1p(-p),
        *compute_beta_tails(size, x + 1, p / (1 - p)),
    ),
    "dbetabin": lambda x, a, b, n: sum_log_masses(
        x, [compute_beta_binomial_log_mass(k, a, b, n) for k in range(int(n) + 1)]
    ),
    "dhyper": lambda x, n1, n2, m, odds: sum_log_masses(
        x,
        [
            compute_log_choose(n1, k) + compute_log_choose(n2, m - k) + k * log(odds)
            for k in range(int(m) + 1)
        ],
    ),
}


def compute_reference(name, x, parameters):
    """Return the log density, log CDF and log survival probability, as mpmath numbers."""
    return REFERENCES[name](mp.mpf(x), *map(mp.mpf, parameters))
