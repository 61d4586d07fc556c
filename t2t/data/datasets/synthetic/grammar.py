"""A small English-German grammar that cannot be translated word by word.

German articles and adjectives depend on a noun that comes later and on the verb's case; verbs move
to the end of a clause; and numbers turn around (twenty-three is dreiundzwanzig).
"""

from random import Random
from typing import NamedTuple

from t2t.data.datasets.synthetic import lexicon

# Endings by case, for masculine, feminine, neuter and plural.
_COLUMN = {"m": 0, "f": 1, "n": 2, "plural": 3}
_THE = {"nom": "der die das die", "acc": "den die das die", "dat": "dem der dem den"}
_STRONG = {"nom": "er e es e", "acc": "en e es e", "dat": "em er em en"}
_WEAK = {"nom": "e e e en", "acc": "en e e en", "dat": "en en en en"}
_AFTER_EIN = {"nom": "- e - e", "acc": "en e - e", "dat": "em er em en"}


class Phrase(NamedTuple):
    english: str
    german: str
    agreement: str = ""


class Predicate(NamedTuple):
    english: str
    verb: str
    """The German finite verb, whose place depends on the clause."""
    rest: str


def number(value: int) -> Phrase:
    """A number from 1 to 99, spelled out."""
    if value < 20:
        return Phrase(*lexicon.UNITS[value - 1])
    tens = Phrase(*lexicon.TENS[value // 10 - 2])
    if value % 10 == 0:
        return tens
    units = number(value % 10)
    return Phrase(f"{tens.english}-{units.english}", f"{units.german}und{tens.german}")


def noun_phrase(
    noun: lexicon.Noun, case: str, determiner: str | int, adjective: Phrase | None, plural: bool
) -> Phrase:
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


def sentence(random: Random) -> tuple[str, str]:
    subject = _any_noun_phrase(random, lexicon.PEOPLE, "nom")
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
    elif kind in ("adverb", "clause before"):  # The verb stays second, so the subject follows it.
        if kind == "adverb":
            opening = Phrase(*random.choice(lexicon.ADVERBS))
        else:
            opening = Phrase(*(f"{side}," for side in _subordinate_clause(random)[:2]))
        english = f"{opening.english} {english}"
        german = f"{opening.german} {predicate.verb} {subject.german} {predicate.rest}"
    return f"{english[0].upper()}{english[1:]}.", f"{german[0].upper()}{german[1:]}."


def _any_noun_phrase(random: Random, nouns: list[lexicon.Noun], case: str) -> Phrase:
    determiners: list[str | int] = ["the", "the", "a", "this", "my", random.randint(2, 99)]
    determiner = random.choice(determiners)
    plural = isinstance(determiner, int) or (determiner != "a" and random.random() < 0.25)
    adjective = Phrase(*random.choice(lexicon.ADJECTIVES)) if random.random() < 0.35 else None
    return noun_phrase(random.choice(nouns), case, determiner, adjective, plural)


def _predicate(random: Random, subject: Phrase) -> Predicate:
    verb = random.choice(lexicon.VERBS)
    objects = [
        _any_noun_phrase(
            random,
            lexicon.THINGS if kind == "t" else lexicon.PEOPLE,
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
    forms = random.choice(lexicon.AUXILIARIES)
    if forms[0] == "has":
        main = Phrase(verb.english_participle, verb.german_participle)
    else:
        main = Phrase(verb.english, verb.german)
    return Predicate(
        f"{forms[plural]} {main.english} {english}", forms[2 + plural], f"{german} {main.german}"
    )


def _subordinate_clause(random: Random) -> Phrase:
    conjunction = Phrase(*random.choice(lexicon.CONJUNCTIONS))
    subject = _any_noun_phrase(random, lexicon.PEOPLE, "nom")
    predicate = _predicate(random, subject)
    return Phrase(
        f"{conjunction.english} {subject.english} {predicate.english}",
        f"{conjunction.german} {subject.german} {predicate.rest} {predicate.verb}",
    )
