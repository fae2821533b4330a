"""Tests that metadata, and not names, determine how variables are shown and monitored."""

from pathlib import Path

import numpy as np
import pytest

import gibbsmith as gs
from gibbsmith.posterior.run_state import ModelSource
from gibbsmith.posterior.source_format import decode_source, encode_source

SAMPLE_OPTIONS = dict(draws=20, seed=1, progress=False)
RELEASED_FIT = Path(__file__).parents[1] / "posterior/format_1/python_model.nc"


def test_user_names_with_generated_suffixes_are_ordinary(tmp_path):
    with gs.Model() as model:
        gs.Normal("x", mean=gs.Normal("x.from1", mean=0, sd=1), sd=1)
        gs.Normal("p.value", mean=0, sd=1)
        gs.Normal("z.from1", mean=0, sd=1)
        gs.Categorical("z", p=[1, 1])
    model.sample(**SAMPLE_OPTIONS).save(tmp_path / "fit.nc")
    fit = gs.load(tmp_path / "fit.nc")
    expected = {"x", "x.from1", "p.value", "z", "z.from1"}
    assert set(fit) == set(fit.model.prior_predictive(2, seed=1)) == expected
    assert fit.model.program.variable_info == model.program.variable_info


def test_bugs_names_and_file_name_have_no_meaning(tmp_path):
    (tmp_path / "model.text").write_text(
        "model { z.from1 ~ dnorm(0, 1); z ~ dnorm(z.from1, 1)\n"
        "x ~ dpick(0.5, 1, 2); x.is.first ~ dnorm(x, 1) }"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)
        model = gs.Model.from_file("model.text", data={"z": 0.5})
    assert model.observed == {"z": 0.5}
    assert {"z.from1", "x", "x.is.first"} <= set(model.sample(**SAMPLE_OPTIONS))


def test_text_and_data_define_the_same_model_in_bugs():
    with gs.Model() as model:
        z = gs.Categorical("z", p=gs.Dirichlet("p", concentration=[1, 1]), observed=[0, 1, None])
        gs.Normal("y", mean=z, sd=1, observed=[0, 1, 2])
    copy = gs.Model.from_bugs(model.text, data=model.data)
    fit, copy_fit = (x.sample(monitor=["p", "z"], **SAMPLE_OPTIONS) for x in (model, copy))
    np.testing.assert_equal(dict(copy_fit), dict(fit))


def test_released_fit_gets_metadata():
    model = gs.load(RELEASED_FIT).model
    info = model.program.variable_info["origin.from1"]
    assert (info.display_name, info.index_origin, info.is_generated) == ("origin", 1, True)
    replaced = model.with_data({"origin": [1, 1, 0, 0]})
    assert replaced.observed["origin"].tolist() == [1, 1, 0, 0]
    assert set(replaced.sample(**SAMPLE_OPTIONS)) == {"weights", "centre", "component"}


@pytest.mark.parametrize(("file_name", "expected"), [("model.text", {"a", "sd"}), ("m.bug", set())])
def test_migration_marks_monitors_of_python_models(file_name, expected):
    text = "model { sd ~ dexp(1)\n step.value2 <- exp(sd)\n a ~ dnorm(step.value2, 1e-06) }"
    fields = encode_source(ModelSource(text, file_name, {}, {}, {}))
    del fields["variable_info"]
    variable_info = decode_source(fields, {}).variable_info
    monitored = {name for name, info in variable_info.items() if info.is_monitored}
    assert monitored & {"a", "sd", "step.value2"} == expected


def test_migration_finds_censored_variables():
    with gs.Model() as model:
        gs.Exponential("time", rate=1, observed=gs.Between([[1, 2]], None))
        gs.Poisson("count", rate=1, observed=gs.Between(1, 3))
        gs.Categorical("z", p=[1, 1, 1], observed=gs.Between([0, 1], 1))
    fields = encode_source(model.source._replace(file="model.text"))
    del fields["variable_info"]
    variable_info = decode_source(fields, model.data).variable_info
    for name, is_discrete in {"time": False, "count": True, "z": True}.items():
        info = variable_info[name]
        assert (info.limits_name, info.is_discrete) == (f"{name}.limits", is_discrete)
