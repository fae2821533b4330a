"""Selection of elements and ranges in summaries, draws, plots and flags."""

import json

import numpy as np
import pytest

import gibbsmith as gs
from gibbsmith.cli import main
from gibbsmith.report.element_selection import select_elements

MODEL_TEXT = "model { for (i in 1:2) { for (j in 1:3) { B[i,j] ~ dnorm(10 * i + j, 1) } } }"
SETTINGS = {"draws": 10, "burn_in": 10, "seed": 1, "progress": False}


@pytest.fixture(scope="module")
def fit():
    return gs.Model.from_bugs(MODEL_TEXT).sample(**SETTINGS)


@pytest.mark.parametrize(
    ("selector", "index", "expected"),
    [
        ("B[2, 1]", np.s_[1, 0], ["B[2,1]"]),
        ("B[1:2,3]", np.s_[:, 2], ["B[1,3]", "B[2,3]"]),
        ("B[,2]", np.s_[:, 1], ["B[1,2]", "B[2,2]"]),
        ("B[1, 2:3]", np.s_[0, 1:], ["B[1,2]", "B[1,3]"]),
    ],
)
def test_selector_applies_to_every_output(fit, selector, index, expected):
    assert list(fit.summary(selector)) == expected
    assert [element.name for element in select_elements(fit.record, selector, 6)[0]] == expected
    np.testing.assert_array_equal(fit[selector], fit["B"][:, :, *index])
    np.testing.assert_array_equal(fit.evaluate(selector), fit[selector])
    np.testing.assert_array_equal(
        fit.burn_in_trace(selector).values, fit.burn_in_trace("B").values[:, :, *index]
    )


def test_overlapping_selectors_list_each_element_once(fit):
    assert list(fit.summary("B[1,1],B[1,]")) == ["B[1,1]", "B[1,2]", "B[1,3]"]


@pytest.mark.parametrize("selector", ["B[0,1]", "B[1:3,1]", "B[2:1,1]", "B[1:2]", "B[a,1]"])
def test_invalid_subscript_is_named(fit, selector):
    with pytest.raises(gs.GibbsmithError, match=r"run from B\[1,1\] to B\[2,3\]"):
        fit.summary(selector)


def test_range_accepts_labels():
    with gs.Model(coords={"time": ["8:00", "noon", "dusk", "night"]}) as model:
        gs.Normal("x", mean=0, sd=1, dims="time")
    summary = model.sample(**SETTINGS).summary(["x[8:00]", "x[noon:dusk]"])
    assert list(summary) == ["x[8:00]", "x[noon]", "x[dusk]"]


def test_monitor_flag_accepts_range(tmp_path, capsys):
    (tmp_path / "model.bug").write_text(MODEL_TEXT)
    main(["sample", str(tmp_path / "model.bug"), "--monitor", "B[1:2,3]", "--format", "json"])
    assert list(json.loads(capsys.readouterr().out)["summary"]) == ["B[1,3]", "B[2,3]"]
