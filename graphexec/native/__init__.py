"""From a Python callable and example inputs to machine code. It knows array primitives, not ops.

tracer, functions, finding   NumPy's protocols on tracers, whose shapes may be symbolic (sizes)
forms, flow, dense           the array primitives on tracers (winograd)
trace                        records them as a few kinds of Value (values, evaluation)
fusion, lower, rows          choose what is stored, and turn Values into Statements (statements)
emit, nests, products        write those as LLVM IR (code, scope, arithmetic, transcendental, memory)
entry, jit, pool             wrap that as a CPython function, compile it, and give it threads
"""
