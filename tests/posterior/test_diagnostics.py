"""Compare convergence diagnostics with ArviZ and with known values."""

import numpy as np
import pytest
from scipy.signal import lfilter

from gibbsmith.posterior.diagnostics import compute_diagnostics, compute_mean_sd_mcse
from gibbsmith.posterior.screening import estimate_required_length_ratio, screen_columns

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def simulate_autoregression(rng, correlation, *shape):
    return lfilter([1], [1, -correlation], rng.normal(size=(*shape[:-1], shape[-1] + 300)))[
        ..., 300:
    ]


def build_draw_cases(draws):
    rng = np.random.default_rng(draws)
    slow = simulate_autoregression(rng, 0.9, 4, draws)
    return {
        "independent": rng.normal(size=(4, draws)),
        "slow": slow,
        "antithetic": simulate_autoregression(rng, -0.7, 4, draws),
        "heavy": rng.standard_cauchy(size=(4, draws)),
        "skewed": np.exp(slow),
        "counts": np.round(slow),
        "binary": (slow > 1.0).astype(float),
        "apart": rng.normal(size=(4, draws)) + np.arange(4)[:, None],
        "unequal spreads": rng.normal(size=(4, draws)) * np.arange(1, 5)[:, None],
    }


@pytest.mark.parametrize("draws", [51, 200, 1001])
def test_diagnostics_agree_with_arviz(draws):
    az = pytest.importorskip("arviz")
    columns = build_draw_cases(draws)
    block = np.array(list(columns.values()))
    diagnostics, mcse = compute_diagnostics(block), compute_mean_sd_mcse(block)[2]
    for index, (name, x) in enumerate(columns.items()):
        assert diagnostics.r_hat[index] == pytest.approx(float(az.rhat(x)), rel=1e-4), name
        assert diagnostics.ess_bulk[index] == pytest.approx(
            float(az.ess(x, method="bulk")), rel=1e-4
        ), name
        tail = float(az.ess(x, method="tail", prob=(0.05, 0.95)))
        assert diagnostics.ess_tail[index] == pytest.approx(tail, rel=1e-4), name
        assert mcse[index] == pytest.approx(np.asarray(az.mcse(x)).item(), rel=1e-6), name


def test_autoregression_ess_matches_theory():
    block = simulate_autoregression(np.random.default_rng(0), 0.8, 40, 4, 2000)
    assert compute_diagnostics(block).ess_bulk.mean() == pytest.approx(8000 * 0.2 / 1.8, rel=0.05)


@pytest.mark.parametrize(("shift", "scale"), [(1e9, 1), (0, 1e-200), (0, 1e200)])
def test_extreme_scales_preserve_precision(shift, scale):
    block = np.random.default_rng(1).normal(size=(1, 4, 500))
    mean, sd, mcse = compute_mean_sd_mcse(block)
    transformed = compute_mean_sd_mcse(shift + scale * block)
    np.testing.assert_allclose(
        transformed, (shift + scale * mean, scale * sd, scale * mcse), rtol=1e-6
    )
    np.testing.assert_allclose(
        compute_diagnostics(shift + scale * block), compute_diagnostics(block), rtol=1e-4
    )


def test_constant_and_nan_columns_have_nan_diagnostics():
    rng = np.random.default_rng(2)
    block = np.ones((4, 2, 100))
    block[1] += rng.integers(2, size=(2, 100)) * 2e-16
    block[2] = np.nan
    block[3] = rng.normal(size=(2, 100))
    block[3, 0, 7] = np.nan
    assert np.isnan(compute_diagnostics(block)).all()


@pytest.mark.parametrize("threshold", [2.5, -0.5])
def test_infinite_draws_rank_like_finite_draws(threshold):
    block = np.random.default_rng(3).normal(size=(1, 4, 200))
    capped, infinite = (
        np.where(block > threshold, replacement, block) for replacement in (9, np.inf)
    )
    np.testing.assert_allclose(
        compute_diagnostics(infinite), compute_diagnostics(capped), rtol=0.003
    )


@pytest.mark.parametrize(
    "transform", [lambda x: x, lambda x: np.exp(3 * x), np.round, lambda x: 1.0 * (x > 3)]
)
def test_screening_flags_every_failing_column(transform):
    rng = np.random.default_rng(4)
    correlations = np.linspace(0, 0.9, 300)
    block = transform(
        np.array(
            [simulate_autoregression(rng, correlation, 4, 1000) for correlation in correlations]
        )
    )
    exact = compute_diagnostics(block)
    is_failing = (
        estimate_required_length_ratio(np.fmin(exact.ess_bulk, exact.ess_tail), exact.r_hat, 1000)
        > 1
    )
    is_cleared = screen_columns(block.transpose(1, 2, 0), 1000).required_length_ratio <= 0.5
    assert is_failing.sum() > 20
    assert is_cleared.sum() > 50
    assert not (is_failing & is_cleared).any()
