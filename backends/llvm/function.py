"""Writes one LLVM function in SSA form, from code that assigns to named variables."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

# LLVM lays the likelier successor out next, so these say where a block lies, not how often it runs.
FIRST_IN_LINE, FIRST_OUT_OF_LINE = "!prof !0", "!prof !1"
WEIGHTS = '!0 = !{!"branch_weights", i32 3, i32 1}\n!1 = !{!"branch_weights", i32 1, i32 1000}'


class Value(NamedTuple):
    type: str
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def integer(number: int, kind: str = "i64") -> Value:
    return Value(kind, str(number))


class Function:
    """`variables` holds each variable's current value; where paths meet, those that differ get a phi."""

    def __init__(self, parameters: dict[str, str]) -> None:
        self.variables = {name: Value(kind, f"%{name}") for name, kind in parameters.items()}
        self._parameters = ", ".join(map(str, self.variables.values()))
        self._lines = ["entry:"]
        self._block = "entry"
        self._count = 0
        self._loop_phis: list[tuple[int, str]] = []  # each one's line, and its variable
        self._loop = ""

    def text(self, head: str, attributes: str) -> str:
        return "\n".join([f"define {head}({self._parameters}) {attributes} {{", *self._lines, "}\n"])

    def _name(self, stem: str) -> str:
        self._count += 1
        return f"{stem}.{self._count}"

    def do(self, instruction: str) -> None:
        self._lines.append(f"  {instruction}")

    def let(self, kind: str, expression: str, stem: str = "t") -> Value:
        value = Value(kind, f"%{self._name(stem)}")
        self.do(f"{value.name} = {expression}")
        return value

    def calculate(self, operator: str, left: Value, right: Value | int) -> Value:
        kind = "i1" if operator.startswith("icmp") else left.type
        return self.let(kind, f"{operator} {left}, {right if isinstance(right, int) else right.name}")

    def convert(self, operator: str, value: Value, kind: str) -> Value:
        return self.let(kind, f"{operator} {value} to {kind}")

    def select(self, condition: Value, then: Value, otherwise: Value) -> Value:
        return self.let(then.type, f"select {condition}, {then}, {otherwise}")

    def address(self, base: Value, offset: Value | int) -> Value:
        return self.let("ptr", f"getelementptr i8, {base}, {integer(offset) if isinstance(offset, int) else offset}")

    def load(self, kind: str, base: Value, offset: int) -> Value:
        return self.let(kind, f"load volatile {kind}, {self.address(base, offset)}")

    def store(self, value: Value, base: Value, offset: int) -> None:
        self.do(f"store volatile {value}, {self.address(base, offset)}")

    def fields(self, kinds: Sequence[str], call: str) -> list[Value]:
        """The results of a call, in which `{}` stands for their type."""
        if not kinds:
            self.do(call.replace("{}", "void", 1))
            return []
        whole = kinds[0] if len(kinds) == 1 else f"{{ {', '.join(kinds)} }}"
        result = self.let(whole, call.replace("{}", whole, 1), "v")
        if len(kinds) == 1:
            return [result]
        return [self.let(kind, f"extractvalue {result}, {index}", "v") for index, kind in enumerate(kinds)]

    def asm(
        self,
        text: str,
        outputs: Sequence[tuple[str, str]] = (),
        inputs: Sequence[tuple[str, Value]] = (),
        clobbers: Sequence[str] = (),
    ) -> list[Value]:
        """Instructions that LLVM must keep, in this order. Each operand comes with its constraint."""
        constraints = [*(f"={rule}" for rule, _ in outputs), *(rule for rule, _ in inputs)]
        constraints += [f"~{{{name}}}" for name in (*clobbers, "flags")]
        arguments = ", ".join(
            f"ptr elementtype(i64) {value.name}" if rule == "*m" else str(value) for rule, value in inputs
        )
        call = f'call {{}} asm sideeffect "{text}", "{",".join(constraints)}"({arguments})'
        return self.fields([kind for _, kind in outputs], call)

    def _start(self, block: str) -> None:
        self._lines.append(f"{block}:")
        self._block = block

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        """Code that a taken branch skips unless `condition` holds."""
        before, origin = dict(self.variables), self._block
        then, join = self._name("then"), self._name("join")
        self.do(f"br {condition}, label %{then}, label %{join}, {FIRST_IN_LINE}")
        self._start(then)
        yield
        self.do(f"br label %{join}")
        last = self._block
        self._start(join)
        for name, old in before.items():
            if (new := self.variables[name]) != old:
                phi = f"phi {old.type} [ {old.name}, %{origin} ], [ {new.name}, %{last} ]"
                self.variables[name] = self.let(old.type, phi, name)

    @contextmanager
    def leaving_when(self, condition: Value) -> Iterator[None]:
        """Code out of line, which must end the function."""
        leave, stay = self._name("leave"), self._name("stay")
        self.do(f"br {condition}, label %{leave}, label %{stay}, {FIRST_OUT_OF_LINE}")
        self._start(leave)
        yield
        self._start(stay)

    def open_loop(self) -> None:
        origin, self._loop = self._block, self._name("loop")
        self.do(f"br label %{self._loop}")
        self._start(self._loop)
        for name, value in self.variables.items():
            self._loop_phis.append((len(self._lines), name))
            self.variables[name] = self.let(value.type, f"phi {value.type} [ {value.name}, %{origin} ]", name)

    def close_loop(self, again: Value) -> None:
        for line, name in self._loop_phis:
            self._lines[line] += f", [ {self.variables[name].name}, %{self._block} ]"
        done = self._name("done")
        self.do(f"br {again}, label %{self._loop}, label %{done}, {FIRST_IN_LINE}")
        self._start(done)
