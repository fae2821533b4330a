"""Fixtures that several test directories use."""

import pytest

from gibbsmith.planning import registry
from gibbsmith.updates.exact.variable_elimination import propose_variable_elimination


@pytest.fixture
def without_variable_elimination(monkeypatch):
    """Make small models use the updates that otherwise serve only densely coupled ones."""
    rules = [
        rule for rule in registry.MULTI_BLOCK_RULES if rule is not propose_variable_elimination
    ]
    monkeypatch.setattr(registry, "MULTI_BLOCK_RULES", tuple(rules))
