"""A quicker way from Python into a kernel that takes named tuples.

Numba picks the compiled version for each call by a fingerprint of the arguments, for which it encodes the name of every
field of every named tuple. That costs more than most kernels do. This fingerprint tells the same types apart more
cheaply: it hashes each object's class, and each array's dtype, dimensions and flags.
"""

import ctypes
from collections.abc import Callable
from functools import wraps
from typing import Any

import numba
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic

# Offsets in the C structs, which are part of the binary interfaces of CPython and NumPy.
_WORD = ctypes.sizeof(ctypes.c_void_p)
_CLASS = object.__basicsize__ - _WORD
_DIMENSIONS, _DTYPE, _FLAGS = (object.__basicsize__ + place * _WORD for place in (1, 5, 6))
_LAYOUT_FLAGS = 0x1 | 0x2 | 0x100 | 0x400  # C order, Fortran order, aligned, writeable
_IS_TUPLE = 1 << 26  # Py_TPFLAGS_TUPLE_SUBCLASS

_address = numba.intp
_class_flags = numba.types.ExternalFunction("PyType_GetFlags", numba.uint32(_address))
_hash = numba.types.ExternalFunction("PyObject_Hash", numba.intp(_address))
_tuple_size = numba.types.ExternalFunction("PyTuple_Size", numba.intp(_address))
_tuple_item: Any = numba.types.ExternalFunction("PyTuple_GetItem", _address(_address, numba.intp))
_MOST_FIELDS = 1024  # of all of a kernel's arguments together


def _read(_: Any, address: Any, kind: Any) -> Any:
    """The number of this kind at an address."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(builder.inttoptr(arguments[0], context.get_value_type(signature.return_type).as_pointer()))

    return kind.instance_type(address, kind), generate


def _local_addresses(_: Any) -> Any:
    """Room for addresses on the caller's own stack."""

    def generate(context: Any, builder: Any, *_: Any) -> Any:
        return cgutils.alloca_once(builder, context.get_value_type(_address), _MOST_FIELDS)

    return numba.types.CPointer(_address)(), generate


read: Any = intrinsic(_read)
local_addresses: Any = intrinsic(_local_addresses)


def fingerprint(address: int, array_class: int) -> np.uint64:
    """Of the object at this address, and of all that is in it if it is a tuple. It must be compiled to be called."""
    waiting, count, found = local_addresses(), 1, np.uint64(0)
    waiting[0] = address
    while count:
        count -= 1
        each, dtype, shape = waiting[count], 0, 0
        own_class = read(each + _CLASS, np.intp)
        if own_class == array_class:
            dtype = _hash(read(each + _DTYPE, np.intp))
            shape = read(each + _DIMENSIONS, np.intc) << 16 | read(each + _FLAGS, np.intc) & _LAYOUT_FLAGS
        elif _class_flags(own_class) & _IS_TUPLE:
            shape = _tuple_size(each)
            for place in range(shape):
                waiting[count + place] = _tuple_item(each, place)
            count += shape
        for part in (own_class, dtype, shape):
            found = (found ^ found >> np.uint64(29) ^ np.uint64(part)) * np.uint64(0xBF58476D1CE4E5B9)
    return found


def with_quick_dispatch(dispatcher: Any, fingerprint_of: Callable[..., Any]) -> Callable[..., Any]:
    """As Numba's own dispatcher does, it compiles another version for arguments of other types."""
    versions: dict[int, Callable[..., Any]] = {}
    array_class = id(np.ndarray)

    @wraps(dispatcher.py_func)
    def call(*arguments: Any) -> Any:
        key = fingerprint_of(id(arguments), array_class)
        if key not in versions:
            versions[key] = dispatcher.compile(tuple(map(numba.typeof, arguments)))
        return versions[key](*arguments)

    vars(call)["_numba_type_"] = numba.typeof(dispatcher)  # so that other kernels can call it
    return call
