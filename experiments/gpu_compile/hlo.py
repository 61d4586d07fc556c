"""The kernels of a scheduled HLO module: what each reads, writes and multiplies, in their order."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

_ARRAY = re.compile(r"\b(pred|bf16|[fsu]\d+)\[([\d,]*)\]")
_INSTRUCTION = re.compile(r"\s+(ROOT )?%(\S+) = (.*?) ([a-z][\w-]*)\(([^)]*)\)(.*)")
_LAUNCH_NOTHING = {"parameter", "constant", "bitcast", "tuple", "get-tuple-element"}
_LAUNCH_NOTHING |= {"opt-barrier", "partition-id", "after-all", "add-dependency"}
_COLLECTIVE = re.compile("all-|reduce-scatter|async")


@dataclass(frozen=True)
class Kernel:
    name: str
    bytes: int
    """Read and written, or for a collective, sent."""
    bf16_flops: int = 0
    other_flops: int = 0
    is_collective: bool = False
    awaits: str | None = None
    """The collective that must have ended here. One that is not asynchronous awaits itself."""


@dataclass(frozen=True)
class _Instruction:
    name: str
    opcode: str
    arrays: list[tuple[str, list[int]]]
    """The element type and the shape of each result."""
    operands: list[str]
    attributes: str

    @property
    def bytes(self) -> int:
        return sum(_bits(kind) // 8 * math.prod(shape) for kind, shape in self.arrays)

    def attribute(self, pattern: str) -> str:
        found = re.search(pattern, self.attributes)
        return found[1] if found else ""


class _Computation(dict[str, _Instruction]):
    root: _Instruction


def kernels(text: str) -> list[Kernel]:
    """A loop's kernels come once for each trip, or just once if the trips are not known."""
    computations, entry = _parse(text)
    return list(_Module(computations).kernels(entry))


def _parse(text: str) -> tuple[dict[str, _Computation], str]:
    computations, current, entry = {}, _Computation(), ""
    for line in text.splitlines():
        if header := re.fullmatch(r"(ENTRY )?%(\S+) \(.*\{", line):
            current = computations[header[2]] = _Computation()
            entry = header[2] if header[1] else entry
        elif found := _INSTRUCTION.match(line):
            is_root, name, results, opcode, operands, attributes = found.groups()
            arrays = [(kind, _numbers(shape)) for kind, shape in _ARRAY.findall(results)]
            names = re.findall(r"%([\w.-]+)", operands)
            current[name] = _Instruction(name, opcode, arrays, names, attributes)
            if is_root:
                current.root = current[name]
    return computations, entry


@dataclass(frozen=True)
class _Module:
    computations: dict[str, _Computation]

    def kernels(self, name: str) -> Iterator[Kernel]:
        body = self.computations[name]
        for op in body.values():
            read = sum(body[operand].bytes for operand in op.operands)
            if op.opcode == "while":
                trips = int(op.attribute(r'known_trip_count":\{"n":"(\d+)') or 1)
                yield from trips * list(self.kernels(op.attribute(r"body=%([\w.-]+)")))
            elif op.opcode == "call":
                yield from self.kernels(op.attribute(r"to_apply=%([\w.-]+)"))
            elif _COLLECTIVE.match(op.opcode) and op.opcode.endswith("done"):
                yield Kernel(op.name, 0, is_collective=True, awaits=op.operands[0])
            elif _COLLECTIVE.match(op.opcode):
                awaits = None if op.opcode.endswith("start") else op.name
                yield Kernel(op.name, read, is_collective=True, awaits=awaits)
            elif op.opcode == "fusion":
                yield _kernel(op, self._fusion_bytes(op), list(self._products(op, body)))
            elif op.opcode not in _LAUNCH_NOTHING:
                is_library = re.search("cublas|cudnn", op.attribute(r'call_target="([^"]*)'))
                kind, shape = op.arrays[-1]
                workspace = math.prod(shape) if is_library and kind in ("s8", "u8") else 0
                yield _kernel(op, read + op.bytes - workspace, list(self._products(op, body)))

    def _fused(self, fusion: _Instruction) -> _Computation:
        return self.computations[fusion.attribute(r"calls=%([\w.-]+)")]

    def _products(self, op: _Instruction, body: _Computation) -> Iterator[tuple[bool, int]]:
        """For each matrix product in `op`: whether its factors are bf16, and its operations."""
        if op.opcode == "fusion":
            for inner in (fused := self._fused(op)).values():
                yield from self._products(inner, fused)
        elif op.opcode == "dot" or "cublas" in op.attribute(r'call_target="([^"]*)'):
            (left_kind, left), (right_kind, _) = (body[n].arrays[0] for n in op.operands[:2])
            axes = _numbers(op.attribute(r'lhs_contracting_dim\w+(?:=\{|":\[)([^}\]]*)'))
            flops = 2 * math.prod(left[axis] for axis in axes) * math.prod(op.arrays[0][1])
            yield left_kind == right_kind == "bf16", flops

    def _fusion_bytes(self, fusion: _Instruction) -> int:
        """Of an array that is only sliced, or updated in place, just the touched part counts."""
        body = self._fused(fusion)

        def read(op: _Instruction) -> int:
            users = [
                (u, n) for u in body.values() for n, x in enumerate(u.operands) if x == op.name
            ]
            return (
                min(op.bytes, sum(read_by(*user, op.bytes) for user in users))
                if users
                else op.bytes
            )

        def read_by(user: _Instruction, place: int, whole: int) -> int:
            if user.opcode == "bitcast":
                return read(user)
            if place == 0 and user.opcode in ("slice", "dynamic-slice", "gather"):
                return user.bytes
            return 0 if place == 0 and user.opcode in ("dynamic-update-slice", "scatter") else whole

        def written(op: _Instruction) -> int:
            if op.opcode in ("tuple", "bitcast"):
                return sum(written(body[name]) for name in op.operands)
            if op.opcode == "dynamic-update-slice":
                return body[op.operands[1]].bytes
            return 2 * body[op.operands[-1]].bytes if op.opcode == "scatter" else op.bytes

        parameters = (op for op in body.values() if op.opcode == "parameter")
        return sum(map(read, parameters)) + written(body.root)


def _kernel(op: _Instruction, size: int, products: list[tuple[bool, int]]) -> Kernel:
    in_bf16 = sum(flops for is_bf16, flops in products if is_bf16)
    return Kernel(op.name, size, in_bf16, sum(flops for _, flops in products) - in_bf16)


def _numbers(text: str) -> list[int]:
    return list(map(int, re.findall(r"\d+", text)))


def _bits(kind: str) -> int:
    return 8 if kind == "pred" else _numbers(kind)[0]
