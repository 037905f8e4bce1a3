"""Prints src/targets/onnx/kernels.inc, from the kernels that ONNX Runtime registers here."""

import itertools
from collections import defaultdict
from typing import Any

import onnx
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as registry

OLDEST_OPSET = 13
OPEN_END = 2**31 - 1
# ONNX's names of types, and ours.
TYPES = {
    "float16": "f16",
    "bfloat16": "bf16",
    "float": "f32",
    "double": "f64",
    **{f"{u}int{bits}": f"{u or 'i'}{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)},
    "bool": "bool",
    "string": "string",
}
FUNCTION_KINDS = ("has_function", "has_context_dependent_function")
NAMES = {f"tensor({theirs})": ours for theirs, ours in TYPES.items()}

Kernel = dict[str, frozenset[str]]  # The types that each of the schema's variables may have.


def serves(kernel: Any, since: int) -> bool:
    """A kernel without a last version serves only its first."""
    first, last = kernel.version_range
    return bool(first == since or first < since <= last < OPEN_END)


def restricted(constraints: dict[str, list[str]], schema: Any) -> Kernel:
    """Leaves out the variables that take no tensor, and those that take all that ONNX allows."""
    kernel = {}
    for variable in schema.type_constraints:
        allowed = NAMES.keys() & set(variable.allowed_type_strs)
        taken = allowed & set(constraints.get(variable.type_param_str, allowed))
        if taken != allowed:
            kernel[variable.type_param_str] = frozenset(taken)
    return kernel


def merged(kernels: list[Kernel]) -> list[Kernel]:
    """Joins kernels that differ in one variable."""
    for a, b in itertools.combinations(kernels, 2):
        if a.keys() == b.keys() and sum(a[name] != b[name] for name in a) <= 1:
            rest = [kernel for kernel in kernels if kernel is not a and kernel is not b]
            return merged([{name: a[name] | b[name] for name in a}, *rest])
    return kernels


def spelled(kernel: Kernel) -> str:
    return " ".join(
        f"{name}={','.join(ours for theirs, ours in NAMES.items() if theirs in types)}"
        for name, types in sorted(kernel.items())
    )


def kernels_of(op: str, opset: int, registered: list[Any]) -> list[str]:
    if not onnx.defs.has(op, opset) or (schema := onnx.defs.get_schema(op, opset)).deprecated:
        return []
    found = [k.type_constraints for k in registered if serves(k, schema.since_version)]
    if not found and any(getattr(schema, kind) for kind in FUNCTION_KINDS):
        # The runtime inlines the operator's definition, whose arithmetic lacks bfloat16.
        types = [name for name in NAMES if name != "tensor(bfloat16)"]
        found = [{variable.type_param_str: types for variable in schema.type_constraints}]
    found.sort(key=lambda constraints: spelled(restricted(constraints, schema)))
    return sorted(map(spelled, merged([restricted(constraints, schema) for constraints in found])))


def main() -> None:
    registered = defaultdict(list)
    for kernel in registry.get_all_opkernel_def():
        if kernel.provider == "CPUExecutionProvider" and not kernel.domain:
            registered[kernel.op_name].append(kernel)
    schemas = [schema for schema in registry.get_all_operator_schema() if not schema.domain]
    opsets = range(OLDEST_OPSET, max(schema.since_version for schema in schemas) + 1)

    print(f"// The CPU kernels of ONNX Runtime {onnxruntime.__version__}.", end=" ")
    print("scripts/list_kernels.py prints this file.")
    print("// clang-format off")
    for op in sorted({schema.name for schema in schemas} - {"Constant"}):
        by_opset = {opset: kernels_of(op, opset, registered[op]) for opset in opsets}
        for kernels, run in itertools.groupby(opsets, by_opset.get):
            alike = list(run)
            for kernel in kernels or ():
                print(f'{{Op::{op}, {alike[0]}, {alike[-1]}, "{kernel}"}},')
    print("// clang-format on")


if __name__ == "__main__":
    main()
