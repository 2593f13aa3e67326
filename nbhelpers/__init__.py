"""Learn, measure and fix simplicity bias: build a `Task`, `fit` a method, read the `Run`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nbhelpers.checks import InputError
from nbhelpers.data.overlay import overlay_task
from nbhelpers.data.task import Task
from nbhelpers.fitting import fit
from nbhelpers.methods import Method, method_names, register
from nbhelpers.run import Run, load
from nbhelpers.training import Update

if TYPE_CHECKING:
    from nbhelpers.auditing import audit
    from nbhelpers.comparison import compare
    from nbhelpers.remedy import fix
    from nbhelpers.sweeps import sweep

__all__ = [
    "InputError",
    "Method",
    "Run",
    "Task",
    "Update",
    "audit",
    "compare",
    "fit",
    "fix",
    "load",
    "method_names",
    "overlay_task",
    "register",
    "sweep",
]

# These bring in pandas, SciPy and joblib, which a script that only trains should not wait for.
_ON_FIRST_USE = {"audit": "auditing", "compare": "comparison", "fix": "remedy", "sweep": "sweeps"}


def __getattr__(name: str) -> Any:
    if name in _ON_FIRST_USE:
        return getattr(import_module(f"nbhelpers.{_ON_FIRST_USE[name]}"), name)
    raise AttributeError(f"module 'nbhelpers' has no attribute {name!r}")
