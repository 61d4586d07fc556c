"""The words of the synthetic grammar."""

from typing import NamedTuple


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
THINGS = [Noun(*row) for row in _rows("""
    table tables Tisch Tische m, letter letters Brief Briefe m, ball balls Ball Bälle m
    key keys Schlüssel Schlüssel m, hat hats Hut Hüte m, flower flowers Blume Blumen f
    bag bags Tasche Taschen f, bottle bottles Flasche Flaschen f, lamp lamps Lampe Lampen f
    clock clocks Uhr Uhren f, book books Buch Bücher n, car cars Auto Autos n
    house houses Haus Häuser n, picture pictures Bild Bilder n, boat boats Boot Boote n
""")]  # fmt: skip
VERBS = [Verb(*row) for row in _rows("""
    see sees seen sehen sieht gesehen a, hear hears heard hören hört gehört a
    love loves loved lieben liebt geliebt a, visit visits visited besuchen besucht besucht a
    find finds found finden findet gefunden t, buy buys bought kaufen kauft gekauft t
    paint paints painted malen malt gemalt t, need needs needed brauchen braucht gebraucht t
    help helps helped helfen hilft geholfen d, thank thanks thanked danken dankt gedankt d
    trust trusts trusted vertrauen vertraut vertraut d, give gives given geben gibt gegeben dt
    show shows shown zeigen zeigt gezeigt dt, bring brings brought bringen bringt gebracht dt
""")]  # fmt: skip
ADJECTIVES = _rows("""
    small klein, big groß, old alt, new neu, red rot, black schwarz, white weiß, good gut
    beautiful schön, fast schnell, strange seltsam, heavy schwer
""")
# English singular and plural, then German singular and plural.
AUXILIARIES = _rows("""
    has have hat haben, will will wird werden, can can kann können, must must muss müssen
""")
CONJUNCTIONS = _rows("because weil, although obwohl, if wenn, before bevor, while während")
ADVERBS = _rows("Today Heute, Sometimes Manchmal, Perhaps Vielleicht, Now Jetzt")
UNITS = _rows("""
    one ein, two zwei, three drei, four vier, five fünf, six sechs, seven sieben, eight acht
    nine neun, ten zehn, eleven elf, twelve zwölf, thirteen dreizehn, fourteen vierzehn
    fifteen fünfzehn, sixteen sechzehn, seventeen siebzehn, eighteen achtzehn, nineteen neunzehn
""")
TENS = _rows("""
    twenty zwanzig, thirty dreißig, forty vierzig, fifty fünfzig, sixty sechzig, seventy siebzig
    eighty achtzig, ninety neunzig
""")
