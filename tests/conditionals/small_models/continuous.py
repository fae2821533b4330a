"""Models with non-conjugate, jointly normal or constrained continuous variables."""

from small_models.data import BITS, COUNTS, DESIGN, LINE, PAIRS, WIDE, WIDE_Y, G, R, X, Y

CONTINUOUS = {
    "every kind of bound": (
        """for (k in 1:3) { x[k] ~ dlogis(0, 1) T(low[k], high[k]); y[k] ~ dpois(exp(x[k])) }
        u ~ dnorm(0, 1) T(, 0.5); k1 ~ dpois(exp(u)); v ~ dnorm(0, 0.01); k2 ~ dpois(exp(v))""",
        dict(low=[-1, 0, -3], high=[1, 4, -0.5], y=[1, 2, 0], k1=1, k2=1),
        dict(
            x="SliceSampler CollectedLogDensity",
            u="SliceSampler",
            v="SliceSampler",
            joint="HamiltonianMonteCarlo",
        ),
        (3, 0, 5, 4, 0),
    ),
    "paired comparisons": (
        """for (k in 1:5) { a[k] ~ dnorm(0, tau) }
        for (i in 1:6) { y[i] ~ dbern(ilogit(a[one[i]] - a[two[i]])) }
        tau ~ dgamma(3, 3)""",
        dict(y=BITS, one=[1, 2, 3, 4, 1, 2], two=[2, 3, 4, 5, 3, 2]),
        dict(
            a="SliceSampler ChromaticLogDensity", joint="HamiltonianMonteCarlo PartiallyNonCentred"
        ),
        (1, 1, 6, 2, 2),
    ),
    "logistic random effects": (
        """for (i in 1:14) { y[i] ~ dbin(ilogit(a[g[i]]), 1) }
        for (k in 1:8) { a[k] ~ dnorm(m, 1 / sd^2) }
        m ~ dnorm(0, 1); sd ~ dt(0, 1, 3) T(0, )""",
        dict(y=[1 * (y > 0) for y in WIDE_Y], g=WIDE),
        dict(
            a="SliceSampler CollectedLogDensity",
            sd="SliceSampler",
            m="ConjugateUpdate",
            joint="HamiltonianMonteCarlo PartiallyNonCentred",
        ),
        (3, 0, 10, 5, 0),
    ),
    "nested effects": (
        """for (i in 1:6) { y[i] ~ dpois(exp(a[i])); a[i] ~ dnorm(b[g[i]], 3 * tau) }
        for (k in 1:3) { b[k] ~ dnorm(m, 3 * tau) }
        m ~ dnorm(0, 3); tau ~ dgamma(4, 3)""",
        dict(y=COUNTS, g=G),
        dict(b="GaussianBlockUpdate", a="SliceSampler", joint="EllipticalSlice"),
        (4, 1, 11, 10, 0),
    ),
    "a recursion": (
        """n[1] <- 1; for (t in 2:6) { n[t] <- n[t - 1] * exp(r[t - 1] - d * n[t - 1]) }
        for (t in 1:5) { r[t] ~ dnorm(m, 10) }
        for (t in 1:6) { y[t] ~ dpois(n[t]) }
        m ~ dnorm(0.2, 10); d ~ dunif(0, 0.3)""",
        dict(y=COUNTS),
        dict(
            r="SliceSampler ChromaticLogDensity",
            d="SliceSampler ChromaticLogDensity",
            joint="HamiltonianMonteCarlo",
        ),
        (1, 0, 7, 2, 4),
    ),
    "separate recursions": (
        """for (i in 1:3) {
          s[i, 1] <- a[i]; for (t in 2:3) { s[i, t] <- tanh(s[i, t - 1]) + a[i] * b }
          y[i] ~ dnorm(s[i, 3], 1); a[i] ~ dnorm(0, 1)
        }
        b ~ dnorm(0.5, 4)""",
        dict(y=[1, -0.5, 0.2]),
        dict(a="SliceSampler ChromaticLogDensity", joint="HamiltonianMonteCarlo"),
        (0, 0, 4, 0, 4),
    ),
    "long sums, products and extremes": (
        """for (k in 1:10) { x[k] ~ dgamma(4, 4) }
        y[1] ~ dnorm(sum(x[]), 0.5); y[2] ~ dnorm(prod(x[]), 1); y[3] ~ dnorm(max(x[]), 2)""",
        dict(y=[11, 1, 2.2]),
        dict(x="SliceSampler ChromaticLogDensity", joint="HamiltonianMonteCarlo"),
        (0, 0, 10, 0, 2),
    ),
    "sorted values": (
        """for (k in 1:3) { x[k] ~ dnorm(0, 1); y[k] ~ dnorm(s[k], 1) }
        s[1:3] <- sort(x[])""",
        dict(y=[-1, 1, 0.5]),
        dict(x="SliceSampler", joint="HamiltonianMonteCarlo"),
        (0, 0, 3, 0, 4),
    ),
    "a discontinuous low-dimensional posterior": (
        """for (i in 1:6) { y[i] ~ dnorm(a + b * step(x[i] - at), tau) }
        a ~ dnorm(0, 1); b ~ dnorm(0, 1); at ~ dunif(-1, 1.5); tau ~ dgamma(4, 4)""",
        dict(y=Y, x=X),
        dict(joint="EllipticalSlice"),
        (4, 1, 3, 7, 0),
    ),
    "a dense block": (
        """for (i in 1:6) { y[i] ~ dnorm(inprod(X[i, ], b[]), tau) }
        for (k in 1:3) { b[k] ~ dnorm(0, 2) }
        tau ~ dgamma(4, 6)""",
        dict(y=Y, X=[[1, x, x * x] for x in X]),
        dict(b="GaussianBlockUpdate dense", joint="EllipticalSlice"),
        (1, 1, 4, 8, 1),
    ),
    "a wide block with weights": (
        """for (i in 1:14) { y[i] ~ dnorm(inprod(X[i, ], b[]), 0.3 * w[i]); w[i] ~ dgamma(8, 8) }
        for (k in 1:9) { b[k] ~ dnorm(0, 8) }""",
        dict(y=WIDE_Y, X=DESIGN),
        dict(
            b="GaussianBlockUpdate dense",
            w="ConjugateUpdate",
            joint="CollapsedUpdate HamiltonianMonteCarlo",
        ),
        (1, 1, 23, 22, 1),
    ),
    "a regression reduced by QR decomposition": (
        """for (i in 1:14) { y[i] ~ dnorm(inprod(X[i, 1:5], b[]), tau) }
        for (k in 1:5) { b[k] ~ dnorm(0, 8) }
        tau ~ dgamma(6, 12)""",
        dict(y=WIDE_Y, X=DESIGN),
        dict(b="GaussianBlockUpdate dense", tau="ConjugateUpdate", joint="EllipticalSlice"),
        (1, 1, 6, 12, 1),
    ),
    "crossed effects": (
        """for (i in 1:14) { y[i] ~ dnorm(a[g[i]] + b[h[i]], 0.3) }
        for (k in 1:8) { a[k] ~ dnorm(0, tau[1]) }
        for (k in 1:3) { b[k] ~ dnorm(0, tau[2]) }
        for (k in 1:2) { tau[k] ~ dgamma(4, 2) }""",
        dict(y=WIDE_Y, g=WIDE, h=[1 + i % 3 for i in range(14)]),
        dict(a="GaussianBlockUpdate sparse", tau="ConjugateUpdate", joint="EllipticalSlice"),
        (3, 1, 13, 12, 0),
    ),
    "an arrowhead block": (
        """for (i in 1:14) { y[i] ~ dnorm(m + a[g[i]], 0.3) }
        for (k in 1:8) { a[k] ~ dnorm(0, 1 / sd^2) }
        m ~ dnorm(0, 1); sd ~ dunif(0, 2)""",
        dict(y=WIDE_Y, g=WIDE),
        dict(a="GaussianBlockUpdate sparse", joint="EllipticalSlice"),
        (3, 0, 10, 8, 0),
    ),
    "a chain block": (
        """x[1] ~ dnorm(0, 1); for (t in 2:40) { x[t] ~ dnorm(rho * x[t - 1], tau) }
        for (i in 1:6) { y[i] ~ dnorm(x[at[i]], 0.5) }
        rho ~ dunif(0, 1); tau ~ dgamma(6, 2)""",
        dict(y=Y, at=[1, 7, 8, 20, 33, 40]),
        {
            "x[2]": "GaussianBlockUpdate sparse",
            "rho": "ConjugateUpdate truncated",
            "joint": "EllipticalSlice",
        },
        (3, 1, 42, 12, 1),
    ),
    "a block with a repeated element": (
        """for (i in 1:6) { y[i] ~ dnorm(a[one[i]] + x[i] * a[two[i]], exp(v * x[i])) }
        for (k in 1:3) { a[k] ~ dnorm(0, 1) }
        v ~ dnorm(0, 4)""",
        dict(y=Y, x=X, one=[1, 2, 3, 1, 2, 3], two=[1, 3, 1, 2, 2, 3]),
        dict(a="GaussianBlockUpdate", joint="EllipticalSlice"),
        (1, 0, 4, 1, 2),
    ),
    "a product of normals": (
        """for (i in 1:3) { for (j in 1:2) { y[i, j] ~ dnorm(m + f[i] * l[j], 1) }
        f[i] ~ dnorm(0, 1) }
        for (j in 1:2) { l[j] ~ dnorm(0.5, 1) }
        m ~ dnorm(0, 1)""",
        dict(y=PAIRS),
        dict(f="GaussianBlockUpdate", l="ConjugateUpdate", joint="EllipticalSlice"),
        (3, 0, 6, 10, 0),
    ),
    "a block with other children": (
        """for (k in 1:3) { a[k] ~ dnorm(m, tau); y[k] ~ dnorm(a[k], 1) }
        m ~ dnorm(0, 1); tau ~ dgamma(3, 2); k1 ~ dpois(exp(a[1]))""",
        dict(y=[0.5, -1, 1], k1=2),
        {"a[2]": "GaussianBlockUpdate", "a[1]": "SliceSampler", "joint": "EllipticalSlice"},
        (3, 1, 5, 9, 0),
    ),
    "Wishart": (
        """for (i in 1:3) { y[i, 1:2] ~ dmnorm(mu[], Omega[, ]) }
        mu[1:2] ~ dmnorm(zero[], R[, ]); Omega[1:2, 1:2] ~ dwish(R[, ], 4)""",
        dict(y=PAIRS, R=R, zero=[0, 0]),
        dict(
            Omega="WishartUpdate",
            mu="GaussianBlockUpdate",
            joint="ReparameterisedUpdate EllipticalSlice",
        ),
        (0, 0, 2, 2, 3),
    ),
    "a Wishart for each group": (
        """for (i in 1:3) { b[i, 1:2] ~ dmnorm(zero[], Omega[g[i], , ])
        for (j in 1:2) { y[i, j] ~ dnorm(b[i, j], 1) } }
        for (k in 1:2) { Omega[k, 1:2, 1:2] ~ dwish(R[, ], 3 + k) }""",
        dict(y=PAIRS, R=R, zero=[0, 0], g=[2, 1, 2]),
        dict(
            Omega="WishartUpdate",
            b="GaussianBlockUpdate",
            joint="ReparameterisedUpdate EllipticalSlice",
        ),
        (0, 0, 6, 2, 3),
    ),
    "correlated effects with a Wishart": (
        """for (i in 1:3) {
          b[i, 1:3] ~ dmnorm(m[], Omega[, ]); y[i] ~ dpois(exp(0.3 * (b[i, 1] - b[i, 2] + b[i, 3])))
        }
        for (k in 1:3) { m[k] ~ dnorm(0, 2) }
        Omega[1:3, 1:3] ~ dwish(R[, ], 7)""",
        dict(y=[1, 0, 2], R=[[3, 1, 0], [1, 4, -1], [0, -1, 3]]),
        dict(joint="ReparameterisedUpdate HamiltonianMonteCarlo PartiallyNonCentred"),
        (0, 0, 12, 2, 5),
    ),
    "correlated effects with a covariance": (
        """for (i in 1:4) {
          b[i, 1:2] ~ dmnorm(zero[], inverse(V[, ])); y[i] ~ dbern(ilogit(b[i, 1] - b[i, 2]))
        }
        V[1, 1] <- s^2; V[2, 2] <- 1; V[1, 2] <- r * s; V[2, 1] <- V[1, 2]
        s ~ dunif(0.3, 2); r ~ dunif(-0.9, 0.9)""",
        dict(y=BITS[:4], zero=[0, 0]),
        dict(joint="HamiltonianMonteCarlo PartiallyNonCentred"),
        (0, 0, 10, 0, 6),
    ),
    "a Wishart that is not conjugate": (
        """Omega[1:2, 1:2] ~ dwish(R[, ], 5); S[1:2, 1:2] <- inverse(Omega[, ])
        y ~ dnorm(S[1, 2], 4); k ~ dpois(Omega[1, 1])""",
        dict(R=R, y=0.4, k=2),
        dict(Omega="ReparameterisedUpdate SliceSampler"),
        (0, 0, 0, 0, 2),
    ),
    "a Wishart with a scaled child": (
        """Omega[1:2, 1:2] ~ dwish(R[, ], 5); s ~ dgamma(4, 4)
        for (i in 1:3) { y[i, 1:2] ~ dmnorm(zero[], s * Omega[, ]) }""",
        dict(R=R, y=PAIRS, zero=[0, 0]),
        dict(Omega="ReparameterisedUpdate SliceSampler", s="SliceSampler ChromaticLogDensity"),
        (0, 0, 1, 0, 4),
    ),
    "a Wishart with an element as a precision": (
        "Omega[1:2, 1:2] ~ dwish(R[, ], 5); k ~ dpois(Omega[1, 1]); y ~ dnorm(0, Omega[2, 2])",
        dict(R=R, k=0, y=1),
        dict(Omega="ReparameterisedUpdate SliceSampler"),
        (0, 0, 0, 0, 2),
    ),
    "Dirichlet": (
        """for (k in 1:2) { p[k, 1:3] ~ ddirch(alpha[k, ]); y[k, 1:3] ~ dmulti(p[k, ], n[k]) }
        for (i in 1:3) { c[i] ~ dcat(p[2, ]) }""",
        dict(alpha=[[1, 0, 2], [0.3, 1, 2]], y=[[2, 0, 1], [0, 1, 1]], n=[3, 2], c=[3, 1, 3]),
        dict(p="DirichletUpdate"),
        (1, 0, 0, 4, 1),
    ),
    "a partially observed Dirichlet": (
        """p[1:3] ~ ddirch(alpha[]); y[1:2] ~ dmulti(p[1:2], 3)
        q[1:3] ~ ddirch(alpha[]); k ~ dbin(q[1], 3)""",
        dict(alpha=[1, 2, 1.5], y=[2, 1], k=1),
        dict(
            p="ReparameterisedUpdate SliceSampler",
            q="ReparameterisedUpdate SliceSampler",
            joint="ReparameterisedUpdate HamiltonianMonteCarlo",
        ),
        (1, 0, 0, 2, 2),
    ),
    "a Dirichlet with a random concentration": (
        """for (k in 1:2) { p[k, 1:3] ~ ddirch(s * m[]); y[k, 1:3] ~ dmulti(p[k, ], 3) }
        m[1:3] ~ ddirch(alpha[]); s ~ dgamma(20, 2)""",
        dict(alpha=[6, 8, 7], y=[[2, 0, 1], [1, 1, 1]]),
        dict(
            p="DirichletUpdate",
            m="ReparameterisedUpdate SliceSampler",
            s="SliceSampler",
            joint="DirichletUpdate ReparameterisedUpdate",
        ),
        (2, 0, 1, 6, 3),
    ),
    "Dirichlets with an empty cell and labels as data": (
        """for (k in 1:2) { p[k, 1:3] ~ ddirch(s * w[k, ])
        for (i in 1:2) { c[k, i] ~ dcat(p[k, ]) } }
        s ~ dgamma(6, 2); y ~ dpois(exp(m)); m ~ dnorm(0, 1)""",
        dict(y=1, w=[[1, 0, 2], [1, 1, 1]], c=[[3, 3], [1, 2]]),
        dict(joint="DirichletUpdate HamiltonianMonteCarlo"),
        (3, 0, 1, 5, 2),
    ),
    "effects that sum to zero": (
        """s[1:4] ~ car.normal(adj[], w[], num[], tau); tau ~ dgamma(4, 2)
        for (k in 1:4) { y[k] ~ dpois(exp(m + s[k])) }
        m ~ dnorm(0, 2)""",
        dict(y=[0, 1, 3, 2], **LINE),
        dict(
            s="ReparameterisedUpdate SliceSampler",
            tau="ConjugateUpdate",
            joint="ReparameterisedUpdate HamiltonianMonteCarlo",
        ),
        (2, 1, 2, 1, 3),
    ),
}
