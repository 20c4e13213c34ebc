"""Bayesian emulators for slow simulators with many outputs."""

from importlib import import_module

import lazy_loader

# The names in `__init__.pyi` are imported on first use, so that each job loads only the libraries it needs.
_import_name, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if name != "SklearnRegressor"]  # which needs scikit-learn installed


def __getattr__(name: str) -> object:
    if name == "__version__":
        return import_module("importlib.metadata").version("lightemu")
    return _import_name(name)
