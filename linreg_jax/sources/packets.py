"""What hosts send each other: JSON, arrays and moments. Unlike a pickle it runs no code."""

import io
import json
from typing import Any

import numpy as np

from linreg_jax.core.moments import Moments
from linreg_jax.core.sparse import Split, from_arrays, is_sparse

# No column's name starts with a space, so no survey of a table has these keys.
_ARRAY, _MOMENTS, _SPARSE, _SPLIT = " array", " moments", " sparse", " split"


def pack(value: Any) -> bytes:
    """Write a line of JSON, and after it the arrays that it stands for. Tuples become lists."""
    arrays = io.BytesIO()

    def stand_in(item: Any) -> dict[str, Any]:
        if isinstance(item, Moments):
            fields = vars(item) | {"design": None}
            return {_MOMENTS: {k: np.asarray(v) for k, v in fields.items() if v is not None}}
        if isinstance(item, Split):
            return {_SPLIT: [item.parts, [np.arange(item.shape[1])[p] for p in item.places]]}
        if is_sparse(item):
            return {_SPARSE: [item.data, item.indices, item.indptr, item.shape[1]]}
        start = arrays.tell()
        np.save(arrays, item, allow_pickle=False)
        return {_ARRAY: start}

    return json.dumps(value, default=stand_in).encode() + b"\n" + arrays.getvalue()


def unpack(packet: bytes) -> Any:
    text, _, body = packet.partition(b"\n")
    arrays = io.BytesIO(body)

    def restored(item: dict[str, Any]) -> Any:
        if _ARRAY in item:
            arrays.seek(item[_ARRAY])
            return np.load(arrays, allow_pickle=False)[()]
        if _SPLIT in item:
            return Split(*map(tuple, item[_SPLIT]))
        if _SPARSE in item:
            return from_arrays(*item[_SPARSE])
        return Moments(**item[_MOMENTS]) if _MOMENTS in item else item

    return json.loads(text, object_hook=restored)
