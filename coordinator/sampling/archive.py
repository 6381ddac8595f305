"""Arrays and plain data in a versioned ``.npz`` file, without pickle.

The entry ``contents`` is JSON. Whatever JSON lacks is an object with one tag in it, such as
``{"tuple": […]}``, and a large array is an entry of its own.
"""

from __future__ import annotations

import json
import os
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import GraphInstance

from ...common.atomic import replacing
from ...common.formats import Format, NewerFormatError

FORMAT = Format("driftsync-episodes", 1)
#: `zipfile` takes a damaged header for a password, an unknown method or a place before the start.
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError),
    *(KeyError, TypeError, ValueError),
)


def write(path: str | os.PathLike[str], fields: Mapping[str, Any]) -> None:
    if not (folder := Path(path).parent).is_dir():
        raise FileNotFoundError(f"can't save {os.fspath(path)}: there is no folder {folder}")
    arrays: dict[str, Any] = {}
    values = {name: _encode(value, name, arrays, True) for name, value in fields.items()}
    contents = json.dumps({**FORMAT.header, "fields": values})
    with replacing(Path(path)) as file:
        np.savez_compressed(file, contents=np.frombuffer(contents.encode(), np.uint8), **arrays)


def read(path: str | os.PathLike[str], names: Sequence[str]) -> dict[str, Any]:
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file) as arrays:
                contents = json.loads(arrays["contents"].tobytes())
                if not FORMAT.matches(contents, path):
                    raise ValueError(f"its format is {contents['format']!r}")
                return {name: _decode(contents["fields"][name], arrays) for name in names}
        except NewerFormatError:
            raise
        except _DAMAGE as error:
            raise ValueError(
                f"{os.fspath(path)} isn't a file of episodes, or is damaged ({error})"
            ) from error


def _encode(value: Any, name: str, arrays: dict[str, Any], apart: bool) -> Any:
    """``value`` as JSON. Large arrays go into ``arrays``, and with ``apart`` small ones too.

    ``apart`` holds for what is reached through dicts and tuples alone.
    """
    if isinstance(value, str):  # NumPy's too, whose empty one has no size to read back
        return value
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufcU":
        if isinstance(value, np.ndarray) and (apart or value.size > 256):
            key = name if name not in arrays else f"{name}.{len(arrays)}"
            arrays[key] = value
            return {"entry": key}
        kind = "array" if isinstance(value, np.ndarray) else "scalar"
        return {kind: [value.dtype.str, value.shape, value.tobytes().hex()]}
    if value is None or isinstance(value, bool | int | float):
        return value
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, np.ndarray) and value.dtype == object:
        return {"objects": [value.shape, _encode(value.ravel().tolist(), name, arrays, False)]}
    if isinstance(value, list):
        return [_encode(item, name, arrays, False) for item in value]
    if isinstance(value, tuple):
        items = [_encode(item, f"{name}.{i}", arrays, apart) for i, item in enumerate(value)]
        return {"graph" if isinstance(value, GraphInstance) else "tuple": items}
    if isinstance(value, Mapping):
        pairs = [
            [_encode(key, name, arrays, False), _encode(item, f"{name}.{key}", arrays, apart)]
            for key, item in value.items()
        ]
        return {"dict": pairs}
    advice = ": pass infos=False to leave the infos out" if name.startswith("infos") else ""
    raise TypeError(f"{name} holds a {type(value).__name__}, which isn't plain data{advice}")


def _decode(value: Any, arrays: Any) -> Any:
    if isinstance(value, list):
        return [_decode(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, body),) = value.items()
    match tag:
        case "entry":
            return arrays[body]
        case "array" | "scalar":
            dtype, shape, data = body
            array = np.frombuffer(bytearray.fromhex(data), dtype).reshape(shape)
            return array if tag == "array" else array[()]
        case "bytes":
            return bytes.fromhex(body)
        case "objects":
            return np.fromiter(_decode(body[1], arrays), object, len(body[1])).reshape(body[0])
        case "tuple":
            return tuple(_decode(body, arrays))
        case "graph":
            return GraphInstance(*_decode(body, arrays))
        case "dict":
            return dict(_decode(body, arrays))
    raise ValueError(f"it has an unknown tag, {tag!r}")
