"""A model's fields as the content of its file, and back."""

import os
from typing import Any

import numpy as np

from linreg_jax.core.losses import Huber, Quantile
from linreg_jax.core.status import Status
from linreg_jax.data.stored import (
    array_from_json,
    numbers_to_json,
    schema_to_json,
    texts_from_json,
)
from linreg_jax.fitting.inference import Uncertainty
from linreg_jax.fitting.models import model_file
from linreg_jax.fitting.models.estimates import AbsorbedEffects, Estimates
from linreg_jax.solvers.solution import History
from linreg_jax.sources import hosts

_MAX_NAMES = 2049
"""The names are only for a reader of the file, since the columns give them."""
_PLAIN = {"rows": int, "dof": int, "device": str}


def write(model: Estimates, path: str | os.PathLike[str]) -> None:
    if hosts.index() == 0:
        model_file.write(_body(model), path)


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Give the fields of the model in a file."""
    return model_file.read(path, _fields)


def _body(model: Estimates) -> dict[str, Any]:
    design, schema = model.design, model.design.schema
    uncertainty, history = model.uncertainty, model.history

    return {
        "names": model.names if len(model._theta) <= _MAX_NAMES else None,
        "theta": numbers_to_json(model._theta.T),
        "r2": numbers_to_json(model.r2_by_target),
        "residual_sd": numbers_to_json(model.residual_sd_by_target),
        **{name: kind(getattr(model, name)) for name, kind in _PLAIN.items()},
        "l1": numbers_to_json(model.l1),
        "l2": numbers_to_json(model.l2),
        "effects": model._effects
        and {
            "values": numbers_to_json(model._effects.values.T),
            "rank": int(model._effects.rank),
            "within_r2": numbers_to_json(model._effects.within_r2),
        },
        "intercept": model.has_intercept,
        "loss": loss_to_json(model.loss),
        "notes": list(model.notes),
        **schema_to_json(schema),
        "one_target": design.one_target,
        "input_eps": _once_if_equal(design.input_eps),
        "basis": {
            "degree": int(design.basis.terms.degree),
            "centre": _once_if_equal(design.basis.centre),
            "scale": _once_if_equal(design.basis.scale),
            "theta": numbers_to_json(model._basis_theta.T)
            if design.basis.terms.degree > 1
            else None,
        },
        "relations": model._relations and [numbers_to_json(a.T) for a in model._relations],
        "why_no_uncertainty": model.why_no_uncertainty,
        "weight_sums": numbers_to_json([model._weight, model._log_weight]),
        "uncertainty": _uncertainty_to_json(uncertainty),
        "history": history
        and vars(history)
        | {
            "costs": numbers_to_json(history.costs),
            "distance": numbers_to_json(history.distance),
            "status": history.status.name,
        },
    }


def _uncertainty_to_json(errors: Uncertainty | None) -> Any:
    if errors is None:
        return None
    fields = vars(errors) | {"classical": _uncertainty_to_json(errors.classical)}
    return {k: numbers_to_json(v) if isinstance(v, np.ndarray) else v for k, v in fields.items()}


def _uncertainty_from_json(fields: Any, size: int, k: int) -> Uncertainty | None:
    if fields is None:
        return None
    kind, own, dof = str(fields["kind"]), fields.get("own"), fields.get("dof")
    roots = array_from_json(fields["roots"], 1 if kind == "classical" else k, size, None)
    scale, f, exact = (array_from_json(fields[key], k) for key in ("scale", "f", "exact"))
    return Uncertainty(
        kind,
        roots,
        scale,
        f,
        exact > 0,
        own=own and array_from_json(own, len(roots), size),
        subtracted=int(fields.get("subtracted", 0)),
        dof=dof and int(dof),
        remark=str(fields.get("remark", "")),
        classical=_uncertainty_from_json(fields.get("classical"), size, k),
    )


def _once_if_equal(values: np.ndarray) -> Any:
    return numbers_to_json(values if np.ptp(values) else values[0]) if len(values) else []


def loss_to_json(loss: Any) -> dict[str, Any] | None:
    if isinstance(loss, Huber | Quantile):
        return {key: numbers_to_json(value) for key, value in vars(loss).items()}
    return loss and {"name": loss}


def _loss_from_json(fields: dict[str, Any] | None, targets: int) -> Any:
    if fields is None or "name" in fields:
        return fields and str(fields["name"])
    [(key, value)] = fields.items()
    each = tuple(array_from_json(value, targets).tolist()) if isinstance(value, list) else None
    return {"delta": Huber, "tau": Quantile}[key](each or float(value))


def _fields(body: dict[str, Any]) -> dict[str, Any]:
    design, theta, relations = model_file.formula(body)
    size, k = design.basis.terms.count + 1, len(design.targets)
    uncertainty, history = _uncertainty_from_json(body["uncertainty"], size, k), body["history"]
    if effects := body["effects"] if design.schema.absorbed else None:
        within_r2 = array_from_json(effects["within_r2"], k)
        effects = AbsorbedEffects(theta[size:], int(effects["rank"]), within_r2)
    weight, log_weight = array_from_json(body["weight_sums"], 2).tolist()
    if history is not None:
        history = History(
            costs=array_from_json(history["costs"], None),
            alpha=float(history["alpha"]),
            status=Status[history["status"]],
            distance=float(history["distance"]),
            method=str(history["method"]),
            swept=tuple(array_from_json(history["swept"], None).tolist()),
            whitened_at=None if history["whitened_at"] is None else int(history["whitened_at"]),
        )
    return {
        **{name: kind(body[name]) for name, kind in _PLAIN.items()},
        **{name: np.array(body[name], np.float64)[()] for name in ("l1", "l2")},
        "design": design,
        "_effects": effects,
        "_weight": weight,
        "_log_weight": log_weight,
        "has_intercept": bool(body["intercept"]),
        "loss": _loss_from_json(body["loss"], k),
        "_relations": relations,
        "_basis_theta": theta[:size],
        "_theta": array_from_json(body["theta"], k, size).T.copy(),
        "r2_by_target": array_from_json(body["r2"], k),
        "residual_sd_by_target": array_from_json(body["residual_sd"], k),
        "uncertainty": uncertainty,
        "why_no_uncertainty": body["why_no_uncertainty"] and str(body["why_no_uncertainty"]),
        "history": history,
        "notes": texts_from_json(body["notes"]),
    }
