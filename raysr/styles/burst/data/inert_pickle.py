"""Reading a pickle as plain data. Nothing that the file names is imported or called."""

import io
import pickle
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch

from raysr.errors import InputError

_STORAGE_TYPES = {"FloatStorage": "<f4", "DoubleStorage": "<f8", "IntStorage": "<i4", "LongStorage": "<i8"}


class Call(dict[Any, Any]):
    """Stands in for an object that the file would have built, and records how.

    It is a dict so that the file can fill it as it would an `OrderedDict`, and takes items as a list does.
    """

    name: ClassVar[str] = ""
    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __new__(cls, *arguments: Any, **keywords: Any) -> "Call":
        call = super().__new__(cls)
        call.arguments = arguments
        return call

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__()

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)

    def extend(self, items: Any) -> None:
        self.arguments += tuple(items)


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[Call]:
        return type("Call", (Call,), {"name": name})

    def persistent_load(self, reference: Any) -> Any:
        return reference


def read_pickle(path: Path) -> dict[Any, Any]:
    """The mapping in a file, with a `Call` in place of every object that is not a built-in value."""
    try:
        content = _Unpickler(io.BytesIO(path.read_bytes()), encoding="latin1").load()
    except OSError as error:
        raise InputError(f"{path} cannot be opened ({error.strerror})") from error
    except Exception as error:  # a damaged pickle raises many types
        raise InputError(f"{path} is not a readable pickle ({type(error).__name__}: {error})") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} holds a {type(content).__name__}, not a mapping")
    return content


def as_numbers(value: Any) -> np.ndarray:
    """The numbers in a value of `read_pickle`: a number, list, array, tensor, fraction or EXIF tag.

    Raises ValueError for anything else.
    """
    try:
        return np.asarray(_numbers(value), dtype=np.float64)
    except ValueError:
        raise
    except Exception as error:  # a file can put anything in any place
        raise ValueError(f"it is malformed ({type(error).__name__})") from error


def _numbers(value: Any) -> Any:
    if isinstance(value, int | float):
        return value
    if isinstance(value, list | tuple):
        return [_numbers(item) for item in value]
    if not isinstance(value, Call):
        raise ValueError(f"it is a {type(value).__name__}, not numbers")
    match value.name, value.arguments, value.state:
        case "_reconstruct", _, (_, shape, dtype, fortran, content):
            return _array(content, dtype).reshape(shape, order="F" if fortran else "C")
        case "_frombuffer", (content, dtype, shape, order, *_), _:
            return _array(content, dtype).reshape(shape, order=order)
        case "scalar", (dtype, content), _:
            return _array(content, dtype)[0]
        case "_rebuild_tensor_v2", (storage, offset, shape, stride, *_), _:
            return _storage(storage).as_strided(shape, stride, offset).numpy()
        case _, _, {"values": values}:  # ExifRead's tag
            return _numbers(values)
        case (_, _, {"num": above, "den": below}) | ("Ratio" | "Fraction", (above, below), _):
            return _numbers(above) / _numbers(below)
        case "Ratio" | "Fraction", (str(text),), _:
            above, _, below = text.partition("/")
            return int(above) / int(below or 1)
    raise ValueError(f"it is a {value.name}, not numbers")


def _array(content: Any, dtype: Call) -> np.ndarray:
    code, byte_order = dtype.arguments[0], dtype.state[1]
    if code[0] not in "biuf":
        raise ValueError(f"it is an array of type {code}, not of numbers")
    return np.frombuffer(_bytes(content), byte_order + code)


def _storage(storage: Call) -> torch.Tensor:
    """torch's old format: five pickles, the fourth with the type and length, and then the numbers."""
    content = _bytes(storage.arguments[0])
    stream = io.BytesIO(content)
    _, kind, _, _, length, *_ = [_Unpickler(stream).load() for _ in range(4)][-1]
    dtype = np.dtype(_STORAGE_TYPES[kind.name])
    return torch.from_numpy(np.frombuffer(content[-length * dtype.itemsize :], dtype).astype(np.float64))


def _bytes(content: Any) -> bytes:
    """Old protocols store bytes as text, or as a call that encodes text."""
    content = content.arguments[0] if isinstance(content, Call) else content
    return content.encode("latin1") if isinstance(content, str) else bytes(memoryview(content))
