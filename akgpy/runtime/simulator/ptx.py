"""Replaces each ``asm`` statement by C++ that does what its opcode says, to the operands in their order."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from akgpy.errors import CompilerBugError

# A form lists the operands by their constraints. In the C++, $k is the k-th of them, counting through braces.
_MMA_FORM = "{f,f,f,f},{r,r,r,r},{r,r},{f,f,f,f}"
_MMA = (
    "unsigned a[] = {$4, $5, $6, $7}, b[] = {$8, $9}; float c[] = {$10, $11, $12, $13}, d[4];"
    " sim_mma(d, a, b, c, BFLOAT); $0 = d[0], $1 = d[1], $2 = d[2], $3 = d[3]"
)


def _ldmatrix(count: int, transposed: bool) -> tuple[str, str, str]:
    results = ", ".join(f"${k} = d[{k}]" for k in range(count))
    return (
        f"ldmatrix.sync.aligned.m8n8.x{count}{'.trans' * transposed}.shared.b16",
        f"{{{','.join('r' * count)}}},[r]",
        f"unsigned d[{count}]; sim_ldmatrix(d, ${count}, {count}, {transposed:d}); {results}",
    )


_INSTRUCTIONS = (
    ("cvt.f32.f16", "f,h", "$0 = sim_from_f16($1)"),
    ("cvt.rn.f16.f32", "h,f", "$0 = sim_to_f16($1)"),
    ("cvt.rn.bf16.f32", "h,f", "$0 = sim_to_bf16($1)"),
    ("cvt.rn.f16x2.f32", "r,f,f", "$0 = sim_to_f16($1) << 16 | sim_to_f16($2)"),
    ("cvt.rn.bf16x2.f32", "r,f,f", "$0 = sim_to_bf16($1) << 16 | sim_to_bf16($2)"),
    ("ex2.approx.ftz.f32", "f,f", "$0 = sim_flushed(exp2f(sim_flushed($1)))"),
    ("max.NaN.f32", "f,f,f", "$0 = isnan($1) || isnan($2) ? sim_nan() : fmaxf($1, $2)"),
    ("min.NaN.f32", "f,f,f", "$0 = isnan($1) || isnan($2) ? sim_nan() : fminf($1, $2)"),
    ("cp.async.ca.shared.global", "[r],[l],n", "sim_copy($0, $1, $2, $2)"),
    ("cp.async.ca.shared.global", "[r],[l],n,r", "sim_copy($0, $1, $2, $3)"),
    ("cp.async.cg.shared.global", "[r],[l],n", "static_assert($2 == 16); sim_copy($0, $1, $2, $2)"),
    ("cp.async.cg.shared.global", "[r],[l],n,r", "static_assert($2 == 16); sim_copy($0, $1, $2, $3)"),
    ("cp.async.commit_group", "", "sim_commit()"),
    ("cp.async.wait_group", "n", "sim_wait($0)"),
    ("cp.async.wait_all", "", "sim_commit(); sim_wait(0)"),
    *(_ldmatrix(count, transposed) for count in (1, 2, 4) for transposed in (False, True)),
    ("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", _MMA_FORM, _MMA.replace("BFLOAT", "false")),
    ("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32", _MMA_FORM, _MMA.replace("BFLOAT", "true")),
)
_REGISTERS = {"h": "unsigned short", "r": "unsigned", "l": "unsigned long long", "f": "float", "d": "double"}

_STRING = r'"(?:[^"\\\n]|\\.)*"'
_COMMENT = r"//[^\n]*|/\*.*?\*/"
_START = re.compile(rf"{_COMMENT}|{_STRING}|(\b(?:asm|__asm__)\s*(?:volatile|__volatile__)?\s*\()", re.DOTALL)
_TOKEN = re.compile(rf"{_COMMENT}|{_STRING}|.", re.DOTALL)
_BINDING = re.compile(r'\s*"([=+]?)([hrlfdn])"\s*(\(.*\))\s*', re.DOTALL)
_OPERAND = re.compile(r"%(\d+)|0x[0-9a-fA-F]+|\d+")


@dataclass(frozen=True, slots=True)
class _Binding:
    """A C++ expression that is tied to a register, such as ``"=f"(y)``."""

    name: str
    direction: str  # "=", "+", or nothing for an input
    constraint: str
    expression: str

    def before(self) -> str:
        if self.constraint == "n":
            return f"constexpr auto {self.name} = {self.expression};"
        register = _REGISTERS[self.constraint]
        if self.direction == "=":  # reading it must not give the value that the variable had
            return f"{register} {self.name} = {'sim_nan()' if self.constraint in 'fd' else '-1'};"
        qualifier = "" if self.direction else "const "
        return f"{qualifier}{register} {self.name} = sim_bits<{register}>{self.expression};"

    def after(self) -> str:
        stored = f"{self.expression} = sim_bits<__typeof__{self.expression}>({self.name});"
        return stored if self.direction else ""


def without_asm(text: str) -> str:
    """Every line keeps its number."""
    pieces, done = [], 0
    while start := _START.search(text, done):
        if not start[1]:
            pieces.append(text[done : start.end()])
            done = start.end()
            continue
        sections, end = _sections(text, start.end())
        statement = _statement(sections).replace("\n", " ")
        pieces += [text[done : start.start()], statement, "\n" * text.count("\n", start.start(), end)]
        done = end
    return "".join([*pieces, text[done:]])


def _sections(text: str, start: int) -> tuple[list[list[str]], int]:
    """Cut what stands before the closing parenthesis at colons, and each section at commas."""
    sections, depth = [[""]], 0
    for match in _TOKEN.finditer(text, start):
        token = match[0]
        depth += (token == "(") - (token == ")")
        if depth < 0:
            return sections, match.end()
        if depth == 0 and token == ":":
            sections.append([""])
        elif depth == 0 and token == ",":
            sections[-1].append("")
        elif not token.startswith(("//", "/*")):
            sections[-1][-1] += token
    raise CompilerBugError(f"an asm statement does not end: {text[start : start + 80]}")


def _statement(sections: list[list[str]]) -> str:
    template = "".join(string[1:-1] for string in re.findall(_STRING, sections[0][0]))
    bindings = list(_bindings([item for section in sections[1:3] for item in section if item.strip()]))
    instructions = [line for line in re.sub(r"\\[nt]", " ", template).split(";") if line.strip()]
    body = [
        *(binding.before() for binding in bindings),
        *(f"{{ {_instruction(line.strip(), bindings)}; }}" for line in instructions),
        *(binding.after() for binding in bindings),
    ]
    return f"({{ {' '.join(body)} (void)0; }})"


def _bindings(items: list[str]) -> Iterator[_Binding]:
    for k, item in enumerate(items):
        if not (match := _BINDING.fullmatch(item)):
            raise CompilerBugError(f"the simulator does not know the asm operand {item.strip()}")
        yield _Binding(f"sim_{k}", match[1], match[2], match[3])


def _instruction(line: str, bindings: list[_Binding]) -> str:
    opcode, *words = line.split()
    forms = {form: code for known, form, code in _INSTRUCTIONS if known == opcode}
    if not forms:
        raise CompilerBugError(f"the simulator does not know the PTX opcode {opcode}")
    values = []

    def constraint(operand: re.Match[str]) -> str:
        if operand[1] is None:
            values.append(operand[0])
            return "n"
        if int(operand[1]) >= len(bindings):
            raise CompilerBugError(f"{line}: nothing is bound to {operand[0]}")
        values.append(bindings[int(operand[1])].name)
        return bindings[int(operand[1])].constraint

    given = _OPERAND.sub(constraint, "".join(words))
    for form, code in forms.items():
        if re.fullmatch(re.escape(form).replace("r", "[rn]"), given):  # a constant may stand for a register
            return re.sub(r"\$(\d+)", lambda k: values[int(k[1])], code)
    raise CompilerBugError(f"{line}: the operands are {given}, but must be {' or '.join(forms) or 'none'}")
