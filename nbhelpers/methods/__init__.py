"""The methods, one file each. Importing a file registers its method."""

from nbhelpers.methods import (  # noqa: F401
    baseline,
    combined,
    controls,
    correlation,
    feature_sieve,
    group_dro,
    independence,
    jtt,
    last_layer,
    spectral_decoupling,
    ssa,
    weighted_sieve,
)
from nbhelpers.methods.base import Method, method_class, method_names, register

__all__ = ["Method", "method_class", "method_names", "register"]
