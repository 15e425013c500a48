"""The LLVM operations for each op that does not pass control.

Memory is volatile and every result is pinned, so each op stays the one instruction that it is meant to be.
"""

from __future__ import annotations

from dslc.backends.llvm import aarch64
from dslc.backends.llvm.function import Value
from dslc.backends.llvm.machines import AARCH64
from dslc.backends.llvm.piece import TYPES, Code
from dslc.ir.bodies import program as ir
from dslc.ir.bodies.operations import OPERATIONS, STRINGS, VALUES
from dslc.ir.bodies.program import BodyProgram, Op
from dslc.model.body import PAGE

# Where there are several, they take turns.
_OPERATORS = {
    "load.alu": ("add", "xor"),
    "alu.add": ("add", "sub"),
    "alu.logic": ("xor", "or", "and"),
    "mul": ("mul",),
    "float.mul": ("fmul",),
    "float.div": ("fdiv",),
    "simd.alu": ("add", "xor"),
    "simd.wide": ("add",),
}
_SHIFTS = (("lshr", 3), ("shl", 2), ("ashr", 13))
_INTERLEAVED = f"<16 x i32> <{', '.join(f'i32 {lane}, i32 {lane + 16}' for lane in range(8))}>"
_DIVISOR, _STIR = 97, 0x2C9277B5
_UNROLLED = 8  # repeats in a trip of a string's loop
_LONGEST_FILL = 128  # bytes; LLVM makes a longer one of single stores

DECLARATIONS = """\
declare i64 @llvm.ctpop.i64(i64)
declare i64 @llvm.ctlz.i64(i64, i1)
declare i64 @llvm.fshl.i64(i64, i64, i64)
declare double @llvm.maxnum.f64(double, double)
declare double @llvm.minnum.f64(double, double)
declare i64 @llvm.read_register.i64(metadata)
declare void @llvm.write_register.i64(metadata, i64)
declare void @llvm.debugtrap()
declare void @llvm.memcpy.inline.p0.p0.i64(ptr, ptr, i64, i1)
declare void @llvm.memset.inline.p0.i64(ptr, i8, i64, i1)"""


def write_op(code: Code, op: Op, program: BodyProgram) -> None:
    if op.chained:
        code.set("chain", code.load("i64", address_of(code, op)))
    elif OPERATIONS[op.kind].memory:
        _access(code, op)
    elif OPERATIONS[op.kind].operands:
        _calculate(code, op)
    elif op.kind in STRINGS:
        (_string_loop if code.machine is AARCH64 else _string)(code, op, program.memory)
    else:
        _change_state(code, op, program)


def address_of(code: Code, op: Op) -> Value:
    base = code.state["own" if op.base == "own" else "pointer"]
    return _offset(code, code.address(base, code.state["chain"]) if op.chained else base, op.offset)


def _offset(code: Code, base: Value, offset: int) -> Value:
    if code.machine is AARCH64 and aarch64.is_far(offset):  # one addition, where LLVM would build a constant
        base, offset = code.hide(code.address(base, offset // PAGE * PAGE)), offset % PAGE
    return code.address(base, offset)


def next_object(code: Code, queue: ir.Queue) -> Value:
    own = code.state["own"]
    code.free_registers()
    cursor = code.address(own, queue.cursor)
    taken = code.calculate("and", code.calculate("add", code.load("i32", cursor), 8), (queue.capacity - 1) * 8)
    code.store(taken, cursor)
    item = code.address(code.address(own, code.convert("zext", taken, "i64")), queue.items)
    return code.set("pointer", code.load("ptr", item))


def stack_slot(code: Code, depth: int) -> Value:
    return code.address(code.convert("inttoptr", code.read_register(code.machine.stack), "ptr"), -depth)


def use_stack(code: Code, op: Op, depth: int) -> None:
    """A frame would end with its piece, so a saved value lies `depth` bytes below the stack pointer."""
    slot = stack_slot(code, depth)
    if op.kind == "save":
        code.store(code.read("integer", op.values[0]), slot)
    else:
        code.write("integer", op.values[0], code.load("i64", slot))


def filler(code: Code) -> None:
    """LLVM has no operation that does nothing. This is a move that nothing waits for."""
    code.set("pointer", code.state["own"])


def _type(code: Code, op: Op) -> str:
    return code.machine.wide if op.kind.endswith(".wide") else TYPES[OPERATIONS[op.kind].bank]


def _operator(op: Op) -> str:
    return _OPERATORS[op.kind][op.index % len(_OPERATORS[op.kind])]


def _access(code: Code, op: Op) -> None:
    operation, kind, [number] = OPERATIONS[op.kind], _type(code, op), op.values
    if operation.operands == "d":
        code.write(operation.bank, number, code.load(kind, address_of(code, op)))
        return
    value, address = code.read(operation.bank, number, kind), address_of(code, op)
    match op.kind:
        case "load.alu":
            code.write("integer", number, code.calculate(_operator(op), value, code.load(kind, address)))
        case "store.update":
            code.store(code.calculate("add", code.load(kind, address), value), address)
        case "lock":
            code.let(kind, f"atomicrmw volatile add {address}, {value} seq_cst")
        case _:
            code.store(value, address)


def _calculate(code: Code, op: Op) -> None:
    operation, numbers = OPERATIONS[op.kind], list(op.values)
    if len(numbers) > 1 and numbers[-1] == numbers[-2]:  # LLVM would fold an op on one value twice
        numbers[-1] = (numbers[-1] + 1) % VALUES[operation.bank]
    roles = zip(operation.operands, numbers, strict=True)
    sources = [code.read(operation.bank, number, _type(code, op)) for role, number in roles if role != "d"]
    result = _result(code, op, *sources)
    if operation.operands[0] in "du":
        code.write(operation.bank, numbers[0], result)
    else:
        code.set("pointer", result)


def _result(code: Code, op: Op, *sources: Value) -> Value:
    match op.kind:
        case "move.constant":
            return Value("i64", str(1 + op.index))
        case "move.register":
            return sources[0]
        case "alu.shift":
            operator, bits = _SHIFTS[op.index % len(_SHIFTS)]
            return code.calculate(operator, sources[0], bits)
        case "alu.address" | "alu.compare":  # a comparison that nothing uses cannot be kept
            return code.calculate("add", sources[0], code.calculate("shl", sources[1], 1))
        case "alu.select":
            return code.select(code.calculate("icmp ult", sources[0], 93), *reversed(sources))
        case "alu.count":
            return code.let("i64", f"call i64 {code.machine.count.format(*sources)}")
        case "alu.crc":
            halves = [code.convert("trunc", source, "i32") for source in sources]
            return code.convert("zext", code.call("i32", code.machine.crc, *halves), "i64")
        case "div":
            code.free_registers()
            dividend = code.set("pointer", sources[0])
            return code.calculate("udiv", dividend, code.write("integer", 0, Value("i64", str(_DIVISOR))))
        case "float.add":
            name = ("maxnum", "minnum")[op.index % 2]
            return code.let("double", f"call nnan double @llvm.{name}.f64({sources[0]}, {sources[1]})")
        case "simd.mul" | "simd.crypto":
            left, right = (code.convert("bitcast", source, "<8 x i16>") for source in sources)
            return code.convert("bitcast", code.calculate("mul", left, right), "<4 x i32>")
        case "simd.shuffle":
            left, right = (code.convert("bitcast", source, "<16 x i8>") for source in sources)
            mixed = code.let("<16 x i8>", f"shufflevector {left}, {right}, {_INTERLEAVED}")
            return code.convert("bitcast", mixed, "<4 x i32>")
    return code.calculate(_operator(op), *sources)


def _change_state(code: Code, op: Op, program: BodyProgram) -> None:
    state = code.state
    match op.kind:
        case "object":
            next_object(code, program.queues[op.number])
        case "connection":
            code.set("pointer", code.load("ptr", code.address(state["own"], ir.CONNECTION)))
        case "object.wait":
            code.set("pointer", code.address(state["pointer"], state["chain"]))
        case "chain.step" | "chain.mul":
            operation = "add" if op.kind == "chain.step" else "mul"
            code.set("chain", code.calculate(operation, state["chain"], state["chain"]))
        case "chain.restart":
            code.set("chain", Value("i64", "0"))
        case "coins.wait":
            code.set("coin", code.calculate("xor", state["coin"], state["chain"]))
        case "coins.stir":
            code.set("coin", code.calculate("mul", state["coin"], _STIR))
        case "pattern.set":
            code.set("pattern", Value("i64", str(op.number)))
        case "move.nop":
            filler(code)
        case kind:
            raise NotImplementedError(f"the LLVM back end has no op `{kind}`")


def _string(code: Code, op: Op, memory: ir.Memory) -> None:
    own, unit = code.state["own"], STRINGS[op.kind]
    size = op.number * unit
    code.attributes += " noimplicitfloat"  # a vector to fill with would be a constant in another section
    if "move" in op.kind:
        target, source = (code.address(own, memory.strings + at) for at in (0, memory.string_bytes // 2))
        operands = f"ptr align {unit} {target.name}, ptr align {unit} {source.name}, i64 {size}"
        code.do(f"call void @llvm.memcpy.inline.p0.p0.i64({operands}, i1 true)")
        return
    # LLVM fills byte by byte only with a value that it does not know, and far only in code that is to be small.
    value = code.convert("trunc", code.state["trips"], "i8") if unit == 1 else Value("i8", "1")
    part = _LONGEST_FILL
    if unit == 1 and size > part:
        code.attributes += " minsize"
        part = size
    for start in range(0, size, part):
        operands = (
            f"ptr align 8 {code.address(own, memory.strings + start).name}, {value}, i64 {min(part, size - start)}"
        )
        code.do(f"call void @llvm.memset.inline.p0.i64({operands}, i1 true)")


def _string_loop(code: Code, op: Op, memory: ir.Memory) -> None:
    """Without string instructions, each repeat is still one store, after one load if it copies."""
    unit, (trips, rest) = STRINGS[op.kind], divmod(op.number, _UNROLLED)
    kind = f"i{8 * unit}"

    def repeat(target: Value, times: int) -> None:
        source = code.hide(code.address(target, memory.string_bytes // 2)) if "move" in op.kind and times else None
        for at in range(0, times * unit, unit):
            code.store(
                code.load(kind, code.address(source, at)) if source else Value(kind, "0"), code.address(target, at)
            )

    code.free_registers()
    target = code.hide(code.address(code.state["own"], memory.strings))
    if trips:
        before, loop, after = (code.name(block) for block in ("before", "loop", "after"))
        end, onward = code.hide(code.address(target, trips * _UNROLLED * unit)), f"%{code.name('onward')}"
        code.do(f"br label %{before}")
        code.start(before)
        code.do(f"br label %{loop}")
        code.start(loop)
        target = code.let("ptr", f"phi ptr [{target.name}, %{before}], [{onward}, %{loop}]")
        repeat(target, _UNROLLED)
        code.do(f'{onward} = call ptr asm "", "=r,0"({code.address(target, _UNROLLED * unit)})')
        target = Value("ptr", onward)
        code.branch(code.calculate("icmp ne", target, end), loop, after)
        code.start(after)
    repeat(target, rest)
