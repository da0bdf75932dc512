"""From a Python callable and example inputs to machine code. It knows array primitives, not ops.

tracer, trace, dense     call it on tracers, recording a few kinds of Value (values, winograd)
fusion, lower, rows      choose what is stored, and turn Values into Statements (statements)
emit, nests, products    write those as LLVM IR (code, scope, arithmetic, transcendental, memory)
entry, jit, pool         wrap that as a CPython function, compile it, and give it threads
"""
