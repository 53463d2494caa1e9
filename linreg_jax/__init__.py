"""Multivariate linear regression, trained by gradient descent on JAX."""

from importlib import import_module
from typing import TYPE_CHECKING

from linreg_jax.core import forks as _forks  # noqa: F401  (it must see every fork)

__version__ = "0.1.0.dev0"

if TYPE_CHECKING:
    from linreg_jax.core.compress import compress as compress
    from linreg_jax.core.cost import analytic_gradient as analytic_gradient
    from linreg_jax.core.cost import check_gradient as check_gradient
    from linreg_jax.core.cost import cost as cost
    from linreg_jax.core.cost import hypothesis as hypothesis
    from linreg_jax.core.descent import descend as descend
    from linreg_jax.core.descent import sweep as sweep
    from linreg_jax.core.losses import Huber as Huber
    from linreg_jax.core.losses import Quantile as Quantile
    from linreg_jax.core.moments import Moments as Moments
    from linreg_jax.core.polynomial import polynomial as polynomial
    from linreg_jax.core.ridge import RidgePath as RidgePath
    from linreg_jax.core.ridge import ridge_path as ridge_path
    from linreg_jax.core.runs import Run as Run
    from linreg_jax.core.runs import Sweep as Sweep
    from linreg_jax.core.scaling import Scaler as Scaler
    from linreg_jax.core.scaling import fit_scaler as fit_scaler
    from linreg_jax.core.solve import Optimum as Optimum
    from linreg_jax.core.solve import solve as solve
    from linreg_jax.core.status import Status as Status
    from linreg_jax.data.notes import FitWarning as FitWarning
    from linreg_jax.data.options import Reading as Reading
    from linreg_jax.fitting.data_moments import empty_moments as empty_moments
    from linreg_jax.fitting.data_moments import equivalent_rows as equivalent_rows
    from linreg_jax.fitting.data_moments import moments as moments
    from linreg_jax.fitting.fit import fit as fit
    from linreg_jax.fitting.groups import fit_groups as fit_groups
    from linreg_jax.fitting.models.group_models import GroupModels as GroupModels
    from linreg_jax.fitting.models.model import Model as Model
    from linreg_jax.fitting.models.model import load as load
    from linreg_jax.fitting.validation.choice import CrossValidation as CrossValidation
    from linreg_jax.fitting.validation.cross_validation import cross_validate as cross_validate
    from linreg_jax.solvers.options import Descent as Descent
    from linreg_jax.solvers.options import Exact as Exact

# Names load on first use, so that `linreg-jax --help` need not wait for JAX.
_MODULES = {
    "core.compress": ["compress"],
    "core.cost": ["analytic_gradient", "check_gradient", "cost", "hypothesis"],
    "core.descent": ["descend", "sweep"],
    "core.runs": ["Run", "Sweep"],
    "core.polynomial": ["polynomial"],
    "core.losses": ["Huber", "Quantile"],
    "core.moments": ["Moments"],
    "core.ridge": ["RidgePath", "ridge_path"],
    "core.scaling": ["Scaler", "fit_scaler"],
    "core.solve": ["Optimum", "solve"],
    "core.status": ["Status"],
    "data.options": ["Reading"],
    "fitting.validation.choice": ["CrossValidation"],
    "fitting.validation.cross_validation": ["cross_validate"],
    "fitting.fit": ["fit"],
    "fitting.models.group_models": ["GroupModels"],
    "fitting.groups": ["fit_groups"],
    "fitting.models.model": ["Model", "load"],
    "data.notes": ["FitWarning"],
    "solvers.options": ["Descent", "Exact"],
    "fitting.data_moments": ["empty_moments", "equivalent_rows", "moments"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
