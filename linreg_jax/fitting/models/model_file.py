"""The model file: versioned JSON, as docs/model-format.md describes it. It loads no JAX."""

import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from linreg_jax.core.features import Basis
from linreg_jax.data.output import replacing
from linreg_jax.data.stored import (
    array_from_json,
    schema_from_json,
)
from linreg_jax.fitting.design import Design, terms_for
from linreg_jax.solvers.relations import Relations

KIND = "linreg_jax model"
FORMAT = 2
MAX_BYTES = 1 << 30


class Formula(NamedTuple):
    """All of a model that a prediction needs."""

    design: Design
    theta: np.ndarray
    """In the design's basis, with any absorbed effects after it."""
    relations: Relations | None


def write(body: dict[str, Any], path: str | os.PathLike[str]) -> None:
    text = _readable({"kind": KIND, "format": FORMAT, **body, "sha256": _digest(body)})
    content = (text + "\n").encode(errors="backslashreplace")
    if len(content) > MAX_BYTES:
        raise ValueError(f"The model takes {len(content):,} bytes, and the limit is {MAX_BYTES:,}.")
    with replacing(path) as file:
        file.write(content)


def formula(body: dict[str, Any]) -> Formula:
    theta = array_from_json(body["basis"]["theta"] or body["theta"], len(body["targets"]), None).T
    design = _design(body, len(theta) - 1)
    if levels := sum(design.schema.by_name[name].width for name in design.schema.absorbed):
        effects = array_from_json(body["effects"]["values"], theta.shape[1], levels)
        theta = np.vstack([theta, effects.T])
    if relations := body["relations"]:
        matrix = array_from_json(relations[0], None, len(theta)).T
        relations = Relations(matrix, array_from_json(relations[1], matrix.shape[1]))
    return Formula(design, np.ascontiguousarray(theta), relations)


def read[Result](path: str | os.PathLike[str], parse: Callable[[dict[str, Any]], Result]) -> Result:
    """Check a file, and parse its content as the present format has it."""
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
        return parse(_from_format_1(body) if version == 1 else body)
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


def _for_each_feature(values: Any, count: int) -> np.ndarray:
    return (
        array_from_json(values, count)
        if isinstance(values, list)
        else np.full(count, float(values))
    )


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
