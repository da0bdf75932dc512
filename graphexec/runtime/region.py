from graphexec.compiler.python_source import generate
from graphexec.runtime.lanes import Pacer


class Region:
    brief = None

    def __init__(self, program, host):
        self.python = generate(program)
        self.run = self.python.function
        self._pacer = Pacer(program.operations)

    async def run_async(self, inputs):
        return await self._pacer.run(lambda: self.run(*inputs), inputs)

    def explain(self):
        return self.python.source
