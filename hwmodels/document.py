"""A YAML file as plain data that remembers its lines.

PyYAML only parses. Scalars stay text until the model reads them, so ``no``, ``010`` and ``2.5e9`` are
never taken for what YAML 1.1 would make of them, and no tag constructs an object.
"""

import itertools
import re
from dataclasses import dataclass, field

import yaml

from akgpy.errors import AkgError
from akgpy.hwmodels.structure import Fault, Location

MAX_DEPTH = 64
MAX_VALUES = 20_000  # counted with aliases expanded

# These may stand with nothing below them. Any other field without a value is a mistake.
_HEADINGS = ("children", "units", "links", "threads", "target", "changes", "remove")


def _invisible_cause(content: bytes) -> str:
    """What an editor does not show, and YAML does not take for a space."""
    for number, line in enumerate(content.splitlines(), 1):
        if re.match(rb" *\t", line):
            return f"; line {number} is indented with a tab, so use spaces"
        if re.match(rb"[^:#]*:?\xc2\xa0", line):
            return f"; line {number} has a no-break space, so type a plain one"
    return ""


class _Loader(yaml.SafeLoader):
    """Stops at deep nesting, which the parser would follow by recursion."""

    depth = 0

    def scan_to_next_token(self) -> None:
        """YAML allows a tab wherever it indents nothing, but PyYAML allows none."""
        super().scan_to_next_token()
        while self.peek() == "\t":
            end = next(k for k in itertools.count() if self.peek(k) not in " \t")
            if self.allow_simple_key and not self.flow_level and self.peek(end) not in "#\r\n\0":
                break
            self.forward(end)
            super().scan_to_next_token()

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        if self.depth > MAX_DEPTH:
            mark = parent.start_mark if parent else None
            raise yaml.MarkedYAMLError(problem=f"nested more than {MAX_DEPTH} deep", problem_mark=mark)
        self.depth += 1
        node = super().compose_node(parent, index)
        self.depth -= 1
        if isinstance(node, yaml.ScalarNode) and re.search(r"[\ud800-\udfff]", node.value):
            try:  # JSON spells a character beyond 16 bits as two escapes
                node.value = node.value.encode("utf-16", "surrogatepass").decode("utf-16")
            except UnicodeDecodeError:
                problem = "an escape stands for half a character"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from None
        return node


@dataclass
class Document:
    path: str
    lines: dict[Location, int] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)
    values: int = 0

    def parse(self, content: bytes) -> object:
        """The file as dictionaries, lists and text."""
        try:
            root = yaml.compose(content, _Loader)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            problem = ", ".join(filter(None, (error.context, error.problem)))
            raise AkgError(
                f"{self.path}:{line}: not valid YAML: {problem}{_invisible_cause(content)}"
            ) from None
        except (yaml.YAMLError, ValueError, OverflowError) as error:
            cause = str(error).partition("\n")[0]
            raise AkgError(f"{self.path}: not YAML text ({cause}); save it as UTF-8") from None
        return root and self._plain(root, (), 0)

    def _plain(self, node: yaml.Node, at: Location, depth: int) -> object:
        self.values += 1
        line = self.lines.setdefault(at, node.start_mark.line + 1)
        if self.values > MAX_VALUES or depth > MAX_DEPTH:
            raise AkgError(
                f"{self.path}:{line}: with its aliases expanded, the file has more than {MAX_VALUES} values "
                f"or is nested more than {MAX_DEPTH} deep; use count to repeat a part"
            )
        if isinstance(node, yaml.SequenceNode):
            return [self._plain(item, (*at, k), depth + 1) for k, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._fields(node, at, depth + 1)
        return None if node.tag.endswith(":null") else node.value

    def _fields(self, node: yaml.MappingNode, at: Location, depth: int) -> dict[str, object]:
        merged: dict[str, object] = {}
        own: dict[str, object] = {}
        for key, value in node.value:
            name = key.value if isinstance(key, yaml.ScalarNode) else "?"
            bases = value.value if isinstance(value, yaml.SequenceNode) else [value]
            if name == "<<" and all(isinstance(base, yaml.MappingNode) for base in bases):
                for base in bases:
                    fields = self._plain(base, at, depth)
                    assert isinstance(fields, dict)
                    merged = fields | merged
                continue
            if name in own:
                self.faults.append(((*at, name), f"given twice; the other is on line {self.lines[*at, name]}"))
            self.lines[*at, name] = key.start_mark.line + 1
            own[name] = self._plain(value, (*at, name), depth)
        return {
            name: value for name, value in (merged | own).items() if value is not None or name not in _HEADINGS
        }

    def line(self, at: Location) -> int:
        """The line of a field, or for a missing one that of the part that lacks it."""
        while at not in self.lines:
            at = at[:-1]
        return self.lines[at]
