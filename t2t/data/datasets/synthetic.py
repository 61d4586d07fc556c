"""The demo's synthetic corpus: `synthetic:train`, `synthetic:valid` and `synthetic:test`.

It comes from a small English-German grammar that cannot be translated word by word. German articles
and adjectives depend on a noun that comes later and on the verb's case, verbs move to the end of a
clause, and numbers turn around (twenty-three is dreiundzwanzig).

The demo's results depend on these very sentences, and so on the order of the random draws.
"""

from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from t2t.data.text import write_lines
from t2t.errors import UserError
from t2t.runtime.cache import cached
from t2t.runtime.files import sha256

# German articles and endings by grammatical case, for masculine, feminine, neuter and plural.
_COLUMN = {"m": 0, "f": 1, "n": 2, "plural": 3}
_THE = {"nom": "der die das die", "acc": "den die das die", "dat": "dem der dem den"}
_STRONG = {"nom": "er e es e", "acc": "en e es e", "dat": "em er em en"}
_WEAK = {"nom": "e e e en", "acc": "en e e en", "dat": "en en en en"}
_AFTER_EIN = {"nom": "- e - e", "acc": "en e - e", "dat": "em er em en"}
_SIZES = {"test": 500, "valid": 200, "train": 60_000}


class Noun(NamedTuple):
    english: str
    english_plural: str
    german: str
    german_plural: str
    gender: str


class Verb(NamedTuple):
    english: str
    english_third: str
    english_participle: str
    german: str
    german_third: str
    german_participle: str
    objects: str
    """A letter for each object: a person in the (d)ative or (a)ccusative, or a (t)hing."""


class Phrase(NamedTuple):
    english: str
    german: str
    agreement: str = ""


class Predicate(NamedTuple):
    english: str
    verb: str
    """The German finite verb, whose place depends on the clause."""
    rest: str


def _rows(table: str) -> list[list[str]]:
    return [row.split() for row in table.replace("\n", ",").split(",") if row.strip()]


PEOPLE = [Noun(*row) for row in _rows("""
    man men Mann Männer m, dog dogs Hund Hunde m, teacher teachers Lehrer Lehrer m
    king kings König Könige m, doctor doctors Arzt Ärzte m, bird birds Vogel Vögel m
    friend friends Freund Freunde m, woman women Frau Frauen f, cat cats Katze Katzen f
    sister sisters Schwester Schwestern f, mouse mice Maus Mäuse f, cow cows Kuh Kühe f
    daughter daughters Tochter Töchter f, child children Kind Kinder n, horse horses Pferd Pferde n
    girl girls Mädchen Mädchen n, pig pigs Schwein Schweine n, baby babies Baby Babys n
""")]  # fmt: skip
_THINGS = [Noun(*row) for row in _rows("""
    table tables Tisch Tische m, letter letters Brief Briefe m, ball balls Ball Bälle m
    key keys Schlüssel Schlüssel m, hat hats Hut Hüte m, flower flowers Blume Blumen f
    bag bags Tasche Taschen f, bottle bottles Flasche Flaschen f, lamp lamps Lampe Lampen f
    clock clocks Uhr Uhren f, book books Buch Bücher n, car cars Auto Autos n
    house houses Haus Häuser n, picture pictures Bild Bilder n, boat boats Boot Boote n
""")]  # fmt: skip
_VERBS = [Verb(*row) for row in _rows("""
    see sees seen sehen sieht gesehen a, hear hears heard hören hört gehört a
    love loves loved lieben liebt geliebt a, visit visits visited besuchen besucht besucht a
    find finds found finden findet gefunden t, buy buys bought kaufen kauft gekauft t
    paint paints painted malen malt gemalt t, need needs needed brauchen braucht gebraucht t
    help helps helped helfen hilft geholfen d, thank thanks thanked danken dankt gedankt d
    trust trusts trusted vertrauen vertraut vertraut d, give gives given geben gibt gegeben dt
    show shows shown zeigen zeigt gezeigt dt, bring brings brought bringen bringt gebracht dt
""")]  # fmt: skip
_ADJECTIVES = _rows("""
    small klein, big groß, old alt, new neu, red rot, black schwarz, white weiß, good gut
    beautiful schön, fast schnell, strange seltsam, heavy schwer
""")
# English singular and plural, then German singular and plural.
_AUXILIARIES = _rows("""
    has have hat haben, will will wird werden, can can kann können, must must muss müssen
""")
_CONJUNCTIONS = _rows("because weil, although obwohl, if wenn, before bevor, while während")
_ADVERBS = _rows("Today Heute, Sometimes Manchmal, Perhaps Vielleicht, Now Jetzt")
_UNITS = _rows("""
    one ein, two zwei, three drei, four vier, five fünf, six sechs, seven sieben, eight acht
    nine neun, ten zehn, eleven elf, twelve zwölf, thirteen dreizehn, fourteen vierzehn
    fifteen fünfzehn, sixteen sechzehn, seventeen siebzehn, eighteen achtzehn, nineteen neunzehn
""")
_TENS = _rows("""
    twenty zwanzig, thirty dreißig, forty vierzig, fifty fünfzig, sixty sechzig, seventy siebzig
    eighty achtzig, ninety neunzig
""")


def fetch(name: str, languages: tuple[str, str]) -> tuple[Path, Path]:
    """Return a split's source and target text files, generating them in the cache if needed."""
    split = name.removeprefix("synthetic:")
    if split not in _SIZES or set(languages) != {"en", "de"}:
        raise UserError(
            f"There is no {name} in {' and '.join(languages)}. "
            f"The synthetic corpus has {', '.join(_SIZES)}, in en and de."
        )
    version = sha256(Path(__file__))[:20]  # Editing this file invalidates the cached text.
    folder, _ = cached(f"text/synthetic-{version}", _generate)
    return folder / f"{split}.{languages[0]}", folder / f"{split}.{languages[1]}"


def _generate(folder: Path) -> dict[str, Any]:
    random = Random(0)
    seen: set[str] = set()  # No sentence comes twice, so the test set is new to the model.
    for split, size in _SIZES.items():
        pairs: list[tuple[str, str]] = []
        while len(pairs) < size:
            english, german = _sentence(random)
            if english not in seen:
                seen.add(english)
                pairs.append((english, german))
        write_lines(folder / f"{split}.en", (english for english, _ in pairs))
        write_lines(folder / f"{split}.de", (german for _, german in pairs))
    return {}


def _sentence(random: Random) -> tuple[str, str]:
    subject = _any_noun_phrase(random, PEOPLE, "nom")
    predicate = _predicate(random, subject)
    kind = random.choice(["plain", "adverb", "relative", "clause after", "clause before"])
    if kind == "relative":
        inner = _predicate(random, subject)
        pronoun = _THE["nom"].split()[_COLUMN[subject.agreement]]
        subject = Phrase(
            f"{subject.english} that {inner.english}",
            f"{subject.german}, {pronoun} {inner.rest} {inner.verb},",
        )
    english = f"{subject.english} {predicate.english}"
    german = f"{subject.german} {predicate.verb} {predicate.rest}"
    if kind == "clause after":
        clause = _subordinate_clause(random)
        english, german = f"{english} {clause.english}", f"{german}, {clause.german}"
    elif kind in ("adverb", "clause before"):
        # In German the verb stays in second place, so after an opening the subject follows the
        # verb.
        if kind == "adverb":
            opening = Phrase(*random.choice(_ADVERBS))
        else:
            opening = Phrase(*(f"{side}," for side in _subordinate_clause(random)[:2]))
        english = f"{opening.english} {english}"
        german = f"{opening.german} {predicate.verb} {subject.german} {predicate.rest}"
    return f"{english[0].upper()}{english[1:]}.", f"{german[0].upper()}{german[1:]}."


def number(value: int) -> Phrase:
    """Spell out a number from 1 to 99 in English and German."""
    if value < 20:
        return Phrase(*_UNITS[value - 1])
    tens = Phrase(*_TENS[value // 10 - 2])
    if value % 10 == 0:
        return tens
    units = number(value % 10)
    return Phrase(f"{tens.english}-{units.english}", f"{units.german}und{tens.german}")


def noun_phrase(
    noun: Noun, case: str, determiner: str | int, adjective: Phrase | None, plural: bool
) -> Phrase:
    """Build an English and German noun phrase for `case`. `determiner` is a word or a number."""
    agreement = "plural" if plural else noun.gender

    def form(table: dict[str, str]) -> str:
        return table[case].split()[_COLUMN[agreement]].strip("-")

    if isinstance(determiner, int):
        first, ending = number(determiner), form(_STRONG)
    elif determiner == "the":
        first, ending = Phrase("the", form(_THE)), form(_WEAK)
    elif determiner == "this":
        first, ending = Phrase("these" if plural else "this", "dies" + form(_STRONG)), form(_WEAK)
    else:  # Where ein and mein have no ending, the adjective shows the gender instead.
        first = Phrase(determiner, {"a": "ein", "my": "mein"}[determiner] + form(_AFTER_EIN))
        ending = form(_WEAK) if form(_AFTER_EIN) else form(_STRONG)

    english, german = (noun.english_plural, noun.german_plural) if plural else noun[:3:2]
    if plural and case == "dat" and not german.endswith(("n", "s")):
        german += "n"
    if adjective:
        english, german = f"{adjective.english} {english}", f"{adjective.german}{ending} {german}"
    article = "an" if first.english == "a" and english[0] in "aeiou" else first.english
    return Phrase(f"{article} {english}", f"{first.german} {german}", agreement)


def _any_noun_phrase(random: Random, nouns: list[Noun], case: str) -> Phrase:
    determiners: list[str | int] = ["the", "the", "a", "this", "my", random.randint(2, 99)]
    determiner = random.choice(determiners)
    plural = isinstance(determiner, int) or (determiner != "a" and random.random() < 0.25)
    adjective = Phrase(*random.choice(_ADJECTIVES)) if random.random() < 0.35 else None
    return noun_phrase(random.choice(nouns), case, determiner, adjective, plural)


def _predicate(random: Random, subject: Phrase) -> Predicate:
    verb = random.choice(_VERBS)
    objects = [
        _any_noun_phrase(
            random,
            _THINGS if kind == "t" else PEOPLE,
            "dat" if kind == "d" else "acc",
        )
        for kind in verb.objects
    ]
    english = " ".join(phrase.english for phrase in objects)
    german = " ".join(phrase.german for phrase in objects)
    plural = subject.agreement == "plural"
    if random.random() < 0.5:
        if plural:
            return Predicate(f"{verb.english} {english}", verb.german, german)
        return Predicate(f"{verb.english_third} {english}", verb.german_third, german)
    forms = random.choice(_AUXILIARIES)
    if forms[0] == "has":
        main = Phrase(verb.english_participle, verb.german_participle)
    else:
        main = Phrase(verb.english, verb.german)
    return Predicate(
        f"{forms[plural]} {main.english} {english}", forms[2 + plural], f"{german} {main.german}"
    )


def _subordinate_clause(random: Random) -> Phrase:
    conjunction = Phrase(*random.choice(_CONJUNCTIONS))
    subject = _any_noun_phrase(random, PEOPLE, "nom")
    predicate = _predicate(random, subject)
    return Phrase(
        f"{conjunction.english} {subject.english} {predicate.english}",
        f"{conjunction.german} {subject.german} {predicate.rest} {predicate.verb}",
    )
