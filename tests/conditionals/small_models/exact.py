"""Models with conjugate, truncated or censored variables."""

from small_models.data import COUNTS, NA, WIDE, WIDE_Y, G, X, Y

EXACT = {
    "normal and gamma": (
        """for (i in 1:6) { y[i] ~ dnorm(mu, tau * w[i]) }
        mu ~ dnorm(0.5, 1); tau ~ dgamma(2, 1)""",
        dict(y=Y, w=[1, 2, 1, 0.5, 1, 2]),
        dict(mu="ConjugateUpdate", tau="ConjugateUpdate", joint="HamiltonianMonteCarlo"),
        (2, 1, 2, 4, 0),
    ),
    "data far from zero": (
        """for (i in 1:6) { y[i] ~ dnorm(mu, tau) }
        mu ~ dnorm(1e9, 1); tau ~ dgamma(2, 1)""",
        dict(y=[1e9 + y for y in Y]),
        dict(mu="ConjugateUpdate", tau="ConjugateUpdate", joint="HamiltonianMonteCarlo"),
        None,
    ),
    "gamma and Poisson": (
        """for (i in 1:6) { y[i] ~ dpois(theta[g[i]] * e[i]) }
        for (k in 1:4) { theta[k] ~ dgamma(a, b) }
        y4 ~ dexp(theta[4]); a ~ dlnorm(1, 4); b ~ dgamma(4, 2)""",
        dict(y=COUNTS, g=G, e=[1, 0.5, 1, 2, 1, 1], y4=0.7),
        dict(
            theta="ConjugateUpdate",
            b="ConjugateUpdate",
            a="SliceSampler",
            joint="CollapsedUpdate HamiltonianMonteCarlo",
        ),
        (3, 2, 6, 9, 0),
    ),
    "beta and binomial": (
        """for (k in 1:4) { y[k] ~ dbin(p[k], n[k]); p[k] ~ dbeta(m * s, (1 - m) * s) }
        r ~ dnegbin(p[1], 2); m ~ dbeta(6, 6); s ~ dgamma(8, 1)""",
        dict(y=[0, 2, 3, 0], n=[2, 3, 3, 0], r=1),
        dict(
            p="ConjugateUpdate",
            m="SliceSampler",
            s="SliceSampler",
            joint="CollapsedUpdate HamiltonianMonteCarlo",
        ),
        (3, 1, 6, 8, 0),
    ),
    "a wide plate of uneven groups": (
        """for (i in 1:14) { y[i] ~ dnorm(a[g[i]], 0.1 * tau[g[i]]) }
        for (k in 1:9) { a[k] ~ dnorm(0, 1); tau[k] ~ dgamma(6, 6); u[k] ~ dnorm(a[k], 0.2) }""",
        dict(y=WIDE_Y, g=WIDE, u=[1, -1, 0, 2, 1, 0, -2, 1, 1]),
        dict(a="ConjugateUpdate", tau="ConjugateUpdate"),
        (2, 1, 17, 8, 0),
    ),
    "gamma in a power": (
        """for (i in 1:6) { y[i] ~ dnorm(0, 1 / sd^2) }
        sd ~ dunif(0.3, 1.5); t ~ dweib(2, pow(scale, -2)); u ~ dweib(2, pow(scale, -2))
        scale ~ dpar(2, 0.5); w ~ dweib(3, 1); k ~ dpois(2 * w^3)""",
        dict(y=Y, t=0.8, u=1.3, k=2),
        dict(
            sd="ConjugateUpdate truncated", scale="ConjugateUpdate truncated", w="ConjugateUpdate"
        ),
        (3, 1, 3, 6, 0),
    ),
    "a uniform sd with one child": (
        "y ~ dnorm(0, pow(sd, -2)); sd ~ dunif(0, 4)",
        dict(y=0.7),
        dict(sd="ConjugateUpdate truncated"),
        (1, 0, 1, 2, 0),
    ),
    "truncated far into a tail": (
        """y ~ dnorm(m, 1); m ~ dnorm(0, 1) T(2, ); k ~ dpois(r); r ~ dgamma(2, 1) T(4, 6)
        s ~ dbin(p, 5); p ~ dunif(0.5, 0.9)""",
        dict(y=1, k=2, s=1),
        dict(
            m="ConjugateUpdate truncated",
            r="ConjugateUpdate truncated",
            p="ConjugateUpdate truncated",
        ),
        (3, 0, 3, 6, 0),
    ),
    "a rate that is not positive": (
        "x ~ dunif(0, 3); y ~ dpois(4 - x); v ~ dunif(0.5, 2); w ~ dexp(1 / v)",
        dict(y=0, w=1),
        dict(x="ConjugateUpdate truncated", v="ConjugateUpdate truncated"),
        (2, 0, 2, 3, 0),
    ),
    "bounds that are random": (
        """top ~ dgamma(4, 1); x ~ dunif(0, top); y ~ dnorm(x, 1)
        for (i in 1:3) { u[i] ~ dunif(0, top) }""",
        dict(y=2, u=[0.5, 1.7, 1]),
        dict(top="ConjugateUpdate truncated conditions", x="ConjugateUpdate truncated conditions"),
        (2, 0, 2, 4, 0),
    ),
    "a parameter that must be valid": (
        """p ~ dbeta(2, 2); y ~ dbern(2 * p); m ~ dnorm(1, 1); k ~ dpois(m)
        a ~ dbeta(2, 2); b ~ dgamma(2, 2); z ~ dbern(a * b)""",
        dict(y=1, k=0, z=1),
        dict(
            p="ConjugateUpdate truncated conditions",
            a="ConjugateUpdate truncated conditions",
            m="ConjugateUpdate",
        ),
        (4, 0, 4, 4, 0),
    ),
    "a truncated child": (
        """m ~ dnorm(0, 1); tau ~ dgamma(3, 2); r ~ dgamma(3, 2)
        for (i in 1:2) { y[i] ~ dnorm(m, tau) T(0, ); k[i] ~ dpois(r) T(1, 4) }""",
        dict(y=[0.3, 1.2], k=[1, 3]),
        dict(
            m="SliceSampler CollectedLogDensity",
            tau="SliceSampler",
            r="SliceSampler",
            joint="EllipticalSlice",
        ),
        (3, 0, 2, 3, 0),
    ),
    "censoring": (
        """for (i in 1:4) { over[i] ~ dinterval(t[i], limit[i]); t[i] ~ dexp(rate) }
        rate ~ dgamma(3, 3)""",
        dict(t=[0.4, NA, 1.1, NA], over=[0, 1, 0, 1], limit=[2, 0.5, 2, 0.8]),
        dict(rate="ConjugateUpdate", t="ConjugateUpdate truncated", joint="CensoredUpdate"),
        (2, 1, 3, 6, 0),
    ),
    "censoring on either side and both": (
        """for (i in 1:4) { c[i] ~ dinterval(t[i], cut[]); t[i] ~ dnorm(m + b * x[i], tau) }
        m ~ dlogis(0, 2); b ~ dlogis(0, 2); tau ~ dgamma(3, 3)""",
        dict(t=[NA, NA, 0.2, NA], c=[0, 1, 1, 2], cut=[-0.5, 0.7], x=X[:4]),
        dict(joint="CensoredUpdate HamiltonianMonteCarlo"),
        (4, 1, 6, 8, 0),
    ),
    "censored survival times in two classes": (
        """for (i in 1:3) {
          c[i] ~ dinterval(t[i], cut[]); t[i] ~ dweib(shape, rate[z[i]]); z[i] ~ dcat(w[])
        }
        for (k in 1:2) { rate[k] ~ dgamma(3, 2 * k) }
        shape ~ dgamma(6, 4)""",
        dict(c=[0, 1, 2], cut=[0.6, 1.3], w=[1, 2]),
        dict(joint="CensoredUpdate HamiltonianMonteCarlo"),
        (4, 1, 6, 9, 0),
    ),
    "cut points that are unknown": (
        """for (i in 1:3) { c[i] ~ dinterval(t[i], cut[]); t[i] ~ dnorm(b * x[i], 1) }
        for (k in 1:2) { u[k] ~ dnorm(0, 1) }
        cut <- sort(u); b ~ dlogis(0, 2)""",
        dict(c=[0, 2, 1], x=X[:3]),
        dict(joint="CensoredUpdate HamiltonianMonteCarlo"),
        (2, 0, 6, 9, 1),
    ),
    "censored values that others read": (
        """for (i in 1:2) { c[i] ~ dinterval(t[i], 0); t[i] ~ dnorm(m, 1); y[i] ~ dpois(exp(t[i])) }
        m ~ dnorm(0, 1)""",
        dict(c=[0, 1], y=[1, 1]),
        dict(joint="HamiltonianMonteCarlo"),
        (2, 0, 3, 4, 0),
    ),
    "ordered by a constraint": (
        """for (k in 1:2) { m[k] ~ dnorm(0, 1); y[k] ~ dnorm(m[k], 1) }
        one ~ dbern(step(m[2] - m[1])); a ~ dnorm(0, 1); b ~ dnorm(0, 1) T(a, ); u ~ dnorm(b, 1)""",
        dict(y=[0.5, -0.3], one=1, u=0.2),
        dict(m="SliceSampler", a="SliceSampler", b="ConjugateUpdate truncated conditions"),
        (2, 0, 2, 5, 1),
    ),
    "Cauchy, t and Laplace priors": (
        """a ~ dt(1, 2, 1); b ~ dt(-1, 0.5, 5); c ~ ddexp(0.5, 2)
        y[1] ~ dnorm(a, 1); y[2] ~ dnorm(2 * b, 0.5); y[3] ~ dnorm(c, 1)""",
        dict(y=[-0.5, 1, -1]),
        dict(
            a="ConjugateUpdate auxiliary",
            b="ConjugateUpdate auxiliary",
            c="ConjugateUpdate auxiliary",
        ),
        (3, 0, 3, 6, 0),
    ),
    "repeated t and Laplace data": (
        """for (i in 1:6) { y[i] ~ dt(a, 0.3, nu); u[i] ~ ddexp(b[g[i]], rate) }
        a ~ dnorm(0, 1); nu ~ dunif(2, 8); rate ~ dgamma(8, 10)
        for (k in 1:3) { b[k] ~ dt(0, 2, 4) T(-0.5, ) }""",
        dict(y=[1, 1, 1, -1, -1, 1], u=[1, 1, 0, 0, 0, 1], g=G),
        dict(
            a="ConjugateUpdate auxiliary",
            b="ConjugateUpdate auxiliary truncated",
            nu="SliceSampler",
            rate="ConjugateUpdate",
        ),
        (4, 1, 6, 6, 3),
    ),
    "a mixture": (
        """for (i in 1:4) { z[i] ~ dcat(w[]); y[i] ~ dnorm(mu[z[i]], tau[z[i]]) }
        for (k in 1:3) { mu[k] ~ dnorm(k - 2, 1); tau[k] ~ dgamma(4, 4) }
        w[1:3] ~ ddirch(alpha[])""",
        dict(y=[-1.2, 0.1, 1.4, 0.8], alpha=[1, 2, 0.5]),
        dict(
            mu="ConjugateUpdate",
            tau="ConjugateUpdate",
            z="UnrolledEnumeration",
            w="DirichletUpdate",
            joint="CollapsedUpdate",
        ),
        (4, 1, 6, 14, 0),
    ),
    "a random subscript into mixed nodes": (
        """for (i in 1:3) { z[i] ~ dcat(w[]); y[i] ~ dpois(rate[z[i]]) }
        rate[1] <- 0.5; rate[2] ~ dgamma(2, 1); rate[3] ~ dlnorm(0, 2); rate[4] ~ dgamma(3, 1)""",
        dict(y=[0, 2, 3], w=[1, 2, 2, 1]),
        {
            "rate[2]": "ConjugateUpdate",
            "rate[3]": "SliceSampler",
            "z": "UnrolledEnumeration",
            "joint": "CollapsedUpdate",
        },
        (4, 1, 3, 7, 0),
    ),
    "two random subscripts in one term": (
        """for (i in 1:3) { u[i] ~ dcat(w[]); v[i] ~ dcat(w[]); y[i] ~ dnorm(m[u[i]] + m[v[i]], 1) }
        for (k in 1:2) { m[k] ~ dnorm(0, 1) }""",
        dict(y=[1, -1, 2], w=[1, 2]),
        dict(
            m="SliceSampler ChromaticLogDensity", u="UnrolledEnumeration", joint="CollapsedUpdate"
        ),
        (2, 2, 2, 4, 2),
    ),
    "a change point in a subscript": (
        """for (i in 1:6) { J[i] <- 1 + step(x[i] - at); y[i] ~ dnorm(b[J[i]] * (x[i] - at), 1) }
        at ~ dnorm(0, 2); for (k in 1:2) { b[k] ~ dnorm(0, 1) }""",
        dict(x=X, y=Y),
        dict(at="SliceSampler", b="ConjugateUpdate", joint="EllipticalSlice"),
        (2, 0, 2, 5, 0),
    ),
    "two paths to one child": (
        """a ~ dnorm(0, 1); y ~ dnorm(a + 2 * a, 1); b ~ dgamma(3, 2); u ~ dnorm(b, b)
        g ~ dgamma(2, 1); k ~ dpois(g + 1); v ~ dgamma(3, 2); s ~ dnorm(0, 1 / v)
        c ~ dnorm(0, 1); q ~ dnorm(c * c, 2)""",
        dict(y=1, u=1.2, k=2, s=0.8, q=1),
        dict(
            a="ConjugateUpdate",
            b="SliceSampler",
            g="SliceSampler",
            v="SliceSampler",
            c="SliceSampler",
        ),
        (5, 0, 5, 7, 0),
    ),
    "vague priors with no counts": (
        """for (k in 1:2) { r[k] ~ dgamma(0.05, 0.5); y[k] ~ dpois(r[k]) }
        p ~ dbeta(0.2, 0.5); s ~ dbin(p, 2)""",
        dict(y=[0, 0], s=0),
        dict(r="ConjugateUpdate", p="ConjugateUpdate"),
        (2, 2, 3, 6, 0),
    ),
    "missing data": (
        """for (i in 1:6) { y[i] ~ dnorm(b * x[i], tau); x[i] ~ dnorm(m, 1) }
        b ~ dnorm(0, 1); m ~ dnorm(0, 1); tau ~ dgamma(4, 4)""",
        dict(y=[0.3, NA, 1.1, NA, 0.9, 1], x=[-1, 0.5, NA, NA, 1, NA]),
        dict(
            b="ConjugateUpdate",
            tau="ConjugateUpdate",
            m="GaussianBlockUpdate",
            joint="EllipticalSlice",
        ),
        (4, 1, 5, 10, 0),
    ),
}
