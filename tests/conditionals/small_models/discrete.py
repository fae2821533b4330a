"""Models with discrete latent variables or sum constraints."""

from small_models.data import NA, X, Y

DISCRETE = {
    "occupancy": (
        """for (i in 1:5) {
          z[i] ~ dbern(psi); for (j in 1:2) { y[i, j] ~ dbern(z[i] * p) }
        }
        psi ~ dbeta(2, 2); p ~ dunif(0, 1)""",
        dict(y=[[0, 0], [1, 0], [0, 0], [0, NA], [1, 1]]),
        dict(
            z="UnrolledEnumeration",
            psi="ConjugateUpdate",
            p="ConjugateUpdate",
            joint="CollapsedUpdate HamiltonianMonteCarlo",
        ),
        (3, 3, 2, 6, 0),
    ),
    "zero inflation": (
        """for (i in 1:6) { z[i] ~ dbern(psi); y[i] ~ dpois(z[i] * exp(a + b * x[i])) }
        psi ~ dbeta(2, 1); a ~ dnorm(0, 2); b ~ dnorm(0, 2)""",
        dict(y=[0, 0, 1, 0, 2, 0], x=X),
        dict(
            z="UnrolledEnumeration", a="SliceSampler", joint="CollapsedUpdate HamiltonianMonteCarlo"
        ),
        (4, 2, 3, 6, 0),
    ),
    "latent classes": (
        """for (i in 1:3) {
          s[i] ~ dbern(0.4)
          for (j in 1:2) { y[i, j] ~ dbern(s[i] * se[j] + (1 - s[i]) * (1 - sp[j])) }
        }
        for (j in 1:2) { se[j] ~ dbeta(4, 2) T(1 - sp[j], ); sp[j] ~ dbeta(4, 2) }""",
        dict(y=[[1, 1], [0, 1], [0, 0]]),
        dict(
            s="UnrolledEnumeration",
            se="ConjugateUpdate conditions",
            sp="SliceSampler",
            joint="CollapsedUpdate",
        ),
        (3, 1, 2, 8, 0),
    ),
    "variable selection": (
        """for (k in 1:2) { on[k] ~ dbern(0.5); b[k] ~ dnorm(0, 1) }
        for (i in 1:6) { y[i] ~ dnorm(on[1] * b[1] + on[2] * b[2] * x[i], 1) }""",
        dict(y=Y, x=X),
        dict(on="ForwardFilterBackwardSample", b="GaussianBlockUpdate", joint="CollapsedUpdate"),
        (0, 1, 2, 6, 2),
    ),
    "counts with uneven ranges": (
        """for (i in 1:3) { k[i] ~ dbin(p, n[i]); y[i] ~ dbin(0.6, k[i]) }
        p ~ dbeta(2, 2); for (i in 1:2) { j[i] ~ dbin(0.4, m[i]); u[i] ~ dnorm(j[i], 0.5) }""",
        dict(n=[2, 5, 3], y=[0, 2, 1], m=[10, 4], u=[5.5, 1]),
        dict(
            k="UnrolledEnumeration",
            j="SequentialEnumeration CollectedLogDensity",
            joint="CollapsedUpdate",
        ),
        (3, 3, 1, 6, 0),
    ),
    "a discrete change point": (
        """at ~ dcat(w[]); for (t in 1:10) { y[t] ~ dpois(r[1 + step(t - at)]) }
        for (k in 1:2) { r[k] ~ dgamma(3, 2) }""",
        dict(y=[0, 1, 0, 1, 2, 1, 3, 2, 1, 2], w=[1, 1, 0, 1, 2, 1, 1, 3, 1, 1]),
        dict(at="SequentialEnumeration", r="ConjugateUpdate"),
        (2, 0, 2, 5, 0),
    ),
    "a hidden Markov chain": (
        """z[1] ~ dcat(P[1, ]); for (t in 2:6) { z[t] ~ dcat(P[z[t - 1], ]) }
        for (t in 1:6) { y[t] ~ dnorm(m[z[t]], 1) }
        for (k in 1:2) { P[k, 1:2] ~ ddirch(alpha[k, ]); m[k] ~ dnorm(k - 1, 2) }""",
        dict(y=Y, alpha=[[3, 1], [1, 2]]),
        {
            "z[3]": "ForwardFilterBackwardSample",
            "P": "DirichletUpdate",
            "m": "ConjugateUpdate",
            "joint": "CollapsedUpdate ReparameterisedUpdate",
        },
        (3, 2, 2, 12, 1),
    ),
    "capture and recapture": (
        """for (i in 1:3) {
          z[i, 1] <- 1
          for (t in 2:4) { z[i, t] ~ dbern(phi * z[i, t - 1]); y[i, t - 1] ~ dbern(p * z[i, t]) }
        }
        phi ~ dbeta(3, 1); p ~ dbeta(2, 2)""",
        dict(y=[[0, 1, 0], [0, 0, 0], [1, 0, 0]]),
        {
            "z[2,3]": "ForwardFilterBackwardSample",
            "phi": "ConjugateUpdate",
            "p": "ConjugateUpdate",
            "joint": "CollapsedUpdate",
        },
        (2, 3, 2, 8, 1),
    ),
    "labels in a long sum": (
        """for (i in 1:10) { z[i] ~ dbern(p) }
        y ~ dnorm(sum(z[]), 0.5); p ~ dbeta(2, 2)""",
        dict(y=6.5),
        dict(z="SequentialEnumeration ChromaticLogDensity", p="ConjugateUpdate"),
        (1, 1, 1, 2, 2),
    ),
    "an N-mixture": (
        """for (i in 1:3) { N[i] ~ dpois(mean); for (j in 1:2) { y[i, j] ~ dbin(p, N[i]) } }
        mean ~ dgamma(8, 2); p ~ dbeta(4, 4)""",
        dict(y=[[1, 2], [3, 2], [0, 1]]),
        dict(
            N="SliceSampler CollectedLogDensity",
            mean="ConjugateUpdate",
            p="ConjugateUpdate",
            joint="StridedEnumeration HamiltonianMonteCarlo",
        ),
        (3, 3, 2, 6, 0),
    ),
    "counts wider than an enumeration grid": (
        """for (i in 1:3) { N[i] ~ dpois(exp(a)); y[i] ~ dbin(p, N[i]) }
        a ~ dnorm(3.5, 6); p ~ dbeta(3, 40)""",
        dict(y=[1, 4, 2]),
        dict(joint="StridedEnumeration HamiltonianMonteCarlo"),
        (3, 2, 2, 5, 0),
    ),
    "counts whose terms cannot be collected": (
        """for (i in 1:3) { N[i] ~ dnegbin(0.4, r); y[i] ~ dbin(1 - pow(1 - q, N[i]), 2) }
        M ~ dbin(q, 30); u ~ dnorm(M, 0.05); r ~ dgamma(6, 3); q ~ dbeta(3, 5)""",
        dict(y=[0, 2, 1], u=12),
        dict(joint="StridedEnumeration HamiltonianMonteCarlo"),
        (4, 2, 2, 5, 0),
    ),
    "zero-inflated latent counts": (
        """for (i in 1:3) { z[i] ~ dbern(psi); N[i] ~ dpois(z[i] * m); y[i] ~ dbin(0.4, N[i]) }
        psi ~ dbeta(2, 2); m ~ dgamma(6, 2)""",
        dict(y=[0, 2, 0]),
        dict(joint="CollapsedUpdate HamiltonianMonteCarlo"),
        (4, 4, 2, 8, 0),
    ),
    "a chain of counts": (
        """N[1] ~ dpois(5); for (t in 2:5) { N[t] ~ dpois(0.5 * N[t - 1] + 2) }
        for (t in 1:5) { y[t] ~ dnorm(N[t], 0.2) }""",
        dict(y=[6, 4, 3, 5, 7]),
        {"N[3]": "SliceSampler ChromaticLogDensity", "N[1]": "SliceSampler"},
        (1, 1, 0, 4, 1),
    ),
    "a latent multinomial": (
        """k[1:3] ~ dmulti(p[], 6); p[1:3] ~ ddirch(alpha[])
        for (j in 1:2) { y[j] ~ dbin(0.5, k[j]) }""",
        dict(y=[1, 0], alpha=[2, 1, 2]),
        dict(k="FixedSumMetropolis", p="DirichletUpdate"),
        (1, 0, 0, 0, 4),
    ),
    "a multinomial of random size": (
        """n ~ dpois(5); k[1:3] ~ dmulti(p[], n); for (j in 1:3) { y[j] ~ dnorm(k[j], 0.5) }""",
        dict(y=[1, 0, 3], p=[2, 1, 2]),
        dict(k="SliceSampler", n="SliceSampler"),
        (1, 1, 0, 0, 3),
    ),
    "counts with a known sum": (
        """for (i in 1:2) { a[i] ~ dpois(r); b[i] ~ dpois(2); c[i] ~ dbin(0.5, 3)
        s[i] ~ dsum(c[i], a[i], b[i]) }
        r ~ dgamma(4, 2)""",
        dict(s=[4, 7]),
        dict(a="FixedSumMetropolis", r="ConjugateUpdate"),
        (1, 4, 1, 0, 7),
    ),
    "amounts with a known sum": (
        "a ~ dgamma(2, r); b ~ dunif(0, 1); c ~ dnorm(1, 1); s ~ dsum(a, b, c); r ~ dgamma(4, 2)",
        dict(s=2.5),
        dict(a="FixedSumMetropolis"),
        (1, 1, 1, 0, 7),
    ),
}
