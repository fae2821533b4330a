"""Models in which an update's preconditions only just hold or fail."""

from small_models.data import BITS, COUNTS, LINE, NA, PAIRS, WIDE, G, R, X, Y

EDGE_CASES = {
    "a truncated Cauchy": (
        "x ~ dt(0, 1, 1) T(2, ); y ~ dnorm(x, 0.01)",
        dict(y=3),
        dict(x="ConjugateUpdate auxiliary truncated"),
        (1, 0, 1, 2, 0),
    ),
    "simplex components that nothing reads": (
        "p[1:3] ~ ddirch(a[]); y ~ dbin(p[1], 5)",
        dict(a=[1, 1, 1], y=4),
        dict(p="ReparameterisedUpdate SliceSampler", joint="ReparameterisedUpdate"),
        (1, 0, 0, 2, 0),
    ),
    "a gamma shape that can be huge": (
        """for (i in 1:3) { v[i] ~ dgamma(exp(u), exp(u)); y[i] ~ dpois(m * v[i]) }
        u ~ dnorm(0, 0.02) T(-1, 2); m ~ dgamma(6, 3)""",
        dict(y=[0, 1, 4]),
        dict(u="CollapsedUpdate SliceSampler", joint="CollapsedUpdate HamiltonianMonteCarlo"),
        (3, 2, 5, 7, 0),
    ),
    "beta shapes that can be huge": (
        """for (i in 1:3) { v[i] ~ dbeta(a, 2); y[i] ~ dbin(v[i], 3) }
        a ~ dlnorm(0, 0.02) T(0.5, 5)""",
        dict(y=[0, 1, 3]),
        dict(a="CollapsedUpdate SliceSampler"),
        (2, 1, 4, 5, 0),
    ),
    "bounds far from zero": (
        "for (i in 1:2) { x[i] ~ dunif(-1e5, u[i]); y[i] ~ dlogis(x[i], 1e-5) }",
        dict(u=[1, 2e5], y=[0, 1e5]),
        dict(x="SliceSampler"),
        (1, 0, 2, 2, 0),
    ),
    "a bound on a simplex component": (
        """p[1:3] ~ ddirch(a[]); one ~ dinterval(p[1], 0.4); k ~ dcat(p[])
        q[1:3] ~ ddirch(a[]); u ~ dunif(0, q[1]); y ~ dnorm(q[2], 4)""",
        dict(a=[1, 2, 1], one=1, k=2, u=0.3, y=0.2),
        dict(
            p="ReparameterisedUpdate SliceSampler",
            q="ReparameterisedUpdate",
            joint="ReparameterisedUpdate",
        ),
        (2, 0, 0, 6, 0),
    ),
    "a bound on a precision matrix": (
        """A[1:2, 1:2] ~ dwish(R[, ], 4); one[1] ~ dinterval(A[1, 2], 0)
        B[1:2, 1:2] ~ dwish(R[, ], 4); one[2] ~ dinterval(B[1, 2], 0); y ~ dnorm(B[1, 1], 0.3)""",
        dict(R=R, one=[1, 1], y=2),
        dict(A="ReparameterisedUpdate SliceSampler", B="ReparameterisedUpdate"),
        (0, 0, 0, 0, 4),
    ),
    "a bound on an effect that sums to zero": (
        "s[1:4] ~ car.normal(adj[], w[], num[], 1); one ~ dinterval(s[1], 0)",
        dict(one=1, **LINE),
        dict(s="ReparameterisedUpdate", joint="ReparameterisedUpdate"),
        (0, 0, 0, 0, 2),
    ),
    "a bound on a multinomial's cell": (
        """k[1:3] ~ dmulti(p[], 6); one[1] ~ dinterval(k[1], 2.5)
        n ~ dpois(5); j[1:3] ~ dmulti(p[], n); one[2] ~ dinterval(j[3], 1.5)""",
        dict(p=[1, 1, 1], one=[1, 1]),
        dict(k="FixedSumMetropolis", j="SliceSampler", n="SliceSampler"),
        (1, 1, 0, 0, 5),
    ),
    "a censored element of a normal vector": (
        """x[1:2] ~ dmnorm(m[], R[, ]); one ~ dinterval(x[1], 0.3); y ~ dnorm(x[2], 1)
        for (k in 1:2) { m[k] ~ dnorm(0, 1) }""",
        dict(R=R, one=1, y=1),
        {"x[1]": "SliceSampler", "x[2]": "GaussianBlockUpdate", "joint": "EllipticalSlice"},
        (0, 0, 4, 0, 4),
    ),
    "a mixture of normal vectors": (
        """for (i in 1:2) { z[i] ~ dcat(w[]); y[i, 1:2] ~ dmnorm(m[z[i], ], Omega[z[i], , ]) }
        for (k in 1:2) {
          Omega[k, 1:2, 1:2] ~ dwish(R[, ], 4); m[k, 1:2] ~ dmnorm(zero[], R[, ])
        }""",
        dict(R=R, y=PAIRS[:2], w=[1, 2], zero=[0, 0]),
        dict(z="UnrolledEnumeration", Omega="ReparameterisedUpdate SliceSampler", m="SliceSampler"),
        (1, 1, 4, 0, 5),
    ),
    "a wide plate of zeros": (
        """for (i in 1:14) { y[i] ~ dbern(z[g[i]] * p[g[i]]) }
        for (k in 1:8) { z[k] ~ dbern(psi); p[k] ~ dbeta(a, 4) }
        psi ~ dbeta(2, 2); a ~ dgamma(8, 4)""",
        dict(g=WIDE, y=[0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0]),
        dict(z="UnrolledEnumeration", p="ConjugateUpdate", joint="CollapsedUpdate"),
        (4, 3, 10, 9, 0),
    ),
    "a chain with uneven ranges": (
        """for (t in 1:4) { k[t] ~ dbin(p, t); y[t] ~ dbin(0.5, k[t]) }
        for (t in 1:3) { u[t] ~ dunif(0, k[t] + k[t + 1]) }
        p ~ dbeta(4, 2)""",
        dict(y=[1, 0, 2, 0], u=[1.5, 0.5, 2.5]),
        dict(k="ForwardFilterBackwardSample", joint="CollapsedUpdate"),
        (1, 2, 1, 5, 1),
    ),
    "chains with repeated visits": (
        """for (i in 1:3) {
          z[i, 1] ~ dbern(0.5)
          for (t in 2:3) { z[i, t] ~ dbern(z[i, t - 1] * stay + (1 - z[i, t - 1]) * come) }
          for (t in 1:3) { for (j in 1:2) { y[i, t, j] ~ dbern(z[i, t] * p[j]) } }
        }
        stay ~ dbeta(2, 2); come ~ dbeta(2, 2); for (j in 1:2) { p[j] ~ dbeta(2, 3) }""",
        dict(y=[[[0, 0], [0, NA], [0, 0]], [[0, 0], [0, 0], [1, 0]], [[0, 0], [NA, 0], [0, 0]]]),
        dict(
            z="ForwardFilterBackwardSample",
            stay="ConjugateUpdate",
            p="ConjugateUpdate",
            joint="CollapsedUpdate",
        ),
        (4, 5, 4, 14, 1),
    ),
    "a chain of the second order": (
        """for (t in 1:2) { z[t] ~ dbern(0.5) }
        for (t in 3:6) { z[t] ~ dbern(ilogit(z[t - 1] - b * z[t - 2])) }
        for (t in 1:6) { y[t] ~ dnorm(z[t], 1) }
        b ~ dnorm(1, 1)""",
        dict(y=Y),
        {"z[4]": "UnrolledEnumeration", "b": "SliceSampler"},
        (1, 0, 1, 7, 2),
    ),
    "a label that subscripts its own plate": (
        "for (i in 1:3) { z[i] ~ dcat(w[]); y[i] ~ dnorm(z[z[i]], 1) }",
        dict(w=[1, 2, 1], y=[1, 3, 2]),
        dict(z="SequentialEnumeration ChromaticLogDensity"),
        (0, 0, 0, 0, 2),
    ),
    "binary nodes under a random subscript": (
        """for (k in 1:4) { on[k] ~ dbern(q) }
        for (i in 1:3) { z[i] ~ dcat(w[]); y[i] ~ dnorm(on[z[i]], 2) }
        q ~ dbeta(2, 2)""",
        dict(w=[1, 2, 1, 1], y=[1, 0, 1]),
        dict(on="UnrolledEnumeration", z="UnrolledEnumeration", joint="CollapsedUpdate"),
        (3, 2, 1, 6, 0),
    ),
    "a mixture of t distributions": (
        """for (k in 1:2) { m[k] ~ dnorm(k, 1) }
        for (i in 1:4) { z[i] ~ dbern(0.5); y[i] ~ dt(m[z[i] + 1], 1, 3) }""",
        dict(y=[1, 0, 3, 1]),
        dict(m="ConjugateUpdate auxiliary", joint="CollapsedUpdate"),
        (2, 1, 2, 4, 2),
    ),
    "a count truncated by a count": (
        "r ~ dgamma(3, 1); n ~ dpois(3) T(1, 6); k ~ dpois(r) T(, n); y ~ dnorm(k, 1)",
        dict(y=2),
        dict(r="SliceSampler", n="UnrolledEnumeration", k="UnrolledEnumeration"),
        (3, 2, 0, 3, 0),
    ),
    "factors that may be negative": (
        """a ~ dnorm(0, 1); b ~ dnorm(0, 1); y ~ dpois(a * b)
        s ~ dnorm(0, 1); u ~ dnorm(0, 1 / s^2); d ~ dunif(-2, -0.5); k ~ dpois(-d)""",
        dict(y=1, u=0.5, k=2),
        dict(a="SliceSampler", s="SliceSampler", d="SliceSampler", joint="HamiltonianMonteCarlo"),
        (4, 0, 4, 4, 0),
    ),
    "covariates that are zero": (
        """for (i in 1:6) { y[i] ~ dpois(r * x[i]); u[i] ~ dbin(p * on[i], 2) }
        r ~ dgamma(2, 2); p ~ dbeta(1, 1)""",
        dict(x=[0, 0, 1, 1, 2, 0], y=[0, 0, 1, 0, 2, 0], on=BITS, u=[0, 1, 0, 2, 0, 0]),
        dict(r="ConjugateUpdate", p="ConjugateUpdate"),
        (2, 2, 2, 4, 0),
    ),
    "a choice of mean and precision": (
        """for (i in 1:6) { y[i] ~ dnorm(ifelse(z, a + b * x[i], -a), ifelse(x[i] > 0, t, 1)) }
        a ~ dnorm(0, 1); b ~ dnorm(0, 1); z ~ dbern(0.5); t ~ dgamma(3, 2)""",
        dict(x=X, y=Y),
        dict(
            a="GaussianBlockUpdate",
            t="ConjugateUpdate",
            z="UnrolledEnumeration",
            joint="CollapsedUpdate",
        ),
        (4, 2, 3, 7, 0),
    ),
    "effects whose precisions are integrated out": (
        """for (k in 1:4) { t[k] ~ dgamma(a, a); b[k] ~ dnorm(m, t[k]); y[k] ~ dpois(exp(b[k])) }
        a ~ dgamma(8, 2); m ~ dnorm(0, 2)""",
        dict(y=[0, 1, 2, 1]),
        dict(joint="CollapsedUpdate HamiltonianMonteCarlo"),
        (4, 1, 10, 9, 0),
    ),
    "three plates integrated out": (
        """for (k in 1:4) {
          r[k] ~ dgamma(2 * a, 3); z[k] ~ dbern(q); y[k] ~ dpois(z[k] * r[k])
          p[k] ~ dbeta(4 * a, 8); u[k] ~ dbin(p[k], 2)
          w[k] ~ dweib(2, a); v[k] ~ dnorm(0, w[k]^2)
        }
        a ~ dgamma(8, 4); q ~ dbeta(2, 2)""",
        dict(y=[0, 1, 0, 1], u=[1, 0, 2, 1], v=[0.5, 1, -1, 2]),
        dict(joint="CollapsedUpdate HamiltonianMonteCarlo"),
        (6, 5, 14, 17, 0),
    ),
    "two levels of non-centred effects": (
        """for (i in 1:6) { y[i] ~ dpois(exp(a[i])); a[i] ~ dnorm(b[g[i]], 3 * tau) }
        for (k in 1:3) { b[k] ~ dnorm(m, 3 * tau); u[k] ~ dbern(phi(b[k])) }
        m ~ dnorm(0, 3); tau ~ dgamma(4, 3)""",
        dict(y=COUNTS, g=G, u=[0, 1, 1]),
        dict(b="SliceSampler", joint="HamiltonianMonteCarlo PartiallyNonCentred"),
        (4, 1, 11, 8, 0),
    ),
    "two coupled chains": (
        """z[1] ~ dbern(0.5); v[1] ~ dbern(0.5); q ~ dbeta(2, 2)
        for (t in 2:4) {
          z[t] ~ dbern(0.2 + 0.7 * q * z[t - 1]); v[t] ~ dbern(0.2 + 0.3 * v[t - 1] + 0.4 * z[t])
        }
        for (t in 1:4) { y[t] ~ dnorm(z[t] + v[t], 1) }""",
        dict(y=Y[:4]),
        dict(
            z="ForwardFilterBackwardSample",
            v="ForwardFilterBackwardSample",
            joint="CollapsedUpdate",
        ),
        (3, 4, 1, 9, 2),
    ),
    "coupled sum constraints": (
        """for (i in 1:3) { a[i] ~ dpois(2); b[i] ~ dpois(2); s[i] ~ dsum(a[i], b[i]) }
        y ~ dnorm(a[1] - a[2], 0.5); u ~ dnorm(a[2] * a[3], 0.2)""",
        dict(s=[3, 4, 2], y=1, u=2),
        dict(a="FixedSumMetropolis"),
        (0, 1, 0, 0, 6),
    ),
    "a block whose precision is recursive": (
        """for (k in 1:3) { a[k] ~ dnorm(m, n[1] + n[4]); y[k] ~ dnorm(a[k], 1) }
        n[1] ~ dgamma(3, 3); for (t in 2:4) { n[t] <- sqrt(n[t - 1]) + 0.1 * n[t - 1] }
        m ~ dnorm(0, 1); u ~ dpois(n[3])""",
        dict(y=[1, 0, 2], u=1),
        dict(
            a="GaussianBlockUpdate", n="SliceSampler ChromaticLogDensity", joint="EllipticalSlice"
        ),
        (2, 0, 5, 6, 2),
    ),
    "a Dirichlet read across its nodes": (
        "for (k in 1:2) { p[1:2, k] ~ ddirch(a[]) }\nc ~ dcat(p[1, ]); d ~ dcat(p[, 2])",
        dict(a=[1, 2], c=1, d=2),
        dict(p="ReparameterisedUpdate SliceSampler"),
        (0, 0, 0, 2, 1),
    ),
    "a Dirichlet chosen by a label": (
        """for (k in 1:2) { p[k, 1:3] ~ ddirch(a[]) }
        for (i in 1:2) { z[i] ~ dcat(w[]); y[i, 1:3] ~ dmulti(p[z[i], ], 3) }
        c ~ dcat(P[z[1], ])""",
        dict(a=[1, 2, 1], w=[1, 2], y=[[2, 1, 0], [0, 1, 2]], c=1, P=[[1, 3], [2, 1]]),
        dict(
            p="DirichletUpdate",
            z="UnrolledEnumeration",
            joint="CollapsedUpdate ReparameterisedUpdate",
        ),
        (2, 1, 0, 0, 3),
    ),
}
