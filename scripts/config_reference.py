"""Rewrite the table of keys in docs/config.md from the schema."""

import json
from pathlib import Path

from t2t.config import SECTIONS, Config, role_of

PAGE = Path(__file__).parents[1] / "docs" / "config.md"
HEADING = "## Keys\n"
_WHEN = (
    "A key that may change on resume or freely may also change in a [fork](faults.md#forking). "
    "One that may change freely does not alter what a run learns.\n"
)


def reference() -> str:
    lines = [HEADING, _WHEN]
    for name, section in {"": Config, **SECTIONS}.items():
        lines += ["| key | default | may change | meaning |", "|---|---|---|---|"]
        for key, field in section.model_fields.items():
            if key not in SECTIONS:
                default = "required" if field.is_required() else f"`{json.dumps(field.default)}`"
                meaning = " ".join(str(field.description).split())
                dotted = f"{name}.{key}".lstrip(".")
                cells = f"`{dotted}`", default.replace('"', ""), role_of(dotted).value, meaning
                lines.append(f"| {' | '.join(cells)} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text().partition(HEADING)[0] + reference())
