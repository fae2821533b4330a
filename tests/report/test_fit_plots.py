"""The plots of a fit and of a calibration study."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import signal, stats

import gibbsmith as gs
from gibbsmith.report import chain_plots, density_plots
from gibbsmith.simulation_studies import CalibrationResult

pytestmark = pytest.mark.filterwarnings("error")

INVALID_MATHTEXT = r"$5 to \frac{$10"


def run_gibbs(conditionals, **keywords):
    return gs.gibbs(conditionals, **dict(draws=200, burn_in=50, seed=1, progress=False) | keywords)


@pytest.fixture(scope="module")
def fit():
    return run_gibbs(
        {
            "theta": lambda state, rng: rng.normal(np.arange(20)),
            INVALID_MATHTEXT: lambda state, rng: rng.normal(),
            "count": lambda state, rng: rng.poisson(2),
        },
        draws=1000,
    )


def get_titles(axes):
    return [ax.get_title("left") for ax in np.ravel(axes)]


def find_line(ax, label):
    return next(line for line in ax.lines if line.get_label() == label)


@pytest.mark.parametrize("kind", ["trace", "ranks", "autocorrelation", "density", "forest"])
def test_plot_returns_given_axes_and_escapes_names(fit, kind):
    figure, ax = plt.subplots()
    assert getattr(fit.plot, kind)(INVALID_MATHTEXT, ax=ax) is ax
    figure.canvas.draw()  # raises if the name is parsed as mathtext
    assert INVALID_MATHTEXT in [
        *get_titles(ax),
        *(text.get_text() for text in ax.get_yticklabels()),
    ]
    assert plt.get_fignums() == [figure.number]


def test_selection_prefers_small_variables_and_fills_axes(fit):
    spaced = ["theta[1]", "theta[7]", "theta[14]", "theta[20]"]
    assert get_titles(fit.plot.trace()) == [INVALID_MATHTEXT, "count", *spaced]
    assert get_titles(fit.plot.density("theta", ax=plt.subplots(4, 5)[1])) == fit.element_names(
        "theta"
    )


def test_selection_includes_failing_element():
    def draw_random_walk(state, rng):
        return rng.normal(size=50) + (np.arange(50) == 33) * state.x

    drifting_fit = run_gibbs({"x": draw_random_walk}, inits={"x": np.zeros(50)}, target_ess=100)
    assert get_titles(drifting_fit.plot.trace())[0] == "x[34]"
    assert "x[34]" in get_titles(drifting_fit.plot.ranks("x"))


def test_trace_shows_and_marks_burn_in():
    counter_fit = run_gibbs(
        {"t": lambda state, rng: state.t + 1}, inits={"t": 0.0}, thin=3, chains=1
    )
    burn_in, kept, boundary = counter_fit.plot.trace().lines
    for segment in (burn_in, kept):  # the value is the number of the sweep
        np.testing.assert_array_equal(segment.get_xdata(), segment.get_ydata())
    assert 0 < burn_in.get_xdata()[0] < burn_in.get_xdata()[-1] <= 50
    assert (kept.get_xdata()[0], boundary.get_xdata()[0]) == (53, 50)


def test_downsampled_trace_preserves_spikes():
    values = np.zeros((1, 100_001))
    values[0, [777, 100_000]] = 9, -4
    ax = plt.axes()
    chain_plots.plot_trace(
        ax, chain_plots.ElementTrace(values[:, :0], 0, 1), chain_plots.ElementTrace(values, 0, 1)
    )
    points = find_line(ax, "chain 1").get_xydata().tolist()
    assert len(points) < 2000 and [778, 9] in points and [100_001, -4] in points


def test_rank_frequencies_match_scipy_and_split_ties():
    draws = np.random.default_rng(1).normal(np.arange(4)[:, None] / 4, size=(4, 500))
    ranks = stats.rankdata(draws).reshape(draws.shape) - 0.5
    counts = [np.histogram(chain, 20, (0, 2000))[0] for chain in ranks]
    np.testing.assert_allclose(
        chain_plots.compute_rank_frequencies(draws, 20), np.array(counts) / 25
    )
    np.testing.assert_allclose(
        chain_plots.compute_rank_frequencies(np.tile([0.0, 0, 1], (4, 100)), 20), 1
    )


def test_autoregression_autocorrelation_matches_theory():
    draws = signal.lfilter([1], [1, -0.8], np.random.default_rng(1).normal(size=(2, 50_000)))
    correlations = chain_plots.compute_autocorrelations(1e9 + draws)[:, :10]
    np.testing.assert_allclose(correlations, [0.8 ** np.arange(10)] * 2, atol=0.03)


def test_density_estimate_avoids_boundary_bias():
    draws = np.random.default_rng(1).exponential(size=(4, 20_000))
    grid, curves = density_plots.estimate_kernel_densities(
        draws, *density_plots.compute_plot_range(draws)
    )
    assert grid[0] > 0
    np.testing.assert_allclose(curves.mean(axis=0), np.exp(-grid), atol=0.1)


def test_discrete_density_has_one_bar_per_value(fit):
    heights = [bar.get_height() for bar in fit.plot.density("count").patches]
    np.testing.assert_allclose(heights, np.unique(fit["count"], return_counts=True)[1] / 4000)


def test_forest_intervals_match_summary(fit):
    ax, columns = fit.plot.forest("theta", level=0.8), fit.summary("theta", level=0.8).columns
    ends = np.array(ax.collections[0].get_segments())[:, :, 0]
    np.testing.assert_allclose(ends.T, [columns["lower"], columns["upper"]])
    np.testing.assert_allclose(find_line(ax, "median").get_xdata(), columns["median"])
    assert fit.plot.forest("theta", sort=True).get_yticklabels()[0].get_text() == "theta[20]"


def test_pairs_plot_fills_matrix_or_single_axes(fit):
    square = fit.plot.pairs(["count", "theta[3]", INVALID_MATHTEXT])
    assert [[ax.get_visible() for ax in row] for row in square] == np.tri(3).tolist()
    square[0, 0].figure.canvas.draw()
    ax = fit.plot.pairs(["count", "theta[3]"], ax=plt.subplots()[1])
    every_pair = set(zip(fit["count"].flat, fit["theta[3]"].flat, strict=True))
    assert set(map(tuple, ax.lines[0].get_xydata())) < every_pair


def test_path_moves_along_one_axis_per_step(fit):
    vertices = fit.plot.path("theta[1]", "theta[2]", steps=5, chain=2).lines[1].get_xydata()
    assert (np.diff(vertices, axis=0) != 0).tolist() == [[True, False], [False, True]] * 5
    np.testing.assert_array_equal(vertices[::2], fit["theta"][1, :6, :2])


def test_plots_support_thinned_large_variable():
    conditionals = {"x": lambda s, rng: rng.normal(size=5000), "m": lambda s, rng: rng.normal()}
    large_fit = run_gibbs(conditionals, draws=None, chains=2, target_ess=50, memory_gb=0.012)
    assert large_fit["x"].shape[1] < large_fit["m"].shape[1]
    scatter = large_fit.plot.path("m", "x[2]").lines[0]
    assert len(scatter.get_xdata()) == large_fit["x[2]"].size
    assert large_fit.plot.forest("x").get_ylabel() == "rank (300 of 5,000 shown)"
    assert len(large_fit.plot.trace()) == 6


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda plot: plot.trace("thetta"), "Did you mean theta"),
        (lambda plot: plot.trace("theta[21]"), "has no element"),
        (lambda plot: plot.trace(3), "Name a variable"),
        (lambda plot: plot.trace(ax="left"), "ax takes Matplotlib axes"),
        (lambda plot: plot.trace(["theta", "count"], ax=plt.axes()), "needs 2 axes"),
        (lambda plot: plot.path("theta", "count"), "theta has 20 elements"),
        (lambda plot: plot.path("count", "count", chain=0), "chain must be"),
        (lambda plot: plot.pairs("count"), "pairs takes 2"),
        (lambda plot: plot.density(level=95), "level must"),
    ],
)
def test_invalid_plot_arguments_raise_errors(fit, invalid_call, message):
    with pytest.raises(gs.GibbsmithError, match=message):
        invalid_call(fit.plot)


def test_calibration_plot_shows_least_uniform_ranks_first():
    uniform = np.arange(200) % 100
    ranks = {f"x[{i}]": uniform for i in range(1, 13)} | {"bad": uniform // 4}
    result = CalibrationResult(ranks, {}, 0, 0)
    axes = result.plot()
    assert len(axes) == 9 and get_titles(axes)[0] == "bad"
    assert axes[0].texts[0].get_text() == "the posterior lies too high"
    assert [bar.get_height() for bar in result.plot("x[2]").containers[0]] == [20] * 10
    with pytest.raises(gs.GibbsmithError, match="no ranks of y"):
        result.plot("y")
