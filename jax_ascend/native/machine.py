"""Compiles a loop nest for a processor, loads it into this process, and registers it with XLA."""

import ctypes
import functools
import hashlib
import os
import threading

import jax
import llvmlite.binding as llvm

from jax_ascend.native import kept_code
from jax_ascend.native.builder import Target
from jax_ascend.native.handler import HAS_FORKED, Nest, module_of

# What other x86-64 processors would get. Tests hold their bytes to the host's.
_OLDER_PROCESSORS = {"x86-64": "", "x86-64-v3": "+avx2,+f16c,+fma"}

_registered: set[str] = set()
_lock = threading.Lock()
_has_forked = ctypes.c_uint8(0)


def _after_fork() -> None:
    _has_forked.value = 1
    _lock.release()


os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_after_fork)
llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()
llvm.add_symbol(HAS_FORKED, ctypes.addressof(_has_forked))


@functools.cache
def target_named(processor: str) -> Target:
    """This machine, with all its features if `processor` is "native"."""
    triple = llvm.get_process_triple()
    if processor != "native":
        return Target(triple, processor, _OLDER_PROCESSORS[processor])
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # Some systems do not tell, and then the processor's name implies them.
        features = ""
    return Target(triple, llvm.get_host_cpu_name(), features)


@functools.lru_cache(maxsize=1024)
def register(nest: Nest, target: Target) -> str:
    """The name under which XLA can call `nest`.

    It is a hash of the code, so a program from the persistent cache finds the same handler again.
    """
    text = str(module_of(nest, target))
    source = f"{llvm.llvm_version_info}{target}{text}"
    name = "jax_ascend_" + hashlib.sha256(source.encode()).hexdigest()[:32]
    with _lock:
        if name not in _registered:
            engine = _engine()
            code = kept_code.recalled(name, lambda: object_code(text, name, target))
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            engine.finalize_object()
            handler = jax.ffi.pycapsule(engine.get_function_address(name))
            jax.ffi.register_ffi_target(name, handler, platform="cpu")
            _registered.add(name)
    return name


def object_code(text: str, name: str, target: Target) -> bytes:
    """An object file that holds the module `text`, with its handler called `name`."""
    machine = _machine(target)
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.data_layout = str(machine.target_data)
        module.get_function("handler").name = name
        module.verify()
        _optimise(module, machine)
        return machine.emit_object(module)


def _optimise(module: llvm.ModuleRef, machine: llvm.TargetMachine) -> None:
    """The loops are vectors already, so they need only tidying."""
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    passes.add_instruction_combine_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(2)))


def _new_machine(target: Target) -> llvm.TargetMachine:
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, reloc="pic", codemodel="small"
    )


_machine = functools.cache(_new_machine)


@functools.cache
def _engine() -> llvm.ExecutionEngine:
    """It owns all the machine code, a few pages for each nest, for the life of the process."""
    machine = _new_machine(target_named("native"))
    # That memory manager keeps an object's code near its constants, as the small model needs.
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine, use_lmm=True)
