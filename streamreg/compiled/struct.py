"""Objects that Python and kernels share: both read and assign the fields, and call the methods.

A kernel gets a struct as one pointer. A named tuple would be spread into seven arguments or more
for each of its arrays, which are slow to compile and to pass.
"""

import hashlib
import inspect
import sys
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self, TypeVar, get_args, get_origin

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import (
    NativeValue,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    unbox,
)
from numba.np.numpy_support import as_dtype, from_dtype

from streamreg.compiled.cache import digest
from streamreg.compiled.kernels import Call, Kernel

_Kind = TypeVar("_Kind")
Saved = Annotated[_Kind, "saved"]

_SCALARS = {float: types.float64, int: types.int64, bool: types.boolean}
_REFERENCE_WORDS = 5  # an address, and up to four lengths
_WORD = ir.IntType(64)


class Struct:
    """Its fields are those that are annotated in the class, and have the types of their values.

    A field is a float, an int, a bool, a contiguous array, a struct, or a tuple of structs. An
    array with no axes is one record. A method that is called on a tuple is called on each member
    that has it, in order, and says whether any answered true.

    Its state is the fields that are marked `Saved`.
    """

    if TYPE_CHECKING:
        words: np.ndarray  # what kernels see

    _places: ClassVar[dict[str, int]] = {}  # of the fields among the words
    _scalars: ClassVar[dict[str, type]] = {}
    _saved: ClassVar[tuple[str, ...]] = ()
    _blank: ClassVar[np.ndarray] = np.zeros(1, np.int64)

    def __init_subclass__(cls) -> None:
        cls._places, cls._scalars, blank = dict(cls._places), dict(cls._scalars), [*cls._blank]
        for name, kind in inspect.get_annotations(cls).items():
            if get_origin(kind) is ClassVar or name in cls._places:
                continue
            cls._places[name] = len(blank)
            if get_origin(kind) is Annotated:
                cls._saved, kind = (*cls._saved, name), get_args(kind)[0]
            if kind in _SCALARS:
                first = np.array(getattr(cls, name, 0), float if kind is float else np.int64)
                blank.append(first.view(np.int64))
                cls._scalars[name] = kind
                setattr(cls, name, _scalar(kind, cls._places[name]))
            else:
                blank += [0] * _REFERENCE_WORDS
        cls._blank = np.array(blank, np.int64)

    def __new__(cls, *_: Any, **__: Any) -> Self:
        self = super().__new__(cls)
        words = cls._blank.copy()
        views = {"_ints": words.data, "_floats": words.view(float).data}
        self.__dict__.update(views, words=words, _address=words.ctypes.data, _kinds={})
        return self

    def __init__(self, **fields: Any) -> None:
        for name, value in fields.items():
            setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._places and name not in self._scalars:
            self._refer(name, value)
        super().__setattr__(name, value)

    def __reduce__(self) -> Any:
        raise TypeError("a struct holds addresses: copy its state")

    def state(self) -> dict[str, np.ndarray]:
        """Arrays of plain numbers, which may share its memory. Inner fields are `outer.inner`."""
        arrays: dict[str, np.ndarray] = {}
        for name in self._saved:
            if isinstance(value := getattr(self, name), Struct):
                arrays |= {f"{name}.{inner}": array for inner, array in value.state().items()}
            else:
                arrays[name] = _plain(np.asarray(value, int if type(value) is bool else None))
        return arrays

    def load(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Take on a state. What that lacks stays as it is, as does the rest of a wider array."""
        for name in self._saved:
            if isinstance(value := getattr(self, name), Struct):
                value.load(within(arrays, name))
            elif name in arrays and name in self._scalars:
                setattr(self, name, arrays[name].item())
            elif name in arrays:
                shape = tuple(map(max, arrays[name].shape, _plain(value).shape))
                if shape != _plain(value).shape:
                    setattr(self, name, value := np.zeros(shape, value.dtype))
                _plain(value)[tuple(map(slice, arrays[name].shape))] = arrays[name]

    def _refer(self, name: str, value: Any) -> None:
        own, place = self.__dict__, self._places[name]
        kind: types.Type
        if isinstance(value, Struct):
            kind, words = value._numba_type_, [value.__dict__["_address"]]
        elif isinstance(value, tuple):
            kind = EachType(tuple(member._numba_type_ for member in value))
            addresses = own[f"{name} addresses"] = np.array([m._address for m in value], np.int64)
            words = [addresses.ctypes.data]
        elif value.flags.c_contiguous and value.ndim < _REFERENCE_WORDS:
            kind, words = _array_type(value.dtype, value.ndim), [value.ctypes.data, *value.shape]
        else:
            raise TypeError(f"{name} must be contiguous, with at most four axes")
        if "_numba_type_" in own and own["_kinds"].get(name) is not kind:
            raise TypeError(f"{name} cannot become {kind} once a kernel or a struct has seen it")
        own["_kinds"][name] = kind
        for offset, word in enumerate(words):
            own["_ints"][place + offset] = word

    @cached_property
    def _numba_type_(self) -> "StructType":
        kinds = self.__dict__["_kinds"]
        key = type(self), *kinds, *map(id, kinds.values())  # numba's types are slow to hash
        if key not in _struct_types:
            _struct_types[key] = StructType(type(self), tuple(sorted(kinds.items())))
        return _struct_types[key]


def within(arrays: Mapping[str, np.ndarray], outer: str) -> dict[str, np.ndarray]:
    """Those that are named `outer.inner`, by their inner names."""
    start = len(outer) + 1
    return {name[start:]: array for name, array in arrays.items() if name.startswith(f"{outer}.")}


def _plain(array: np.ndarray) -> np.ndarray:
    """Records get a last axis for their fields, which are all of one type."""
    return array[..., None].view(array.dtype[0]) if array.dtype.names else array


def _scalar(kind: type, place: int) -> property:
    view = "_floats" if kind is float else "_ints"

    def assign(self: Struct, value: Any) -> None:
        self.__dict__[view][place] = kind(value)

    return property(lambda self: kind(self.__dict__[view][place]), assign)


# The rest teaches numba about structs.


class StructType(types.Type):
    def __init__(self, struct: type[Struct], references: tuple[tuple[str, Any], ...]) -> None:
        self.struct = struct
        self.fields = {name: _SCALARS[kind] for name, kind in struct._scalars.items()}
        self.fields |= dict(references)
        # The name is its identity, in the cache too, and the methods' source is part of that.
        source = digest(getattr(sys.modules.get(struct.__module__), "__file__", ""))
        whole = f"{struct.__module__} {source} {references}".encode()
        super().__init__(f"{struct.__qualname__}_{hashlib.sha256(whole).hexdigest()[:12]}")


class EachType(types.Type):
    def __init__(self, members: tuple[StructType, ...]) -> None:
        self.members = members
        super().__init__(f"each of {members}")


class _Method(Call):
    def result(self, arguments: tuple[Any, ...]) -> Any:
        method, owner = self.callee
        return method.callee((owner, *arguments)).signature.return_type

    def emit(self, context: Any, builder: Any, this: Any, kinds: Any, values: Any) -> Any:
        method, owner = self.callee
        return method.call(context, builder, [owner, *kinds], [this, *values])


class _EachMethod(Call):
    def result(self, arguments: tuple[Any, ...]) -> Any:
        return types.boolean

    def emit(self, context: Any, builder: Any, this: Any, kinds: Any, values: Any) -> Any:
        (name, each), any_true = self.callee, cgutils.false_bit
        for place, member in enumerate(each.members):
            if isinstance(method := getattr(member.struct, name, None), Kernel):
                address = builder.load(_word(builder, this, place, cgutils.voidptr_t))
                answer = method.call(context, builder, [member, *kinds], [address, *values])
                if answer.type == any_true.type:
                    any_true = builder.or_(any_true, answer)
        return any_true


_struct_types: dict[tuple[Any, ...], StructType] = {}
for _pointer in StructType, EachType, _Method, _EachMethod:
    register_model(_pointer)(models.OpaqueModel)


@cache
def _array_type(dtype: np.dtype, axes: int) -> Any:
    return types.Array(from_dtype(dtype), axes, "C") if axes else from_dtype(dtype)


@infer_getattr
class _StructAttributes(AttributeTemplate):
    key = StructType

    def generic_resolve(self, owner: StructType, name: str) -> Any:
        if name in owner.fields:
            return owner.fields[name]
        member = getattr(owner.struct, name, None)
        return (
            _Method((member, owner)) if isinstance(member, Kernel) else _SCALARS.get(type(member))
        )


@infer_getattr
class _EachAttributes(AttributeTemplate):
    key = EachType

    def generic_resolve(self, each: EachType, name: str) -> Any:
        return _EachMethod((name, each))


@unbox(StructType)
def _unbox(kind: StructType, struct: Any, unboxer: Any) -> Any:
    address = unboxer.pyapi.object_getattr_string(struct, "_address")
    pointer = unboxer.pyapi.long_as_voidptr(address)
    unboxer.pyapi.decref(address)
    return NativeValue(pointer)


@lower_getattr_generic(EachType)
def _bind(context: Any, builder: Any, each: EachType, this: Any, name: str) -> Any:
    return this


@lower_getattr_generic(StructType)
def _read(context: Any, builder: Any, owner: StructType, this: Any, name: str) -> Any:
    if name not in owner.fields:  # a method, or a constant of the class
        member = getattr(owner.struct, name)
        is_method = isinstance(member, Kernel)
        return this if is_method else context.get_constant(_SCALARS[type(member)], member)
    kind, place = owner.fields[name], owner.struct._places[name]
    if isinstance(kind, types.Array):
        data, *shape = (
            builder.load(_word(builder, this, place + n, _WORD if n else cgutils.voidptr_t))
            for n in range(1 + kind.ndim)
        )
        return array_at(context, builder, kind, data, shape)
    if kind == types.boolean:
        return cgutils.is_true(builder, builder.load(_word(builder, this, place, _WORD)))
    return builder.load(_word(builder, this, place, context.get_value_type(kind)))


@lower_setattr_generic(StructType)
def _assign(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    (owner, given), (this, value) = signature.args, arguments
    kind, place = owner.fields[name], owner.struct._places[name]
    words = [value := context.cast(builder, value, given, kind)]
    if isinstance(kind, types.Array):
        array = context.data_model_manager[kind]
        shape = cgutils.unpack_tuple(builder, array.get(builder, value, "shape"))
        words = [array.get(builder, value, "data"), *shape]
    elif kind == types.boolean:
        words = [builder.zext(value, _WORD)]
    for offset, word in enumerate(words):
        builder.store(word, _word(builder, this, place + offset, word.type))


def _word(builder: Any, this: Any, place: int, kind: Any) -> Any:
    word = builder.gep(builder.bitcast(this, _WORD.as_pointer()), [_WORD(place)], inbounds=True)
    return builder.bitcast(word, kind.as_pointer())


def array_at(context: Any, builder: Any, kind: Any, data: Any, shape: Sequence[Any]) -> Any:
    """Emit a contiguous array over borrowed memory."""
    model, item = context.data_model_manager[kind], context.get_data_type(kind.dtype)
    strides, count = [_WORD(as_dtype(kind.dtype).itemsize)], shape[-1]
    for axis in range(len(shape) - 1, 0, -1):
        strides.insert(0, builder.mul(strides[0], shape[axis]))
        count = builder.mul(count, shape[axis - 1])
    array = model.get_value_type()(None)
    for name, value in {
        "nitems": count,
        "itemsize": strides[-1],
        "data": builder.bitcast(data, item.as_pointer()),
        "shape": cgutils.pack_array(builder, shape),
        "strides": cgutils.pack_array(builder, strides),
    }.items():
        array = model.set(builder, array, value, name)
    return array
