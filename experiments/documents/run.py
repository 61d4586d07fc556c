"""Whether real documents keep their structure in translation, and how much of them is translated.

python -m experiments.documents.run SOURCES OUTPUTS [--judge-only] [--verbose]

Each file in SOURCES is translated into German with t5-small, and written to OUTPUTS. The judging
uses nothing of t2t. It needs gettext's `msgfmt`, and these packages beside the project's own:

pip install mdit-py-plugins pyicu-wheels srt webvtt-py

A unit of prose counts as translated if its words changed, which says nothing about its quality.
"""

import argparse
import os
import re
import subprocess
from collections import Counter
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from pathlib import Path

from experiments.documents import messages, pages
from experiments.documents.messages import Block


@dataclass
class Verdict:
    faults: list[str] = field(default_factory=list)
    units: list[tuple[list[str], bool]] = field(default_factory=list)  # Words, and if translated.


def translate(sources: list[Path], outputs: Path) -> None:
    import t2t

    model = t2t.load("google-t5/t5-small", target_lang="de")
    outputs.mkdir(parents=True, exist_ok=True)
    for source in sources:
        (outputs / source.name).unlink(missing_ok=True)
        try:
            model.translate_file(source, outputs / source.name)
        except Exception as error:  # The file then has no output, and so it fails.
            print(f"{source.name} was refused: {error!r}", flush=True)


def parse(path: Path, is_source: bool) -> tuple[list[Block], set[str]]:
    """Give a file's blocks, and the anchors that a link can lead to."""
    text = path.read_text(encoding="utf-8-sig")
    match path.suffix:
        case ".md" | ".markdown":
            root = pages.parse_markdown(text)
            return list(pages.read_blocks(root)), pages.find_anchors(root, with_slugs=True)
        case ".html" | ".htm":
            root = pages.parse_html(text)
            return list(pages.read_blocks(root)), pages.find_anchors(root, with_slugs=False)
        case ".xlf" | ".xliff":
            return list(messages.parse_xliff(text, is_source)), set()
    parsers = {".po": messages.parse_po, ".pot": messages.parse_po, ".json": messages.parse_json}
    parsers |= {".srt": messages.parse_srt, ".vtt": messages.parse_vtt}
    return list(parsers[path.suffix](text)), set()


def find_words(unit: str) -> list[str]:
    """Split prose into words, leaving out numbers, file names and identifiers."""
    tokens = re.findall(r"\w+(?:['’._-]\w+)*", unit)
    return [token for token in tokens if re.search(r"[^\W\d]", token) and not {*"._"} & {*token}]


def run_msgfmt(path: Path) -> Counter[str]:
    """Count the errors of `msgfmt -c` by their messages."""
    command = ["msgfmt", "-c", "--use-fuzzy", "-o", os.devnull, str(path)]
    result = subprocess.run(command, capture_output=True, env=os.environ | {"LC_ALL": "C"})
    lines = re.findall(r"(?m)^\S.*?:\d+(?::\d+)?: (.*)", result.stderr.decode(errors="replace"))
    return Counter(line for line in lines if result.returncode and "warning" not in line)


def compare(source: Block, output: Block) -> list[str]:
    """List the ways in which a block was damaged."""
    if source.translation:
        return ["its translation changed"] * (source.translation != output.translation)
    faults = [f"lost {mark!r}" for mark in source.marks - output.marks]
    faults += [f"gained {mark!r}" for mark in output.marks - source.marks]
    if not faults and source.sequence != output.sequence:
        faults.append(f"{source.sequence} became {output.sequence}")
    if find_words(" ".join(source.units)) and not re.search(r"\w", "".join(output.units)):
        faults.append("lost its text")
    return faults


def judge(source: Path, output: Path) -> Verdict:
    verdict = Verdict()
    before, anchors = parse(source, is_source=True)
    try:
        after, kept_anchors = parse(output, is_source=False)
    except Exception as error:  # Each parser has its own exceptions.
        verdict.faults.append(f"the output cannot be read: {error!r}")
        after, kept_anchors = [], anchors
    pairs: dict[int, Block] = {}
    labels = [block.label for block in before], [block.label for block in after]
    matcher = SequenceMatcher(None, *labels, autojunk=False)
    for change, start, stop, first, last in matcher.get_opcodes():
        if change == "equal":
            pairs.update(zip(range(start, stop), after[first:last], strict=True))
        else:
            old, new = labels[0][start:stop], labels[1][first:last]
            verdict.faults.append(f"the blocks {old!s:.300} became {new!s:.300}")
    for index, block in enumerate(before):
        partner = pairs.get(index, block)  # A block that was lost counts as untranslated.
        place = f"{block.label[-60:]} ({' '.join(' '.join(block.units).split()):.60})"
        verdict.faults += [f"{place}: {fault}" for fault in compare(block, partner)]
        unchanged = list(map(find_words, partner.units))
        for words in filter(None, [] if block.translation else map(find_words, block.units)):
            verdict.units.append((words, words not in unchanged))
    verdict.faults += [f"#{name} no longer resolves" for name in sorted(anchors - kept_anchors)]
    if source.suffix in (".po", ".pot") and output.exists():
        excused = run_msgfmt(source)
        del excused["invalid nplurals value"]  # A template leaves this value to its translator.
        verdict.faults += [f"msgfmt: {error}" for error in run_msgfmt(output) - excused]
    return verdict


def format_row(name: str, structure: str, units: list[tuple[list[str], bool]]) -> str:
    row = f"{name:<60.60} {structure:>10}"
    for shortest in 1, 3:
        counts = [(len(words), done) for words, done in units if len(words) >= shortest]
        total, translated = sum(n for n, _ in counts), sum(n for n, done in counts if done)
        row += f" {total:>9,} {f'{translated / total:.2%}' if total else '-':>10}"
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sources", type=Path)
    parser.add_argument("outputs", type=Path)
    parser.add_argument("--judge-only", action="store_true", help="Judge existing outputs.")
    parser.add_argument("--verbose", action="store_true", help="List faults and untranslated text.")
    arguments = parser.parse_args()
    if arguments.sources.resolve() == arguments.outputs.resolve():
        parser.error("OUTPUTS must be another folder than SOURCES.")
    sources = sorted(path for path in arguments.sources.iterdir() if path.is_file())
    if not arguments.judge_only:
        translate(sources, arguments.outputs)
    print(f"{'file':<60}  structure     words translated  3 and up translated")
    verdicts = []
    for source in sources:
        verdicts.append(verdict := judge(source, arguments.outputs / source.name))
        structure = f"{len(verdict.faults)} broken" if verdict.faults else "kept"
        print(format_row(source.name, structure, verdict.units))
        if arguments.verbose:
            for fault in verdict.faults:
                print(f"    fault: {fault}")
            for words in (words for words, translated in verdict.units if not translated):
                print(f"    untranslated: {' '.join(words)}")
    kept = f"{sum(not verdict.faults for verdict in verdicts)} of {len(verdicts)}"
    print(format_row("total", kept, [unit for verdict in verdicts for unit in verdict.units]))


if __name__ == "__main__":
    main()
