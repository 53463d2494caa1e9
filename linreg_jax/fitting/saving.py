"""The model file: versioned JSON, as docs/model-format.md describes it."""

import hashlib
import json
import math
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from linreg_jax.core.features import Basis
from linreg_jax.core.status import Status
from linreg_jax.data.expressions import Expression
from linreg_jax.data.output import replacing
from linreg_jax.data.schema import Column, Schema, columns_of
from linreg_jax.fitting import cluster
from linreg_jax.fitting.design import Design, terms_for
from linreg_jax.fitting.inference import Uncertainty
from linreg_jax.fitting.solvers import History

if TYPE_CHECKING:
    from linreg_jax.fitting.model import Model

KIND = "linreg_jax model"
FORMAT = 1
MAX_BYTES = 1 << 30

_PLAIN = {"intercept": bool, "l1": float, "l2": float, "rows": int, "dof": int, "device": str}


def write(model: "Model", path: str | os.PathLike[str]) -> None:
    if cluster.is_distributed() and jax.process_index() > 0:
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
        if version != FORMAT or digest != _digest(body):
            raise ValueError("its checksum does not match its content")
        return _fields(body)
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


def _numbers(values: Any) -> Any:
    """Give nested lists, with what JSON has no number for as "nan", "inf" or "-inf"."""
    array = np.asarray(values, np.float64)
    return array.tolist() if np.isfinite(array).all() else _spelled(array.tolist())


def _spelled(value: Any) -> Any:
    if isinstance(value, list):
        return [_spelled(item) for item in value]
    return value if math.isfinite(value) else str(value)


def _body(model: "Model") -> dict[str, Any]:
    design, schema = model.design, model.design.schema
    uncertainty, history = model.uncertainty, model.history

    def expression(e: Expression) -> dict[str, str]:
        return {"name": e.name, "formula": e.formula}

    return {
        "names": model.names,
        "theta": _numbers(model.plain_coefficients.T),
        "r2": _numbers(model.r2_by_target),
        "residual_sd": _numbers(model.residual_sd_by_target),
        **{name: kind(getattr(model, name)) for name, kind in _PLAIN.items()},
        "notes": list(model.notes),
        "targets": list(map(expression, schema.targets)),
        "one_target": design.one_target,
        "features": list(map(expression, schema.features)),
        "weights": schema.weights and expression(schema.weights),
        "na": list(schema.na),
        "decimal_commas": schema.decimal_commas,
        "input_eps": _numbers(design.input_eps),
        "columns": [
            vars(column) | {"bounds": column.bounds and _numbers(column.bounds)}
            for column in schema.columns
        ],
        "basis": {
            "degree": int(design.basis.terms.degree),
            "centre": _numbers(design.basis.centre),
            "scale": _numbers(design.basis.scale),
            "theta": _numbers(model.coefficients.T),
        },
        "why_no_uncertainty": model.why_no_uncertainty,
        "uncertainty": uncertainty
        and {
            key: value if key == "kind" else _numbers(value)
            for key, value in vars(uncertainty).items()
        },
        "history": history
        and vars(history)
        | {
            "costs": _numbers(history.costs),
            "distance": _numbers(history.distance),
            "status": history.status.name,
        },
    }


def _array(values: Any, *shape: int | None) -> np.ndarray:
    array = np.array(values, np.float64)
    if array.ndim != len(shape) or any(
        w not in (None, h) for w, h in zip(shape, array.shape, strict=True)
    ):
        raise ValueError(f"an array has the shape {array.shape} in place of {shape}")
    return array


def _texts(values: Any) -> tuple[str, ...]:
    if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
        raise ValueError("a list of texts holds something else")
    return tuple(values)


def _column(fields: dict[str, Any]) -> Column:
    name, kind, order = _texts([fields["name"], fields["kind"], fields["date_order"] or ""])
    levels, labels, bounds = _texts(fields["levels"]), _texts(fields["labels"]), fields["bounds"]
    if not re.fullmatch("(number|date|category) (dmy|mdy|)", f"{kind} {order}") or len(
        levels
    ) != len(labels):
        raise ValueError(f"the column {name!r} is not as described")
    low_high = None if bounds is None else tuple(_array(bounds, 2).tolist())
    return Column(name, kind, levels, bool(fields["has_baseline"]), order or None, labels, low_high)  # type: ignore[arg-type]


def _design(body: dict[str, Any]) -> Design:
    def expression(fields: dict[str, str]) -> Expression:
        return Expression.restore(*_texts([fields["name"], fields["formula"]]))

    features, targets = (tuple(map(expression, body[key])) for key in ("features", "targets"))
    weights = None if body["weights"] is None else expression(body["weights"])
    schema = Schema(
        tuple(map(_column, body["columns"])),
        features,
        targets,
        weights,
        _texts(body["na"]),
        bool(body["decimal_commas"]),
    )
    if not features or not set(columns_of([*features, *targets, weights])) <= schema.by_name.keys():
        raise ValueError("a formula uses a column that is not listed")
    terms = terms_for(schema, body["basis"]["degree"])
    centre, scale = (_array(body["basis"][key], terms.features) for key in ("centre", "scale"))
    return Design(
        schema,
        Basis(centre, scale, terms),
        bool(body["one_target"]),
        _array(body["input_eps"], terms.features),
    )


def _fields(body: dict[str, Any]) -> dict[str, Any]:
    design = _design(body)
    size, k = design.basis.terms.count + 1, len(design.targets)
    uncertainty, history = body["uncertainty"], body["history"]
    if uncertainty is not None:
        kind, shared = str(uncertainty["kind"]), uncertainty["kind"] == "classical"
        roots = _array(uncertainty["roots"], 1 if shared else k, size, None)
        uncertainty = Uncertainty(
            kind, roots, _array(uncertainty["scale"], k), _array(uncertainty["f"], k)
        )
    if history is not None:
        history = History(
            costs=_array(history["costs"], None),
            alpha=float(history["alpha"]),
            status=Status[history["status"]],
            distance=float(history["distance"]),
            swept=tuple(_array(history["swept"], None).tolist()),
            whitened_at=None if history["whitened_at"] is None else int(history["whitened_at"]),
        )
    return {
        **{name: kind(body[name]) for name, kind in _PLAIN.items()},
        "design": design,
        "coefficients": _array(body["basis"]["theta"], k, size).T.copy(),
        "plain_coefficients": _array(body["theta"], k, size).T.copy(),
        "r2_by_target": _array(body["r2"], k),
        "residual_sd_by_target": _array(body["residual_sd"], k),
        "uncertainty": uncertainty,
        "why_no_uncertainty": body["why_no_uncertainty"] and str(body["why_no_uncertainty"]),
        "history": history,
        "notes": _texts(body["notes"]),
    }
