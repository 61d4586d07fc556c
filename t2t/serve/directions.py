"""Which of the served models translates from one language to another."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from t2t.errors import UserError
from t2t.localize.glossary import FaultyEntry, Glossary, read_terms
from t2t.runtime.console import notice
from t2t.serve import codes, protocol
from t2t.serve.protocol import HTTPError
from t2t.serve.service import Service
from t2t.tasks.translation import Translation
from t2t.text import languages

# A text is taken for another language only if those that are served have less than this chance.
_LEAST_CHANCE = 0.005
_MOST_LISTED = 50
_MOST_GLOSSARIES = 500  # The file is read for each direction.


@dataclass(frozen=True)
class Direction:
    service: Service
    task: Translation
    glossary: Glossary | None = None

    @property
    def languages(self) -> tuple[str, str]:
        return self.task.source_lang, self.task.target_lang


class Directions:
    def __init__(self, services: Sequence[Service], glossary: Path | None = None) -> None:
        self._all = [direction for service in services for direction in _directions_of(service)]
        self.codes = codes.codes_of([name for each in self._all for name in each.languages])
        pairs = [self.codes_of(direction) for direction in self._all]
        if twice := next((pair for pair, count in Counter(pairs).items() if count > 1), None):
            raise UserError(f"Two of the models translate {' to '.join(twice)}. Leave one out.")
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
        """The directions that suit those languages best. Either may be left open."""
        matches = self._all
        for side, asked in enumerate((source, target)):
            if asked:
                languages.check_one(asked)
                spellings = list(dict.fromkeys(direction.languages[side] for direction in matches))
                best = languages.nearest(codes.spelling_of(asked, self.codes), spellings)
                if best is None:
                    raise HTTPError(400, f"This server translates {self._listed()} only.")
                code = self.codes[best]
                matches = [each for each in matches if self.codes_of(each)[side] == code]
        return matches

    def only(self, target: str | None) -> Direction:
        """The one direction into a language, for a request that names no source."""
        first, *others = self.between(None, target)
        if others:
            what = "Use /translate, with a source" if target else "target is missing"
            raise HTTPError(400, f"{what}: this server translates {self._listed()}.")
        return first

    def detected(self, text: str, target: str) -> tuple[Direction, float]:
        """The direction into `target` from the text's language, and the chance that it is that."""
        candidates = self.between(None, target)
        ranked = languages.identifier().rank(text[: languages.SAMPLE])

        def chances(direction: Direction) -> list[float]:
            source = direction.task.source_lang
            return [
                float(p) for label, p in ranked if languages.code(label) == languages.code(source)
            ]

        best = max(candidates, key=lambda direction: sum(chances(direction)))
        if (chance := sum(chances(best))) >= _LEAST_CHANCE or not any(map(str.isalpha, text)):
            return best, chance
        if unknown := [direction for direction in candidates if not chances(direction)]:
            return unknown[0], 0.0  # The identifier lacks its language, so cannot rule it out.
        label, certainty = ranked[0]
        name = languages.name(label) if certainty > 0.9 else "another language"
        cause = f"The text seems to be in {name}"
        raise HTTPError(400, f"{cause}, and this server translates {self._listed()} only.")

    def _listed(self) -> str:
        sources = [offer for offer in self.offers if offer.targets]
        if len(self._all) > _MOST_LISTED:
            return "the languages that /languages lists"
        return ", and ".join(f"from {o.code} to {', '.join(o.targets)}" for o in sources)


def _directions_of(service: Service) -> list[Direction]:
    if not isinstance(task := service.task, Translation):
        return []
    if not (pairs := task.all_directions):
        raise UserError("This model does not name its languages. Give --from and --to.")
    if task.tokenizer.in_language(pairs[0][1]).start_id != task.tokenizer.start_id:
        raise UserError("This model is served for one target language at a time. Give --to.")
    return [Direction(service, task.with_languages(*pair, "This model")) for pair in pairs]


def _with_glossary(directions: list[Direction], path: Path) -> list[Direction]:
    """Give a glossary to each direction whose languages it has."""
    if len(directions) > _MOST_GLOSSARIES:
        raise UserError(
            f"There are {len(directions):,} directions. For a glossary, give --from or --to."
        )
    terms, errors = {}, []
    for direction in directions:
        try:
            terms[direction.languages] = read_terms(path, direction.languages)
        except FaultyEntry:
            raise
        except UserError as error:
            errors.append(error)
    if not terms:
        raise errors[0] if errors else UserError("A glossary needs a model that translates.")
    for cause in errors:
        notice(f"A direction is served without the glossary: {cause}")
    translated = [tuple(pairs) for pairs in terms.values() if any(a != b for a, b in pairs)]
    if len(set(translated)) < len(translated):
        raise UserError(f"{path} does not say what its languages are. Name them in a header row.")
    return [
        replace(each, glossary=Glossary(terms[each.languages])) if each.languages in terms else each
        for each in directions
    ]
