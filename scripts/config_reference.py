"""Rewrite the table of keys in docs/config.md from the schema."""

import ast
import inspect
import json
from itertools import pairwise
from pathlib import Path

from pydantic import BaseModel

from t2t.config import SECTIONS, Config, role_of

PAGE = Path(__file__).parents[1] / "docs" / "config.md"
HEADING = "## Keys\n"
_WHEN = (
    "A key that may change on resume or freely may also change in a [fork](faults.md#forking). "
    "One that may change freely does not alter what a run learns.\n"
)


def meanings(section: type) -> dict[str, str]:
    """Each key's docstring. pydantic could collect them, but would do so whenever t2t starts."""
    (definition,) = ast.parse(inspect.getsource(section)).body
    assert isinstance(definition, ast.ClassDef)
    return {
        ast.unparse(key.target): ast.literal_eval(text.value)
        for key, text in pairwise(definition.body)
        if isinstance(key, ast.AnnAssign) and isinstance(text, ast.Expr)
    }


def reference() -> str:
    lines = [HEADING, _WHEN]
    sections: dict[str, type[BaseModel]] = {"": Config, **SECTIONS}
    for name, section in sections.items():
        lines += ["| key | default | may change | meaning |", "|---|---|---|---|"]
        for key, field in section.model_fields.items():
            if key not in SECTIONS:
                default = "required" if field.is_required() else f"`{json.dumps(field.default)}`"
                meaning = " ".join(meanings(section)[key].split())
                dotted = f"{name}.{key}".lstrip(".")
                cells = f"`{dotted}`", default.replace('"', ""), role_of(dotted).value, meaning
                lines.append(f"| {' | '.join(cells)} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text().partition(HEADING)[0] + reference())
