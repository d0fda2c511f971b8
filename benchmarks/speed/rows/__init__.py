"""The table's rows. Every file here is imported, and may have an `add_options(parser)` of its own."""

import importlib
import pkgutil

MEASURES = {}
"""Functions of a `Session`, by the name that `--only` takes. They run in the order of their definition."""
NEED_BASICSR = set()


def measure(function):
    MEASURES[function.__name__] = function
    return function


def measure_with_basicsr(function):
    NEED_BASICSR.add(function.__name__)
    return measure(function)


def import_all():
    """By name, so `sweep` comes before `training`, whose convergence takes BasicSR's best setting from it."""
    return [importlib.import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__)]
