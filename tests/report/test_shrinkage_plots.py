"""The plots of shrinkage results and risk studies."""

from unittest.mock import Mock

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.backends.backend_agg import RendererAgg
from scipy import stats

import gibbsmith as gs
from gibbsmith.report import plotting

pytestmark = pytest.mark.filterwarnings("error")

KINDS = ["shrinkage", "intervals", "funnel", "marginal", "hyperparameters"]
BINOMIAL = dict(successes="s", trials="n")
NORMAL = dict(estimate="y", se="se")
NAMES = [r"$5 to \frac{$10", "<script>", "_first"]


def simulate_binomial_table(count):
    rng = np.random.default_rng(1)
    trials = np.exp(rng.uniform(2, 7, count)).astype(int)
    return dict(s=rng.binomial(trials, rng.beta(8, 30, count)), n=trials)


def draw_all_plots(result):
    figure, axes = plt.subplots(1, len(KINDS))
    for kind, ax in zip(KINDS, axes, strict=True):
        assert getattr(result.plot, kind)(ax=ax) is ax
    figure.canvas.draw()
    return dict(zip(KINDS, axes, strict=True))


def find_line(ax, label):
    return next(artist for artist in ax.lines if artist.get_label() == label)


def test_plots_show_unit_names_verbatim():
    result = gs.shrink(dict(id=NAMES, s=[1, 5, 30], n=[10, 12, 100]), id="id", **BINOMIAL)
    axes = draw_all_plots(result)
    by_rank = result.to_polars().sort("rank")
    assert [t.get_text() for t in axes["intervals"].get_yticklabels()] == by_rank["id"].to_list()
    for column, label in (("mean", "shrunk"), ("raw", "raw")):
        np.testing.assert_array_equal(
            find_line(axes["intervals"], label).get_xdata(), by_rank[column]
        )
    assert NAMES[0] in [text.get_text() for text in axes["shrinkage"].texts]


def test_large_table_limits_markers_and_labels():
    result = gs.shrink(simulate_binomial_table(100_000), **BINOMIAL)
    axes = draw_all_plots(result)
    for ax in axes.values():
        assert sum(len(artist.get_offsets()) for artist in ax.collections) < 15_000
        # An axis also holds labels that it never draws, and how many depends on the version.
        renderer = RendererAgg(*ax.figure.canvas.get_width_height(), ax.figure.dpi)
        renderer.draw_text = Mock()
        ax.draw(renderer)
        assert 0 < renderer.draw_text.call_count < 30
    ends = find_line(axes["intervals"], "shrunk").get_xdata()[[0, -1]]
    assert list(ends) == [result.to_polars()["mean"].max(), result.to_polars()["mean"].min()]
    outside = axes["funnel"].get_legend().get_texts()[-1].get_text()
    assert 4000 < int(outside.split()[1].replace(",", "")) < 5500


def test_decimation_preserves_outliers():
    x, y = np.random.default_rng(1).normal(size=(2, 100_000))
    x[[5, 99]], y[[5, 99]] = (9, -8), (0, 7)
    assert {5, 99} < set(plotting.decimate_points(x, y))


def test_equal_size_units_lie_on_shrinkage_curve():
    result = gs.shrink(dict(c=[4, 9, 13, 15, 24], e=[10] * 5), count="c", exposure="e")
    ax, frame = result.plot.shrinkage(), result.to_polars()
    on_line = np.interp(frame["raw"], *find_line(ax, "exposure 10").get_data())
    np.testing.assert_allclose(on_line, frame["mean"])
    np.testing.assert_array_equal(*find_line(ax, "no shrinkage").get_data())


def test_normal_funnel_matches_analytic_limits():
    table = dict(y=[1.0, 2, 9], se=[1, 0.5, 2])
    ax = gs.shrink(table, **NORMAL, fixed=dict(mean=3, tau2=4), level=0.9).plot.funnel()
    z = stats.norm.ppf(0.95)
    precision, lower = ax.lines[0].get_data()
    np.testing.assert_allclose(lower, 3 - z / np.sqrt(precision), atol=1e-6)
    precision, edge = ax.collections[0].get_paths()[0].vertices.T
    np.testing.assert_allclose(abs(edge - 3), z * np.sqrt(4 + 1 / precision), atol=1e-6)


def test_binomial_funnel_matches_exact_quantiles():
    ax = gs.shrink(
        simulate_binomial_table(20), **BINOMIAL, fixed=dict(alpha=5, beta=15)
    ).plot.funnel()
    trials, upper = ax.lines[1].get_data()
    assert np.abs(upper * trials - stats.binom.ppf(0.975, trials, 0.25)).max() <= 0.5
    trials, edge = ax.collections[0].get_paths()[0].vertices.T
    exact = stats.betabinom.ppf(np.where(edge > 0.25, 0.975, 0.025), trials, 5, 15)
    assert np.abs(edge * trials - exact).max() <= 0.5


def test_marginal_plot_matches_check_histogram():
    result = gs.shrink(simulate_binomial_table(200), **BINOMIAL)
    ax, histogram = result.plot.marginal(), result.check().histogram
    assert [bar.get_height() for bar in ax.patches] == list(histogram.observed)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), histogram.expected)


def test_hyperparameter_regions_contain_nominal_mass():
    result = gs.shrink(simulate_binomial_table(12), **BINOMIAL)
    grid = {name: values.ravel() for name, values in result.population_posterior().items()}
    points = np.column_stack([grid["mean"], grid["concentration"]])
    bands = result.plot.hyperparameters().collections[0].get_paths()
    probabilities = [grid["weight"] @ band.contains_points(points) for band in bands]
    np.testing.assert_allclose(probabilities, [0.95, 0.8, 0.5], atol=0.03)


@pytest.mark.parametrize(
    ("table", "keywords"),
    [
        (dict(y=[1.0], se=[1.0]), NORMAL),
        (dict(y=[1.0, 2, 4, 3], se=[0, 1, 2, 0]), NORMAL),
        (dict(y=[1.0, 2, 4, 3], se=[0, 0, 0, 0]), NORMAL),
        (dict(y=[1.0, 2, 4, 3], se=[1, 1, 1, 1], x=[0, 1, 5, 2]), NORMAL | dict(covariates="x")),
        (dict(s=[0, 0, 0], n=[3, 0, 9]), BINOMIAL | dict(method="eb")),
        (dict(s=[0, 0], n=[0, 0]), BINOMIAL | dict(fixed=dict(alpha=1, beta=2))),
        (simulate_binomial_table(30), BINOMIAL | dict(fixed=dict(mean=0.2))),
        (simulate_binomial_table(30), BINOMIAL | dict(fixed=dict(concentration=20))),
        (simulate_binomial_table(30), BINOMIAL | dict(prior="flexible")),
        (dict(c=[*range(30), 10**6]), dict(count="c")),
    ],
)
def test_edge_case_tables_produce_every_plot(table, keywords):
    for ax in draw_all_plots(gs.shrink(table, **keywords)).values():
        assert ax.has_data() or ax.texts
        assert np.isfinite([ax.get_xlim(), ax.get_ylim()]).all()


def test_grouped_result_has_one_panel_per_group():
    result = gs.shrink(simulate_binomial_table(30) | dict(g=list("abcde") * 6), **BINOMIAL, by="g")
    assert [ax.get_title("left") for ax in result.plot.funnel()] == list("abcd")
    assert result.groups["e"].plot.intervals().get_title("left") == "e"


def test_risk_plot_matches_study_table():
    study = gs.risk(units=[20, 5], replications=5, seed=1)
    curves = {artist.get_label(): artist[0].get_xydata() for artist in study.plot().containers}
    expected = study.table.filter(estimator="hb").sort("units")["units", "risk"].to_numpy()
    np.testing.assert_allclose(curves["hierarchical Bayes"].astype(float), expected)
    assert len(curves) == 5
