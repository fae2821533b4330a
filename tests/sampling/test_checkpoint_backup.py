"""A new run renames the fit that it finds at its checkpoint path."""

import numpy as np

import gibbsmith as gs


def test_new_run_backs_up_earlier_fits(tmp_path, capsys, simulated_clock):
    model = gs.Model.from_bugs("model { m ~ dnorm(0, 1); y ~ dnorm(m, 1) }", {"y": 1})
    options = dict(checkpoint=tmp_path / "fit.nc", progress=False)
    unfinished_fits = [
        model.sample(target_ess=1e6, time_limit=0.5, seed=seed, **options) for seed in (1, 2)
    ]
    model.sample(seed=3, **options)
    assert "can be resumed from" in capsys.readouterr().err
    model.sample(seed=4, **options)
    seeds = {path.name: gs.load(path).seed for path in tmp_path.iterdir()}
    assert seeds == {
        "fit.unfinished.nc": 1,
        "fit.unfinished2.nc": 2,
        "fit.previous.nc": 3,
        "fit.nc": 4,
    }
    np.testing.assert_array_equal(
        gs.load(tmp_path / "fit.unfinished.nc")["m"], unfinished_fits[0]["m"]
    )
