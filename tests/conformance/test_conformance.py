"""Compare complete models with reference posteriors.

A case has a model, data and monitors, and either `error` (the line, and phrases that the message
must contain) or `posterior` (mean, sd and mcse: from JAGS 4.3.1, or exact where mcse is 0). The
data are synthetic. reference.R computes the posteriors of the book_* cases. A posterior is sampled
without the case's inits, unless they fix the labels of a mixture.
"""

import json
import math
import re
from pathlib import Path

import numpy as np
import pytest

import gibbsmith as gs

CASES = {
    path.stem: json.loads(path.read_text(encoding="utf-8"))
    for path in sorted(Path(__file__).parent.glob("cases/*.json"))
}
MAX_Z_SCORE = 4.5  # Monte Carlo standard errors; a two-sided normal tail probability of 7e-6
# Empirical caps on the tolerances, so that an inflated standard error cannot hide a bias.
MAX_MEAN_ERROR = 0.25  # posterior standard deviations
MAX_RELATIVE_SD_ERROR = 0.15


def sample_case(case, inits=None):
    model = gs.Model.from_bugs("\n".join(case["model"]) + "\n", data=case["data"])
    return model.sample(monitor=case["monitor"], inits=inits, seed=1, progress=False)


def get_element_draws(fit, element):
    name, _, subscripts = element.rstrip("]").partition("[")
    index = [int(i) - 1 for i in subscripts.split(",") if i]
    values = np.asarray(fit[name], float)
    return values[(..., *index)].reshape(values.shape[:2])


def estimate_mcse(draws):
    """Return the MCSE of the mean by Geyer's initial monotone sequence, without library code."""
    if not np.ptp(draws):
        return 0.0
    length = draws.shape[1]
    power = np.abs(np.fft.rfft((draws - draws.mean()) / draws.std(), 2 * length)) ** 2
    correlations = np.fft.irfft(power)[:, : length - length % 2].mean(axis=0) / length
    pairs = np.minimum.accumulate(correlations[0::2] + correlations[1::2])
    return draws.std() * math.sqrt(max(2 * pairs[pairs > 0].sum() - 1, 1) / draws.size)


def assert_sd_matches(errors, expected, element):
    """Compare the second moment about the reference mean with the reference variance.

    `errors` is the (chain, draw) array of draws minus the reference mean. The reference stores
    only the MCSE of its mean, so the MCSE of its variance is derived from its ESS, (sd / mcse)².
    """
    squared_errors = errors**2
    reference_mcse = squared_errors.std() * expected["mcse"] / expected["sd"]
    tolerance = MAX_Z_SCORE * math.hypot(estimate_mcse(squared_errors), reference_mcse)
    # The second-order effect of the reference mean's error, which dominates for a binary
    # variable with a probability near 0.5.
    tolerance += 2 * (MAX_Z_SCORE * expected["mcse"]) ** 2
    assert abs(squared_errors.mean() - expected["sd"] ** 2) <= tolerance, element
    assert errors.std() == pytest.approx(expected["sd"], rel=MAX_RELATIVE_SD_ERROR), element


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if "posterior" in case])
def test_posterior_matches_reference(name):
    case = CASES[name]
    fit = sample_case(case, case["inits"] if case.get("inits_fix_labels") else None)
    assert fit.converged, str(fit.verdict)
    for element, expected in case["posterior"].items():
        errors = get_element_draws(fit, element) - expected["mean"]
        if expected["sd"] == 0:
            assert np.abs(errors).max() <= 1e-9 * abs(expected["mean"]) + 1e-15, element
            continue
        tolerance = MAX_Z_SCORE * math.hypot(estimate_mcse(errors), expected["mcse"])
        assert abs(errors.mean()) <= min(tolerance, MAX_MEAN_ERROR * expected["sd"]), element
        assert_sd_matches(errors, expected, element)


def test_distant_plateau_receives_exact_mass():
    case = CASES["book_distance_hierarchical"]
    text = "\n".join(case["model"]).replace("dunif(-10, 1.5)", "dunif(-10, 10)")
    model = gs.Model.from_bugs(text, data=case["data"])
    fit = model.sample(monitor=["alpha0"], draws=100_000, seed=1, progress=False)
    # With N summed out, the flat beta0 absorbs pcap, so only the distances inform alpha0.
    grid = np.linspace(-1, 10, 4401)
    detection = np.exp(-np.square(case["data"]["midpt"]) / (2 * np.exp(2 * grid[:, None])))
    class_probabilities = detection / detection.sum(axis=1, keepdims=True)
    density = class_probabilities[:, np.array(case["data"]["dclass"]) - 1].prod(axis=1)
    exact = density[grid > 1.5].sum() / density.sum()
    errors = (get_element_draws(fit, "alpha0") > 1.5) - exact
    assert abs(errors.mean()) <= min(MAX_Z_SCORE * estimate_mcse(errors), 0.75 * exact)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if "error" in case])
def test_invalid_model_reports_line_and_cause(name):
    case = CASES[name]
    with pytest.raises(gs.GibbsmithError) as exception_info:
        sample_case(case, case.get("inits"))
    message, line = str(exception_info.value), case["error"]["line"]
    assert [phrase for phrase in case["error"]["mentions"] if phrase not in message] == []
    assert line is None or re.search(rf"\bline {line}\b", message)
