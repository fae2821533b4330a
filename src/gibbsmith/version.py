"""The package version, apart from `gibbsmith/__init__.py` so that any module can import it."""

__version__ = "0.2.0"
