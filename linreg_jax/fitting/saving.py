"""The model file: versioned JSON, as docs/model-format.md describes it."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from linreg_jax.core.features import Basis
from linreg_jax.core.losses import Huber, Quantile
from linreg_jax.core.status import Status
from linreg_jax.data.output import replacing
from linreg_jax.data.stored import (
    array_from_json,
    numbers_to_json,
    schema_from_json,
    schema_to_json,
    texts_from_json,
)
from linreg_jax.fitting.design import Design, terms_for
from linreg_jax.fitting.estimates import AbsorbedEffects, Estimates
from linreg_jax.fitting.inference import Uncertainty
from linreg_jax.solvers.redundancy import Relations
from linreg_jax.solvers.solution import History
from linreg_jax.sources import hosts

KIND = "linreg_jax model"
FORMAT = 2
MAX_BYTES = 1 << 30

_MAX_NAMES = 2049
"""The names are only for a reader of the file, since the columns give them."""
_PLAIN = {"rows": int, "dof": int, "device": str}


def write(model: Estimates, path: str | os.PathLike[str]) -> None:
    if hosts.index() > 0:
        return
    body = _body(model)
    text = _readable({"kind": KIND, "format": FORMAT, **body, "sha256": _digest(body)})
    content = (text + "\n").encode(errors="backslashreplace")
    if len(content) > MAX_BYTES:
        raise ValueError(f"The model takes {len(content):,} bytes, and the limit is {MAX_BYTES:,}.")
    with replacing(path) as file:
        file.write(content)


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Give the fields of the model in a file."""
    if not (file := Path(path).expanduser()).is_file():
        raise ValueError(f"{path}: there is no such file.")
    if (size := file.stat().st_size) > MAX_BYTES:
        raise ValueError(f"{path} has {size:,} bytes, and the limit for a model is {MAX_BYTES:,}.")
    try:
        body = json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is damaged, or is not a saved model: {error}") from None
    if not isinstance(body, dict) or body.pop("kind", None) != KIND:
        raise ValueError(f"{path} is not a model saved by linreg_jax.")
    version, digest = body.pop("format", None), body.pop("sha256", None)
    if isinstance(version, int) and version > FORMAT:
        raise ValueError(
            f"{path} has format {version}, which is newer than the {FORMAT} that this version "
            "reads. Upgrade linreg_jax."
        )
    try:
        if version not in (1, FORMAT) or digest != _digest(body):
            raise ValueError("its checksum does not match its content")
        return _fields(_from_format_1(body) if version == 1 else body)
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        ArithmeticError,
        RecursionError,
    ) as error:
        raise ValueError(f"{path} is damaged: {error}. Fit and save the model again.") from None


def _digest(body: dict[str, Any]) -> str:
    return hashlib.sha256(
        json.dumps(body, sort_keys=True, separators=(",", ":")).encode()
    ).hexdigest()


def _readable(value: Any, indent: str = "") -> str:
    """Write JSON with a line for each field, and each flat list on one line."""
    inner = indent + "  "
    if isinstance(value, dict):
        lines = [
            f"{inner}{json.dumps(key)}: {_readable(item, inner)}" for key, item in value.items()
        ]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, list) and value and isinstance(value[0], list | dict):
        return "[\n" + ",\n".join(inner + _readable(item, inner) for item in value) + f"\n{indent}]"
    return json.dumps(value, ensure_ascii=False, allow_nan=False)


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


def _for_each_feature(values: Any, count: int) -> np.ndarray:
    return (
        array_from_json(values, count)
        if isinstance(values, list)
        else np.full(count, float(values))
    )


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


def _from_format_1(body: dict[str, Any]) -> dict[str, Any]:
    """Add what format 1 did not record. Its columns take their defaults as they are read."""
    uncertainty, history = body["uncertainty"], body["history"]
    has_loss = "another loss" in (body["why_no_uncertainty"] or "")
    is_table = any(column["bounds"] or column["levels"] for column in body["columns"])
    is_unweighted = is_table and body["weights"] is None
    return body | {
        "loss": {"name": "not recorded"} if has_loss else None,
        "relations": None,
        "effects": None,
        "weight_sums": [body["rows"], 0] if is_unweighted else ["nan", "nan"],
        "uncertainty": uncertainty
        and uncertainty | {"exact": [s == 0 for s in uncertainty["scale"]]},
        "history": history and history | {"method": "not recorded"},
    }


def _design(body: dict[str, Any], slopes: int) -> Design:
    schema = schema_from_json(body)
    terms = terms_for(schema, body["basis"]["degree"])
    if terms.count != slopes:
        raise ValueError(f"it has {slopes:,} slopes for {terms.count:,} terms")
    centre, scale = (
        _for_each_feature(body["basis"][key], terms.features) for key in ("centre", "scale")
    )
    return Design(
        schema,
        Basis(centre, scale, terms),
        bool(body["one_target"]),
        _for_each_feature(body["input_eps"], terms.features),
    )


def _fields(body: dict[str, Any]) -> dict[str, Any]:
    theta = array_from_json(body["theta"], None, None).T.copy()
    design = _design(body, len(theta) - 1)
    size, k = design.basis.terms.count + 1, len(design.targets)
    uncertainty, history = _uncertainty_from_json(body["uncertainty"], size, k), body["history"]
    levels = sum(design.schema.by_name[name].width for name in design.schema.absorbed)
    if effects := body["effects"] if levels else None:
        values = array_from_json(effects["values"], k, levels).T.copy()
        effects = AbsorbedEffects(
            values, int(effects["rank"]), array_from_json(effects["within_r2"], k)
        )
    if relations := body["relations"]:
        matrix = array_from_json(relations[0], None, size + levels).T
        relations = Relations(matrix, array_from_json(relations[1], matrix.shape[1]))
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
        **dict(
            zip(
                ("_weight", "_log_weight"),
                array_from_json(body["weight_sums"], 2).tolist(),
                strict=True,
            )
        ),
        "has_intercept": bool(body["intercept"]),
        "loss": _loss_from_json(body["loss"], k),
        "_relations": relations,
        "_basis_theta": array_from_json(body["basis"]["theta"] or body["theta"], k, size).T.copy(),
        "_theta": array_from_json(body["theta"], k, size).T.copy(),
        "r2_by_target": array_from_json(body["r2"], k),
        "residual_sd_by_target": array_from_json(body["residual_sd"], k),
        "uncertainty": uncertainty,
        "why_no_uncertainty": body["why_no_uncertainty"] and str(body["why_no_uncertainty"]),
        "history": history,
        "notes": texts_from_json(body["notes"]),
    }
