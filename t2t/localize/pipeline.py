"""Translating real text: everything between a user's line and the model's tokens, and back.

`Pipeline.steps` is a generator that yields the work it needs from the model, and is sent the
results. So the Python API, which calls the engine, and the server, which awaits its batcher, run
the same code.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

import regex

from t2t.data.tokenizers.protocol import WORD_MARK, Tokenizer, is_byte
from t2t.decoding.constraints import Phrase
from t2t.decoding.requests import AlignRequest, Hypothesis, ScoreRequest, SearchRequest, Steps
from t2t.localize import alignment, protection, report
from t2t.localize.coverage import HOLE, Coverage, decode_copying_letters, guess_letters
from t2t.localize.glossary import Glossary
from t2t.localize.masking import Masked, mask
from t2t.localize.segments import Piece, Segment, Syntax
from t2t.localize.sentence import Sentence
from t2t.localize.translated import Draft, Translated, assemble
from t2t.tasks.translation import Translation, check_prefix_count
from t2t.text import languages
from t2t.text.sentences import UNSPACED

_CONSTRAINED_SEARCHES = 2  # Meeting one constraint can lose another term, which is then added.
_SCORE_FOR_A_WORD, _MOST_WORDS = 0.45, 5  # How much worse than a copy its rival may score.
_MOST_HOLES = 4
_DEEPEST = 8  # Levels of segments within segments, as ICU's branches may be.


@dataclass(frozen=True)
class Pipeline:
    task: Translation
    glossary: Glossary | None = None
    split: bool = True
    align: bool = False
    """Whether to align every sentence, and not only those with tags to place."""
    repeats_last: bool = False
    """Whether a sentence with fewer translations than its line's others repeats its last one."""

    def steps(
        self,
        texts: Sequence[str | Segment],
        prefixes: Sequence[str] | None = None,
        first: int = 1,
    ) -> Steps[list[list[Translated]]]:
        """For each text, its translations. The n-th joins the n-th of each of its sentences.

        A translation that does not keep its text's structure is made again in smaller pieces, and
        at last the text is left as it was. A translation begins with its entry of `prefixes`.
        `first` is the line number of the first text, for messages.
        """
        if prefixes is not None:
            check_prefix_count(prefixes, texts)
        syntax = Syntax(languages=(self.task.source_lang, self.task.target_lang))
        level = [Segment(text, syntax) if isinstance(text, str) else text for text in texts]
        scans: list[protection.Scanned] = []
        for _ in range(_DEEPEST):
            scans += map(protection.scan, level)
            level = [inner for each in scans[len(scans) - len(level) :] for inner in each.inner]
        all_prefixes = None if prefixes is None else [*prefixes, *[""] * (len(scans) - len(texts))]

        results: dict[int, list[Translated]] = {}
        ways = dict(enumerate(map(protection.Scanned.splittings, scans)))
        while tried := {
            n: way for n, each in ways.items() if (way := next(each, None)) is not None
        }:
            found = yield from self._translations(
                [(scans[number], way) for number, way in tried.items()],
                all_prefixes and [all_prefixes[number] for number in tried],
                first,
            )
            for number, (best, *others) in zip(tried, found, strict=True):
                if best.keeps_structure:
                    results[number] = [best, *(each for each in others if each.keeps_structure)]
                    del ways[number]
                else:
                    cells = [cell._replace(sentence=None) for cell in best.cells[:1]]
                    results[number] = [replace(best, drafts=[], cells=cells, has_failed=True)]

        by_segment: dict[Segment, Translated] = {}
        for number in reversed(range(len(scans))):  # A segment comes before those within it.
            if inner := {
                each: by_segment[each] for each in scans[number].inner if each in by_segment
            }:
                results[number] = [replace(each, inner=inner) for each in results[number]]
            by_segment[scans[number].segment] = results[number][0]
        return [results[number] for number in range(len(texts))]

    def _translations(
        self,
        texts: list[tuple[protection.Scanned, list[Piece]]],
        prefixes: Sequence[str] | None,
        first: int,
    ) -> Steps[list[list[Translated]]]:
        """Each segment's translations, in one of the ways in which it can be cut."""
        coverage = _coverage(self.task.tokenizer.source)
        masked = [
            replace(mask(pieces, coverage), is_singular=scanned.segment.syntax.is_singular)
            for scanned, pieces in texts
        ]
        by_line = self._sentences(masked, prefixes)
        sentences = [sentence for of_line in by_line for sentence in of_line]
        forced: list[list[int]] = [[]] * len(sentences)
        if prefixes is not None:
            forced = self.task.encode_prefixes(prefixes, by_line, first)
        drafts = yield from self._best_drafts(sentences, forced)
        owners = [number for number, of_line in enumerate(by_line) for _ in of_line]
        sources = [masked[number] for number in owners]
        syntaxes = [texts[number][0].segment.syntax for number in owners]
        yield from self._replace_copies(
            [each for each, syntax in zip(drafts, syntaxes, strict=True) if syntax.markup != "text"]
        )
        wanted = [
            (ranked, rank)
            for ranked, text in zip(drafts, sources, strict=True)
            for rank, (sentence, _, _, faults, weights) in enumerate(ranked)
            if weights is None
            and (self.align or faults or text.has_tags_within(sentence.start, sentence.end))
        ]
        yield from self._align(wanted)

        results, in_order, language = [], iter(drafts), languages.code(self.task.target_lang)
        for (scanned, _), text, of_line in zip(texts, masked, by_line, strict=True):
            ranked = list(islice(in_order, len(of_line)))
            count = (max if self.repeats_last else min)(map(len, ranked), default=1)
            ranks = ([each[min(rank, len(each) - 1)] for each in ranked] for rank in range(count))
            results.append(
                [
                    Translated(scanned, text, each, assemble(text, each, language), {})
                    for each in ranks
                ]
            )
        return results

    def _sentences(
        self, masked: list[Masked], prefixes: Sequence[str] | None
    ) -> list[list[Sentence]]:
        """Each text's sentences, of which one that is too long for the model is cut in parts."""

        def sentence(line: int, start: int, end: int) -> Sentence:
            keeps_case = bool(prefixes and any(prefixes[line : line + 1]))
            return Sentence.of(masked[line], start, end, self.glossary, keeps_case)

        def parts(line: int, whole: Sentence) -> list[Sentence]:
            if not (cuts := self._cuts(whole)):
                return [whole]
            starts, ends = [0, *cuts], [*cuts, len(whole.text)]
            ranges = (
                (whole.start + start, whole.start + start + len(whole.text[start:end].rstrip()))
                for start, end in zip(starts, ends, strict=True)
            )
            cut = (part for a, b in ranges if a < b for part in parts(line, sentence(line, a, b)))
            return [replace(part, is_a_part=True) for part in cut]

        return [
            [
                part
                for start, end in text.sentences(self.task.source_lang, self.split)
                for part in parts(line, sentence(line, start, end))
            ]
            for line, text in enumerate(masked)
        ]

    def _cuts(self, sentence: Sentence) -> list[int]:
        """The places in a sentence's text at which it must be cut to fit the model."""
        shown = sentence.shown
        if (
            len(shown.encode()) + 1 < self.task.max_text_tokens
        ):  # No text has more tokens than that.
            return []
        if len(self.task.tokenizer.source.encode([shown])[0]) - 1 <= self.task.max_text_tokens:
            return []
        tokens, spans = alignment.located(self.task.tokenizer.source, shown)
        places = sentence.origins()[[spans[cut][0] for cut in self.task.cut_positions(tokens)]]
        return sorted(set(places.tolist()) - {0})

    def _best_drafts(
        self, sentences: list[Sentence], prefixes: list[list[int]]
    ) -> Steps[list[list[Draft]]]:
        """Search freely, and then again with constraints wherever something is missing."""
        drafts = yield from self._drafts(sentences, prefixes)
        free, latest = list(drafts), dict(enumerate(drafts))
        for _ in range(_CONSTRAINED_SEARCHES):
            retries = {
                number: retry
                for number, tried in latest.items()
                if any(draft.faults for draft in drafts[number]) and (retry := self._retry(tried))
            }
            if not retries:
                break
            forced = [prefixes[number] for number in retries]
            more = yield from self._drafts(list(retries.values()), forced, is_constrained=True)
            # A search finds nothing if its phrases do not fit in the longest output allowed.
            latest = {
                number: kept
                for number, found in zip(retries, more, strict=True)
                if (kept := [draft for draft in found if not _runs_on(draft, free[number][0])])
            }
            for number, others in latest.items():
                best, *rest = drafts[number]
                pool = [best, *others, *rest] if best.faults else [best, *rest, *others]
                ranked = sorted(pool, key=lambda draft: len(draft.faults))
                drafts[number] = ranked[: len(drafts[number])]
        return (yield from self._likelier(free, drafts))

    def _likelier(
        self, free: list[list[Draft]], constrained: list[list[Draft]]
    ) -> Steps[list[list[Draft]]]:
        """Each sentence's constrained drafts, unless the model prefers the free one, once mended.

        A weak model that is forced to write a word may lose its way in the rest of the sentence.
        """
        rivals = [
            (number, ranked)
            for number, pair in enumerate(zip(free, constrained, strict=True))
            if pair[0][0] is not pair[1][0] and pair[0][0].can_be_mended
            for ranked in pair
        ]
        if not rivals:
            return constrained
        yield from self._align([(ranked, 0) for _, ranked in rivals if ranked[0].faults])
        tokenizer, pairs = self.task.tokenizer, []
        for number, ((sentence, text, _, _, weights), *_) in rivals:
            original = free[number][0].sentence
            mended = original.in_stand_ins(sentence.restore(text, weights, 0, ""))
            source = [*self.task.source_prefix, *tokenizer.source.encode([original.shown])[0]]
            pairs.append((source, tokenizer.encode([mended])[0][: self.task.max_length]))
        scores = yield ScoreRequest(pairs)
        chosen = list(constrained)
        for (number, _), mended_score, score in zip(
            rivals[::2], scores[::2], scores[1::2], strict=True
        ):
            if mended_score > score:
                chosen[number] = free[number]
        return chosen

    def _replace_copies(self, drafts: list[list[Draft]]) -> Steps[None]:
        """Replace, in place, a copy of a sentence with a translation that is nearly as likely.

        Models copy headings and labels, as their corpora did. A name's rivals are far less likely
        than its copy, and a single word's are mostly wrong.
        """

        def words(text: str) -> list[str]:
            return regex.findall(r"\p{L}{2,}", text.lower())

        copies = [
            ranked
            for ranked in drafts
            if (own := words(ranked[0].text))[1:] and own == words(ranked[0].sentence.shown)
        ]
        if not copies:
            return
        sentences = [best.sentence for best, *_ in copies]
        beams = yield from self._drafts(sentences, [[]] * len(copies), wants_whole_beam=True)
        for ranked, beam in zip(copies, beams, strict=True):
            copy, own = ranked[0], words(ranked[0].text)
            least = copy.score - _SCORE_FOR_A_WORD * min(len(own), _MOST_WORDS)
            for rival in beam:
                is_sound = not rival.faults and not report.number_mismatch(copy.text, rival.text)
                if is_sound and rival.score > least and set(words(rival.text)) - set(own):
                    ranked[:] = [rival, *ranked][: len(ranked)]
                    break

    def _retry(self, tried: list[Draft]) -> Sentence | None:
        """The sentence with further constraints for what those drafts lack, if there are any."""
        tried = tried[:1] if tried[0].faults else tried  # So alternatives do not change the best.
        missing = [each for draft in tried for each in draft.faults if not each.is_forced]
        if not missing:
            return None
        tokenizer = self.task.tokenizer
        sides = _coverage(tokenizer.source), _coverage(tokenizer)
        retry = tried[0].sentence.with_constraints_for(
            missing, lambda t: all(s.covers(t) for s in sides)
        )
        return None if self._cuts(retry) else retry

    def _drafts(
        self,
        sentences: list[Sentence],
        prefixes: list[list[int]],
        is_constrained: bool = False,
        wants_whole_beam: bool = False,
    ) -> Steps[list[list[Draft]]]:
        tokenizer, request = self.task.tokenizer, self.task.source_prefix
        encoded = tokenizer.source.encode([sentence.shown for sentence in sentences])
        sources = [[*request, *tokens] for tokens in encoded]
        phrases = list(map(self._phrases, sentences)) if is_constrained else None
        results: list[list[Hypothesis]] = yield SearchRequest(
            sources, prefixes, phrases, wants_whole_beam
        )
        outputs = [
            (number, hypothesis) for number, each in enumerate(results) for hypothesis in each
        ]
        texts = [
            decode_copying_letters(tokenizer, hypothesis.tokens, sentences[number].known_texts())
            for number, hypothesis in outputs
        ]
        yield from self._fill_holes(texts, [sources[number] for number, _ in outputs])
        drafts: list[list[Draft]] = [[] for _ in sentences]
        for (number, hypothesis), text in zip(outputs, texts, strict=True):
            sentence = sentences[number]
            faults = sentence.missing(text) + sentence.out_of_order(text)
            drafts[number].append(Draft(sentence, text, hypothesis.score, faults))
        return drafts

    def _phrases(self, sentence: Sentence) -> list[Phrase]:
        tokenizer, phrases = self.task.tokenizer, list[Phrase]()
        forced = {each.shown: each.keeps_order for each in sentence.constraints if each.is_forced}
        for text in sorted(forced, key=lambda text: not forced[text]):
            tokens = tokenizer.encode([text])[0][:-1]
            if UNSPACED.match(text) and tokenizer.pieces[tokens[0]] == WORD_MARK:
                tokens = tokens[1:]
            if tokenizer.unknown_id not in tokens:
                phrases.append(Phrase(tokens, follows=forced[text] and bool(phrases)))
        return phrases

    def _fill_holes(self, texts: list[str], sources: list[list[int]]) -> Steps[None]:
        """Replace, in place, each letter that the model could not write with its likeliest."""
        tokenizer = self.task.tokenizer
        for _ in range(_MOST_HOLES):
            tried = [
                (number, letter)
                for number, text in enumerate(texts)
                if HOLE in text
                for letter in guess_letters(tokenizer, text, self.task.target_lang)
            ]
            if not tried:
                return
            variants = [texts[number].replace(HOLE, letter, 1) for number, letter in tried]
            targets = tokenizer.encode(variants)
            scores = yield ScoreRequest(
                [(sources[number], ids) for (number, _), ids in zip(tried, targets, strict=True)]
            )
            best = dict(guess for _, guess in sorted(zip(scores, tried, strict=True)))
            for number, letter in best.items():
                texts[number] = texts[number].replace(HOLE, letter.upper(), 1)

    def _align(self, wanted: list[tuple[list[Draft], int]]) -> Steps[None]:
        """Give weights, in place, to the draft of that rank in each of those lists."""
        task = self.task
        if not wanted:
            return
        pairs = [
            alignment.TextPair.of(task, ranked[rank].sentence.shown, ranked[rank].text)
            for ranked, rank in wanted
        ]
        prefix_length = len(task.source_prefix)
        summarize = functools.partial(alignment.token_alignment, prefix_length=prefix_length)
        aligned = yield AlignRequest([pair.tokens for pair in pairs], summarize)
        for (ranked, rank), pair, by_token in zip(wanted, pairs, aligned, strict=True):
            sentence = ranked[rank].sentence
            weights = pair.weights(by_token, sentence.origins(), len(sentence.text))
            ranked[rank] = ranked[rank]._replace(weights=weights)


def _runs_on(constrained: Draft, free: Draft) -> bool:
    """Whether a search has written far more than the free translation and its phrases need."""
    phrases = sum(len(each.shown) + 1 for each in constrained.sentence.constraints)
    return len(constrained.text) > 2 * (max(len(free.text), len(free.sentence.text)) + phrases)


@functools.lru_cache(maxsize=16)
def _coverage(tokenizer: Tokenizer) -> Coverage:
    def has(character: str) -> bool:
        tokens = tokenizer.encode([character])[0][:-1]
        if tokenizer.unknown_id in tokens or any(is_byte(tokenizer, token) for token in tokens):
            return False
        # Full-width punctuation may be rewritten, as the other language has its own anyway.
        return tokenizer.decode(tokens) == character or bool(UNSPACED.match(character))

    # A vocabulary of words has no list of characters.
    can_lack = tokenizer.kind == "subwords" and not tokenizer.spells_anything
    return Coverage(has if can_lack else lambda character: True)
