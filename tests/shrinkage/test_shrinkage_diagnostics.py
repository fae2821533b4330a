"""The report's headline and the funnel's limits under a mixture or covariates."""

import re

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.collections import PathCollection, PolyCollection
from scipy import special

import gibbsmith as gs


def test_report_states_actual_shrinkage_under_mixture(tmp_path):
    rng = np.random.default_rng(0)
    y = np.r_[rng.normal(0, 0.5, 60), 800] + rng.normal(0, 0.3, 61)
    result = gs.shrink({"y": y, "se": [0.3] * 61}, estimate="y", se="se")
    result.report(path := tmp_path / "report.html")
    stated = re.search(r"typical unit moves (\d+)%", path.read_text(encoding="utf-8"))
    actual = np.median((y - result.units["mean"]) / (y - y[:60].mean()))
    assert result.prior == "flexible" and int(stated[1]) / 100 == pytest.approx(actual, abs=0.1)


@pytest.mark.parametrize(
    ("family", "has_outlier"), [("normal", True), ("binomial", False), ("poisson", True)]
)
def test_funnel_contains_nominal_fraction_of_units(family, has_outlier):
    rng = np.random.default_rng(0)
    size = rng.integers(100, 900, 300)
    x = rng.normal(size / 500, 0.7)
    predictor = rng.normal(x - 3, 0.2) + 9 * has_outlier * (np.arange(300) == 0)
    y, size, keywords = {
        "normal": (rng.normal(predictor, 50 / size), 50 / size, ("estimate", "se")),
        "binomial": (rng.binomial(size, special.expit(predictor)), size, ("successes", "trials")),
        "poisson": (rng.poisson(size * np.exp(predictor)), size, ("count", "exposure")),
    }[family]
    columns = dict(zip(keywords, ("y", "size"), strict=True))
    ax = gs.shrink({"y": y, "size": size, "x": x}, covariates="x", **columns).plot.funnel()
    plt.close(ax.figure)
    [band] = (item.get_paths()[0] for item in ax.collections if isinstance(item, PolyCollection))
    points = np.vstack(
        [item.get_offsets() for item in ax.collections if isinstance(item, PathCollection)]
    )
    assert band.contains_points(points).mean() == pytest.approx(0.95, abs=0.03)
