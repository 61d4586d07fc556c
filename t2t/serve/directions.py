"""The directions that a server offers: which model translates each pair of languages.

Languages have LibreTranslate's codes here, because its clients build their menus from them.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from starlette.exceptions import HTTPException

from t2t.errors import UserError
from t2t.localize.glossary import FaultyEntry, Glossary, read_terms
from t2t.runtime.console import notice
from t2t.serve import protocol
from t2t.serve.worker import ModelWorker
from t2t.tasks.translation import Translation
from t2t.text import languages

# Language detection refuses a text only if every served source language is less likely than this.
_MIN_PROBABILITY = 0.005
_MAX_LISTED = 50  # With more directions, an error points to /languages and does not list them.
_MAX_GLOSSARIES = 500  # Limits directions with a glossary, since each reads the file again.
# Clients still send these codes from before LibreTranslate 1.7.
_OLD_CODES = {"zt": "zh-Hant", "pb": "pt-BR"}


@dataclass(frozen=True)
class Direction:
    """A served model, set to one source and one target language."""

    worker: ModelWorker
    task: Translation
    glossary: Glossary | None = None

    @property
    def languages(self) -> tuple[str, str]:
        return self.task.source_lang, self.task.target_lang


class Directions:
    """The translation directions of all served models. Each language pair has only one model."""

    def __init__(self, workers: Sequence[ModelWorker], glossary: Path | None = None) -> None:
        self._all = [direction for worker in workers for direction in _directions_of(worker)]
        self.codes = assign_codes([name for each in self._all for name in each.languages])
        pairs = [self.codes_of(direction) for direction in self._all]
        if twice := next((pair for pair, count in Counter(pairs).items() if count > 1), None):
            raise UserError(
                f"Two of the models translate {' to '.join(twice)}. Serve only one of them."
            )
        self.offers = [
            protocol.LanguageInfo(
                code=code,
                name=languages.full_name(code),
                targets=[target for source, target in pairs if source == code],
            )
            for code in dict.fromkeys(code for pair in pairs for code in pair)
        ]
        if glossary:
            self._all = _with_glossary(self._all, glossary)

    def codes_of(self, direction: Direction) -> tuple[str, str]:
        source, target = direction.languages
        return self.codes[source], self.codes[target]

    def between(self, source: str | None, target: str | None) -> list[Direction]:
        """Return the directions that best match `source` and `target`, where None matches all."""
        matches = self._all
        for side, asked in enumerate((source, target)):
            if asked:
                languages.check_one(asked)
                spellings = list(dict.fromkeys(direction.languages[side] for direction in matches))
                best = languages.nearest(_spelling_of(asked, self.codes), spellings)
                if best is None:
                    raise HTTPException(400, f"This server translates {self._describe()} only.")
                code = self.codes[best]
                matches = [each for each in matches if self.codes_of(each)[side] == code]
        return matches

    def only_into(self, target: str | None) -> Direction:
        """Return the only served direction into `target`. Raise HTTP 400 if there are several."""
        first, *others = self.between(None, target)
        if others:
            what = "Use /translate, with a source" if target else "target is missing"
            raise HTTPException(400, f"{what}: this server translates {self._describe()}.")
        return first

    def detect(self, text: str, target: str) -> tuple[Direction, float]:
        """Detect the language of `text`. Return the direction to use, and the probability."""
        candidates = self.between(None, target)
        ranked = languages.identifier().rank(text[: languages.SAMPLE])

        def probabilities(direction: Direction) -> list[float]:
            source = direction.task.source_lang
            return [
                float(p) for label, p in ranked if languages.code(label) == languages.code(source)
            ]

        best = max(candidates, key=lambda direction: sum(probabilities(direction)))
        probability, has_letters = sum(probabilities(best)), any(map(str.isalpha, text))
        if probability >= _MIN_PROBABILITY or not has_letters:
            return best, probability
        if unknown := [direction for direction in candidates if not probabilities(direction)]:
            # The language detector does not know this source language, so it cannot rule it out.
            return unknown[0], 0.0
        label, certainty = ranked[0]
        name = languages.name(label) if certainty > 0.9 else "another language"
        cause = f"The text seems to be in {name}"
        raise HTTPException(400, f"{cause}, and this server translates {self._describe()} only.")

    def _describe(self) -> str:
        sources = [offer for offer in self.offers if offer.targets]
        if len(self._all) > _MAX_LISTED:
            return "the languages that /languages lists"
        return ", and ".join(f"from {o.code} to {', '.join(o.targets)}" for o in sources)


def _directions_of(worker: ModelWorker) -> list[Direction]:
    if not worker.task.translates:
        return []
    task = worker.task.as_translation()
    if not (pairs := task.all_directions):
        raise UserError("This model does not name its languages. Give --from and --to.")
    if task.tokenizer.in_language(pairs[0][1]).start_id != task.tokenizer.start_id:
        raise UserError("This model is served for one target language at a time. Give --to.")
    return [Direction(worker, task.with_languages(*pair, "This model")) for pair in pairs]


def _with_glossary(directions: list[Direction], path: Path) -> list[Direction]:
    """Attach the glossary file's terms to each direction whose two languages the file has."""
    if len(directions) > _MAX_GLOSSARIES:
        raise UserError(
            f"There are {len(directions):,} directions. For a glossary, give --from or --to."
        )
    served = [language for each in directions for language in each.languages]
    terms, errors = {}, []
    for direction in directions:
        try:
            terms[direction.languages] = read_terms(
                path, direction.languages, other_languages=served
            )
        except FaultyEntry:
            raise
        except UserError as error:
            errors.append(error)
    if not terms:
        raise errors[0] if errors else UserError("A glossary needs a model that translates.")
    for cause in errors:
        notice(f"One pair of languages is served without the glossary: {cause}")
    translated = [tuple(pairs) for pairs in terms.values() if any(a != b for a, b in pairs)]
    if len(set(translated)) < len(translated):
        raise UserError(f"{path} does not say what its languages are. Name them in a header row.")
    return [
        replace(each, glossary=Glossary(terms[each.languages])) if each.languages in terms else each
        for each in directions
    ]


def code_of(spelling: str) -> str:
    """LibreTranslate's code for a language: `en` for `eng` or `en-US`.

    Only Chinese keeps its script, and only Brazilian Portuguese its region.
    """
    if not (language := languages.parse(spelling)):
        return spelling
    base = languages.code(spelling)
    if base == "zh":
        return f"zh-{language.update_dict({'language': 'zh'}).maximize().script}"
    if base == "pt" and language.territory == "BR":
        return "pt-BR"
    return {"no": "nb", "fil": "tl"}.get(base, base)


def assign_codes(spellings: Sequence[str]) -> dict[str, str]:
    """Map each language name that the models use to the code that the server offers for it.

    If several names have the same code, one gets it: the name that equals the code, or else the
    shortest. The others get their full language tags.
    """
    counts, codes = Counter[str](), {}
    for spelling in sorted(dict.fromkeys(spellings), key=lambda s: (s != code_of(s), len(s))):
        counts[code := code_of(spelling)] += 1
        full = languages.tag(spelling) if languages.tag(spelling) != code else spelling
        codes[spelling] = code if counts[code] == 1 else full
    return codes


def _spelling_of(asked: str, codes: dict[str, str]) -> str:
    """Return the models' name for the language code `asked`, or the code itself if they lack it."""
    asked = _OLD_CODES.get(asked.lower(), asked)
    return next(
        (spelling for spelling, code in codes.items() if code.lower() == asked.lower()), asked
    )
