"""An invalid random subscript has density zero. It is never clamped to a valid one."""

import numpy as np
import pytest
from evaluation import sample_variable

ARRAYS = {"v": np.ones(3), "A": np.eye(3), "B": np.tile(np.eye(2), (3, 1, 1))}


@pytest.mark.parametrize("term", ["v[k]", "sum(A[k, ])", "logdet(B[k, , ])"])
def test_unbounded_subscript_stays_within_its_array(term):
    draws = sample_variable(f"k ~ dpois(2) y ~ dnorm({term}, 1)", "k", y=1, **ARRAYS)
    assert np.unique(draws).tolist() == [1, 2, 3]
