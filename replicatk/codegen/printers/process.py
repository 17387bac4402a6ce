"""The program of a process as whole-array code, for NumPy or CuPy."""

from replicatk.codegen.lowering.program import SITE, Call, Function, Statement
from replicatk.codegen.printers import tables
from replicatk.codegen.printers.array_source import ArrayPrinter
from replicatk.codegen.printers.source import indented, joined
from replicatk.language.precise import PRECISELY


class ProcessPrinter(ArrayPrinter):
    """Its module has one function, `bind`, which runs the set-up and returns the functions of the program."""

    def _statement(self, statement: Statement, is_new: bool) -> list[str]:
        if not isinstance(statement, Call):
            return super()._statement(statement, is_new)
        self.axes = (SITE,)
        operands = ", ".join(map(self.load, statement.values))
        return [f"{statement.target.array.name} = products[{statement.number}]({operands})"]

    def _nested(self, function: Function) -> list[str]:
        variables = [] if function.name == "start" else [array.name for array in function.views["y"]]
        returned = f"return [{', '.join(array.name for array in function.views['out'])}]"
        body = [f'"""{function.purpose}"""', *self.body(function.body), returned]
        return ["", f"def {function.name}({', '.join(['t', *variables])}):", *indented(body)]

    def source(self) -> str:
        program = self.program
        inputs = [array.name for arrays in program.inputs.values() for array in arrays]
        arguments = [*self.context, "products", *program.parameters.values(), *program.extents.values(), *inputs]
        body = [
            *(f"{name} = real({name})" for name in program.parameters.values()),
            *self.body(program.setup),
            *(line for function in program.functions.values() for line in self._nested(function)),
            "",
            f"return {', '.join(program.functions)}",
        ]
        helpers = {"place(": tables.ARRAY_PLACE, "precisely(": PRECISELY}
        used = [[source] for call, source in helpers.items() if any(call in line for line in body)]
        bind = [f"def bind({', '.join(arguments)}):", *indented(body)]
        return joined([["import numpy as np", "", "real = np.float64"], *used, bind])
