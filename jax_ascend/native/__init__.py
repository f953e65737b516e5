"""Runs a JAX function of one row over many rows: as machine code on a CPU, and as XLA elsewhere.

It knows JAX's primitives and the steps of `numerics`, and nothing of Ascend. In order:

- `graph` traces a kernel into nodes, and `plain` evaluates those with XLA.
- `schedule` sorts the nodes into passes over a row. `loops` and `instructions` write them in LLVM.
- `handler` wraps a loop nest in XLA's calling convention, with its threads.
- `machine` compiles that, and `calls` launches it. `primitive` chooses between the two paths.
- `products` multiplies by a stored matrix, which `matrices` describes and `matrix_reader` reads.
- `attention` reads keys and values in their pages.
- `overwriting` is a primitive that updates an array in place, and `copying` its machine code.

The modules that write LLVM are imported at the first CPU compilation.
"""
