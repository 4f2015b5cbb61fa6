"""How kernels are compiled and called: cached on disk, free of the GIL, with IEEE division.

Operations are rounded as they are written. A kernel may be a function, or a method of a `Struct`.
"""

import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from functools import cached_property, partial, update_wrapper
from types import MethodType
from typing import Any, TypeVar, cast

import numba
from numba.core import compiler, event, types
from numba.core.registry import cpu_target
from numba.core.types.misc import VarArg, unliteral
from numba.extending import lower_builtin, models, register_model

from streamreg.compiled.cache import Cache
from streamreg.compiled.passes import Compiler

log = logging.getLogger("streamreg.compiled")

Function = TypeVar("Function", bound=Callable[..., Any])

# Each is spelt out, or a callee would inherit its first caller's.
_OPTIONS: dict[str, Any] = {"_nrt": False, "forceinline": False, "fastmath": False}
_OPTIONS |= {"error_model": "numpy"}


def kernel(function: Function) -> Function:
    """Without numba's runtime: nothing can be allocated, and views cost no reference count."""
    return cast(Function, Kernel(function))


def inlined(function: Function) -> Function:
    """A kernel too small to be worth a call."""
    return cast(Function, Kernel(function, forceinline=True))


def vectorised(function: Function) -> Function:
    """A kernel of long loops. In others, vector instructions cost more to set up than they save."""
    function.is_vectorised = True  # type: ignore[attr-defined]
    return kernel(function)


def summing(function: Function) -> Function:
    """A vectorised kernel whose sums may be taken in any order, though always in the same one."""
    function.is_vectorised = True  # type: ignore[attr-defined]
    return cast(Function, Kernel(function, fastmath={"reassoc"}))


def allocating_kernel(function: Function) -> Function:
    return cast(Function, Kernel(function, _nrt=True))


def direct(call: partial[Any]) -> Callable[[], Any]:
    """The same call, without the microseconds that numba takes to pick a kernel by its types."""
    if not isinstance(call.func, Kernel):
        return call
    return partial(call.func.dispatcher.compile(tuple(map(numba.typeof, call.args))), *call.args)


class Kernel:
    def __init__(self, function: Any, **options: Any) -> None:
        update_wrapper(self, function)
        self._function, self._callees = function, dict[tuple[Any, ...], Any]()
        self._options = _OPTIONS | options

    def __call__(self, *arguments: Any) -> Any:
        return self.dispatcher(*arguments)

    def __get__(self, struct: object, owner: type) -> Any:
        return self if struct is None else MethodType(self, struct)

    @cached_property
    def dispatcher(self) -> Any:
        """For calls from Python."""
        compiled = numba.njit(self._function, nogil=True, pipeline_class=Compiler, **self._options)
        # Source that is in no file has no cache.
        with suppress(RuntimeError):
            compiled._cache = Cache(self._function, allocates=self._options["_nrt"])
        return compiled

    def callee(self, arguments: tuple[Any, ...]) -> Any:
        """Translated, for calls from kernels with arguments of these types."""
        if arguments not in self._callees:
            flags = cpu_target.options.parse_as_flags(compiler.Flags(), self._options)
            flags.no_compile = flags.no_cpython_wrapper = True
            contexts = cpu_target.typing_context, cpu_target.target_context
            self._callees[arguments] = compiler.compile_extra(
                *contexts, self._function, arguments, None, flags, {}, pipeline_class=Compiler
            )
        return self._callees[arguments]

    def call(self, context: Any, builder: Any, kinds: Sequence[Any], values: Sequence[Any]) -> Any:
        """Emit a call."""
        callee = self.callee(tuple(kinds))
        context.add_linking_libs([callee.library])
        return context.call_internal(builder, callee.fndesc, callee.signature, values)

    @cached_property
    def _numba_type_(self) -> "Call":
        return Call(self)


class Call(types.Callable, types.Opaque):
    """To numba, the type of a kernel. Subclasses bind it to what its first argument is."""

    def __init__(self, callee: Any) -> None:
        self.callee = callee
        super().__init__(f"kernel {callee}")

    @property
    def key(self) -> Any:
        return self.callee

    def result(self, arguments: tuple[Any, ...]) -> Any:
        return self.callee.callee(arguments).signature.return_type

    def emit(self, context: Any, builder: Any, this: Any, kinds: Any, values: Any) -> Any:
        return self.callee.call(context, builder, kinds, values)

    def get_call_type(self, context: Any, arguments: Any, keywords: Any) -> Any:
        arguments = tuple(map(unliteral, arguments))  # or each constant would compile anew
        signature = numba.core.typing.signature(self.result(arguments), *arguments, recvr=self)
        return None if keywords else signature

    def get_call_signatures(self) -> tuple[list[Any], bool]:
        return [], True

    def get_impl_key(self, signature: Any) -> type:
        return Call


register_model(Call)(models.OpaqueModel)


@lower_builtin(Call, Call, VarArg(types.Any))
def _emit_call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    call, *kinds = signature.args
    return call.emit(context, builder, values[0], kinds, values[1:])


class _Announcer(event.Listener):
    said = False

    def on_start(self, _: event.Event) -> None:
        if not self.said:
            self.said = True
            log.info("compiling for this processor: up to half a minute, on first use only")

    def on_end(self, _: event.Event) -> None:
        pass


def announcing_compilation() -> AbstractContextManager[object]:
    """Explains the pause, if any kernel is missing from the cache."""
    return event.install_listener("numba:compile", _Announcer())
