"""Comparing two models by their information criteria."""

import numpy as np
import pytest

from gibbsmith import GibbsmithError
from gibbsmith.posterior.information_criteria import (
    compute_dic_from_chunks,
    compute_waic_from_chunks,
)

FIRST = np.tile([-1.0, -5, -9, -2], (10, 1))
SECOND = FIRST - [1, 1, 2, 2]


def test_criterion_difference_has_paired_standard_error():
    difference = compute_waic_from_chunks([FIRST]) - compute_waic_from_chunks([SECOND])
    assert (difference.value, difference.se) == pytest.approx((-12, 2))
    assert "favours the first" in str(difference)
    assert "neither" in str(
        compute_waic_from_chunks([FIRST])
        - compute_waic_from_chunks([FIRST + np.array([1, -1, 1, -0.5])])
    )
    assert compute_waic_from_chunks([FIRST]) < compute_waic_from_chunks([SECOND])
    assert float(
        compute_dic_from_chunks([SECOND]) - compute_dic_from_chunks([FIRST])
    ) == pytest.approx(12)


@pytest.mark.parametrize(
    "other", [compute_dic_from_chunks([FIRST]), compute_waic_from_chunks([FIRST[:, :3]])]
)
def test_incompatible_criteria_raise_on_comparison(other):
    with pytest.raises(GibbsmithError, match="compared"):
        compute_waic_from_chunks([FIRST]) - other
