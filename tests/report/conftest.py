import matplotlib.pyplot
import pytest


@pytest.fixture(autouse=True)
def headless_backend():
    matplotlib.use("Agg")
    yield
    matplotlib.pyplot.close("all")
