"""Numba's compiler, less the work that it would repeat.

Numba optimises each function and makes machine code of it, and then does both again inside every
caller. Here a callee is only translated, and the kernel that Python calls is optimised once, whole.
"""

from typing import Any, ClassVar

import llvmlite.binding as llvm
from numba.core import compiler, typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target

# For closures, parallel loops, array expressions and other things that no kernel has.
_NEEDLESS = (
    untyped_passes.WithLifting,
    untyped_passes.InlineClosureLikes,
    untyped_passes.MakeFunctionToJitFunction,
    untyped_passes.InlineInlinables,
    untyped_passes.FindLiterallyCalls,
    untyped_passes.LiteralUnroll,
    untyped_passes.LiteralPropagationSubPipelinePass,
    untyped_passes.RewriteDynamicRaises,
    typed_passes.NopythonRewrites,
    typed_passes.InlineOverloads,
    typed_passes.NoPythonSupportedFeatureValidation,
    typed_passes.AnnotateTypes,
)


class _Library(JITCodeLibrary):
    is_vectorised = False

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not function.is_declaration:
                function.add_function_attribute("noinline" if self.is_vectorised else "optsize")

    def add_linking_library(self, library: Any) -> None:
        super().add_linking_library(library)
        if isinstance(library, _CalleeLibrary):
            self._linking_libraries += library.callees


class _CalleeLibrary(_Library):
    def finalize(self) -> None:
        self.callees = list(dict.fromkeys(self._linking_libraries))
        self._finalized = True


class _EntryLibrary(_Library):
    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage == llvm.Linkage.linkonce_odr:
                function.linkage = llvm.Linkage.internal  # so unused arguments can go
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class _Typing:
    """A typing context that remembers its answers. Numba tries some sixty templates for each."""

    _answers: ClassVar[dict[tuple[Any, ...], Any]] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(cpu_target.typing_context, name)

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        resolve = cpu_target.typing_context.resolve_function_type
        if getattr(getattr(function, "typing_key", function), "__module__", "") != "_operator":
            return resolve(function, arguments, keywords)
        if (question := (function, *arguments)) not in self._answers:
            self._answers[question] = resolve(function, arguments, keywords)
        return self._answers[question]


class Compiler(compiler.CompilerBase):
    def define_pipelines(self) -> list[Any]:
        state = self.state
        state.typingctx, state.flags.no_cfunc_wrapper = _Typing(), True
        library = _CalleeLibrary if state.flags.no_compile else _EntryLibrary
        state.library = library(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        state.library.is_vectorised = getattr(state.func_id.func, "is_vectorised", False)
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(state)
        pipeline.passes = [each for each in pipeline.passes if each[0] not in _NEEDLESS]
        pipeline.finalize()
        return [pipeline]
