"""The instruction table: clusters of x86-64 forms with like cost, for the profiler and the back ends.

A cluster's `mnemonics` tell the profiler what belongs to it, and its `forms` are what the compiler
emits for it. Clusters without forms are control flow or sequences, which the compiler builds itself.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Bank = Literal["integer", "vector", "float"]
Flags = Literal["kept", "changed", "logic"]  # after a logic operation, the overflow flag is known clear

ISA_LEVELS = ("x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4")
AVX_LEVEL = ISA_LEVELS.index("x86-64-v3")


@dataclass(frozen=True)
class Form:
    """One instruction in AT&T syntax.

    `{d}` is a register that it writes, `{u}` one that it reads and writes, `{s}` and `{t}` ones that
    it reads, and `{m}` its memory operand; `{d:y}` names all 256 bits of a vector register.
    `size` is its length without a displacement, whatever the registers.
    """

    text: str
    size: int
    bank: Bank = "integer"
    flags: Flags = "kept"


@dataclass(frozen=True)
class Cluster:
    name: str
    doc: str
    forms: tuple[Form, ...] = ()
    mnemonics: str = ""  # a regular expression over lower-case Intel mnemonics
    default: float = 0.0  # its share when a spec gives only the coarse class
    level: int = 0  # index into ISA_LEVELS
    fallback: str = ""  # what stands in for it below that level

    @property
    def family(self) -> str:
        return self.name.partition(".")[0]


def _alu(text: str, size: int = 3) -> Form:
    return Form(text, size, flags="changed")


def _logic(text: str, size: int = 3) -> Form:
    return Form(text, size, flags="logic")


def _vector(text: str, size: int = 4) -> Form:
    return Form(text, size, "vector")


def _float(text: str, size: int = 4) -> Form:
    return Form(text, size, "float")


# Floating-point registers hold 1.0 and their forms keep them there, since denormals would stall the CPU.
_TABLE = (
    Cluster("load.plain", "Loads into an integer register, and pops.", (Form("mov {m}, {d}", 3),), default=0.8),
    Cluster("load.alu", "Arithmetic and comparisons that read memory.",
            (_logic("xor {m}, {u}"), _logic("test {s}, {m}"), _alu("add {m}, {u}")), default=0.2),
    Cluster("load.simd", "Vector and floating-point loads of up to 16 bytes.", (_vector("movups {m}, {d}", 3),)),
    Cluster("load.wide", "Vector loads of 32 bytes or more.", (_vector("vmovups {m}, {d:y}"),),
            level=2, fallback="load.simd"),
    Cluster("store.plain", "Stores from an integer register, and pushes.", (Form("mov {s}, {m}", 3),), default=1),
    Cluster("store.update", "Arithmetic that reads and writes memory.", (_alu("add {s}, {m}"),)),
    Cluster("store.simd", "Vector and floating-point stores of up to 16 bytes.", (_vector("movups {s}, {m}", 3),)),
    Cluster("store.wide", "Vector stores of 32 bytes or more.", (_vector("vmovups {s:y}, {m}"),),
            level=2, fallback="store.simd"),
    Cluster("branch", "Conditional branches.", default=1),
    Cluster("jump.direct", "Jumps to a fixed address.", default=1),
    Cluster("jump.indirect", "Jumps through a register or memory."),
    Cluster("call.direct", "Calls of a fixed address.", default=0.5),
    Cluster("call.indirect", "Calls through a register or memory."),
    Cluster("call.return", "Returns. A clone pairs each with a call.", default=0.5),
    Cluster("alu.add", "Addition and subtraction.",
            (_alu("add {s}, {u}"), _alu("sub {s}, {u}"), _alu("add $7, {u}", 4)),
            "add|sub|inc|dec|neg|adc|sbb|adcx|adox|xadd", 0.4),
    Cluster("alu.logic", "Bitwise operations.", (_logic("xor {s}, {u}"), _logic("or {s}, {u}"), _logic("and {s}, {u}")),
            "and|andn|or|xor|not|bt[crs]?|bls(i|r|msk)|bzhi", 0.15),
    Cluster("alu.compare", "Comparisons.", (_logic("test {s}, {t}"),), "cmp|test", 0.3),
    Cluster("alu.shift", "Shifts and rotations.",
            (_alu("shr $3, {u}", 4), _alu("shl $2, {u}", 4), _alu("rol $13, {u}", 4)),
            "s[ah][lr][xd]?|r[oc][lr]x?|bswap|bextr", 0.05),
    Cluster("alu.address", "Address arithmetic.", (Form("lea 8({s},{t}), {d}", 5),), "lea", 0.1),
    Cluster("alu.select", "Conditional moves and sets.", (Form("cmovne {s}, {u}", 4),), "cmov.*|set.*"),
    Cluster("alu.count", "Bit counts and scans.", (_alu("popcnt {s}, {d}", 5),), "popcnt|[lt]zcnt|bs[fr]|pdep|pext",
            level=1, fallback="mul"),
    Cluster("alu.crc", "Checksums.", (Form("crc32q {s}, {u}", 6),), "crc32", level=1, fallback="mul"),
    Cluster("move.register", "Copies and extensions between registers.", (Form("mov {s}, {d}", 3),),
            "mov|movs?[xz]x?d?|xchg|c(bw|wde?|dqe?|qo)", 0.7),
    Cluster("move.constant", "Constants into a register.", (Form("mov $93, {d}", 7),), default=0.3),
    Cluster("move.nop", "Padding, hints and system-call instructions.", (Form("nopl (%rax)", 3),),
            "nop|reservednop|endbr64|prefetch.*|syscall|vzeroupper"),
    Cluster("mul", "Integer multiplication.", (_alu("imul {s}, {u}", 4),), "i?mul|mulx", 1),
    Cluster("div", "Integer division.", mnemonics="i?div", default=1),
    Cluster("float.add", "Floating-point addition, comparison and conversion.",
            (_float("maxsd {s}, {u}"), _float("minsd {s}, {u}")),
            "v?(h?add|h?sub|addsub|min|max|u?comi|cmp|round)[sp][sd]|v?cvt.*|f(?!n?m(add|sub)|i?mul|i?div|sqrt).*",
            0.55),
    Cluster("float.mul", "Floating-point multiplication, fused or not.", (_float("mulsd {s}, {u}"),),
            "v?mul[sp][sd]|vfn?m(add|sub).*|fi?mulp?", 0.45),
    Cluster("float.div", "Floating-point division and roots.", (_float("divsd {s}, {u}"),),
            "v?(div|r?sqrt|rcp)[sp][sd]|fi?div.*|fsqrt"),
    Cluster("simd.crypto", "AES, SHA and carry-less multiplication.", (_vector("pmuludq {s}, {u}"),),
            "v?aes.*|sha.*|v?pclmul.*"),
    Cluster("simd.mul", "Vector multiplication.", (_vector("pmullw {s}, {u}"),), "v?p(mul|madd|sad).*"),
    Cluster("simd.shuffle", "Vector shuffles, packs and broadcasts.",
            (_vector("punpcklbw {s}, {u}"), _vector("pshufd $27, {s}, {d}", 5)),
            "v?(p?shuf|p?unpck|pack|palign|perm|p?broadcast|p?insr|p?extr|insert|extract|pmov).*", 0.3),
    Cluster("simd.alu", "Other vector operations of up to 16 bytes.",
            (_vector("paddd {s}, {u}"), _vector("pxor {s}, {u}")), default=0.7),
    Cluster("simd.wide", "Other vector operations of 32 bytes or more.", (_vector("vpaddd {s:y}, {t:y}, {d:y}"),),
            level=2, fallback="simd.alu"),
    Cluster("lock", "Atomic updates and fences.", (_alu("lock add {s}, {m}", 4),), "[ms]fence", 1),
    Cluster("rep.move", "String copies by bytes.", default=1),
    Cluster("rep.move_words", "String copies by 8-byte words."),
    Cluster("rep.fill", "String fills and scans by bytes."),
    Cluster("rep.fill_words", "String fills by 8-byte words."),
)  # fmt: skip

CLUSTERS = {cluster.name: cluster for cluster in _TABLE}
FAMILIES = tuple(dict.fromkeys(cluster.family for cluster in _TABLE))
MIX_NAMES = tuple(dict.fromkeys(name for cluster in _TABLE for name in (cluster.family, cluster.name)))


def refine(mix: dict[str, float]) -> dict[str, float]:
    """The mix by cluster, with each coarse class spread over its clusters by their defaults."""
    shares = {
        name: mix.get(cluster.family, 0) * cluster.default + (mix.get(name, 0) if "." in name else 0)
        for name, cluster in CLUSTERS.items()
    }
    return {name: share for name, share in shares.items() if share > 0}


def coarsen(mix: dict[str, float]) -> dict[str, float]:
    """The mix by coarse class."""
    shares = dict.fromkeys(FAMILIES, 0.0)
    for name, share in mix.items():
        shares[name.partition(".")[0]] += share
    return {name: share for name, share in shares.items() if share > 0}
