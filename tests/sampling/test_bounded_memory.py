"""Runs whose draws exceed the memory limit."""

import numpy as np
import pytest

import gibbsmith as gs
from gibbsmith.sampling import chain_pools

CONDITIONALS = {
    "before": lambda state, rng: 0.6 * state["before"] + rng.normal(),
    "big": lambda state, rng: 1e9 + rng.normal(size=(2, 700)),
    "after": lambda state, rng: rng.normal(size=2),
}
KEYWORDS = {"inits": {"before": 0.0}, "seed": 1, "chains": 2, "target_ess": 600}
LIMIT_GB = 0.015


@pytest.fixture(scope="module")
def fit():
    return gs.gibbs(CONDITIONALS, memory_gb=LIMIT_GB, **KEYWORDS)


def test_large_variables_keep_exact_moments_and_thinned_draws(fit):
    draws = fit.record.draws
    assert fit.converged
    assert draws.large_variable_names == ("big",)
    main_buffer_bytes = 8 * 2 * fit.record.max_row_count * draws.main.buffer.shape[2]
    assert (
        main_buffer_bytes + draws.thinned.buffer.nbytes + draws.moments.sums.nbytes
        <= LIMIT_GB * 1e9
    )

    full_fit = gs.gibbs(CONDITIONALS, draws=fit.draws * fit.thin, burn_in=fit.burn_in, **KEYWORDS)
    stride = draws.thinned.sweep_stride
    assert stride > 1
    np.testing.assert_array_equal(fit["big"], full_fit["big"][:, stride - 1 :: stride])
    np.testing.assert_array_equal(fit["after"], full_fit["after"][:, fit.thin - 1 :: fit.thin])
    row, element = fit.summary("big")["big[2,5]"], full_fit["big[2,5]"]
    assert row["mean"] - 1e9 == pytest.approx((element - 1e9).mean(), abs=1e-6)
    assert row["sd"] == pytest.approx(element.std(), rel=1e-3)
    assert "would not fit in memory" in str(fit.summary())
    assert len(fit.to_polars()) == 2 * draws.thinned.row_count


def test_batch_size_preserves_running_moments(fit, monkeypatch):
    monkeypatch.setattr(chain_pools.ThreadChainPool, "batch_seconds", 0.001)
    repeated_fit = gs.gibbs(CONDITIONALS, memory_gb=LIMIT_GB, cores=2, **KEYWORDS)
    np.testing.assert_array_equal(
        repeated_fit.record.draws.moments.sums, fit.record.draws.moments.sums
    )
    np.testing.assert_array_equal(repeated_fit["big"], fit["big"])


def test_thinned_fit_supports_extend_and_save(fit, tmp_path):
    extended_fit = fit.extend(1500)
    assert extended_fit.draws == fit.draws + 1500
    extended_fit.save(tmp_path / "fit.nc")
    assert str(gs.load(tmp_path / "fit.nc")) == str(extended_fit)


def test_running_moments_detect_multimodal_unsampled_column(simulated_clock):
    def draw_large_variable(state, rng):
        values = rng.normal(size=1400)
        values[2] += state["side"]
        return values

    inits = [{"side": 3}, {"side": -3}]
    fit = gs.gibbs(
        {"big": draw_large_variable},
        inits=inits,
        chains=2,
        memory_gb=LIMIT_GB,
        seed=1,
        time_limit=1.5,
    )
    assert not fit.converged
    assert fit.summary()["big[3]"]["r_hat"] > 2


def test_explicit_draws_over_memory_limit_raise_error():
    with pytest.raises(gs.LimitError, match=r"need 0\.0224 GB(.|\n)*monitor"):
        gs.gibbs(CONDITIONALS, draws=1000, memory_gb=LIMIT_GB, **KEYWORDS)
