"""Translating real text: everything between a user's line and the model's tokens, and back.

`Pipeline.steps` never calls a model. It yields requests, as `t2t.decoding.requests` explains, so
the commands, Python and the server all run this same code.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

import regex

from t2t.data.confidence import confidence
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
from t2t.tasks.translation import Translation
from t2t.text import languages
from t2t.text.sentences import UNSPACED

_MAX_CONSTRAINED_SEARCHES = 2  # Forcing one term can lose another, which the next search forces.
# If the best hypothesis only copies its source, a real translation replaces it unless its score is
# lower by more than this margin per word, counting at most `_MAX_COUNTED_WORDS` words.
_SCORE_MARGIN_PER_WORD, _MAX_COUNTED_WORDS = 0.45, 5
_MAX_FILLED_HOLES = 4  # How many unknown tokens in one translation get a guessed letter.
_MAX_NESTING = 8  # Levels of segments within segments, such as the branches of ICU messages.


@dataclass(frozen=True)
class Pipeline:
    """Translates text with markup: masks its protected spans, translates, and restores the spans.

    A sentence's *drafts* are the model's translations of that sentence, listed best first.
    """

    task: Translation
    glossary: Glossary | None = None
    split: bool = True
    """Whether a segment is translated sentence by sentence."""
    align: bool = False
    """Whether to align every sentence, and not only those with tags to place."""
    repeats_last: bool = False
    """Whether a text's n-best list is as long as the longest n-best list of its sentences.

    If so, sentences with shorter lists repeat their last entry. If not, the shortest list decides.
    """

    def steps(
        self,
        texts: Sequence[str | Segment],
        prefixes: Sequence[str] | None = None,
        first: int = 1,
    ) -> Steps[list[list[Translated]]]:
        """Return each text's n-best translations. The n-th joins its sentences' n-th hypotheses.

        If a translation breaks the text's markup, the text is translated again in smaller parts,
        and as a last resort is left untranslated. `prefixes` has a forced beginning for each
        translation. `first` is the line number of the first text, for messages.
        """
        syntax = Syntax(languages=(self.task.source_lang, self.task.target_lang))
        level = [Segment(text, syntax) if isinstance(text, str) else text for text in texts]
        scans: list[protection.Scanned] = []
        for _ in range(_MAX_NESTING):
            scans += map(protection.scan, level)
            level = [inner for each in scans[len(scans) - len(level) :] for inner in each.inner]
        all_prefixes = None if prefixes is None else [*prefixes, *[""] * (len(scans) - len(texts))]

        results: dict[int, list[Translated]] = {}
        splittings = dict(enumerate(map(protection.Scanned.splittings, scans)))
        while tried := {
            n: pieces for n, each in splittings.items() if (pieces := next(each, None)) is not None
        }:
            found = yield from self._translate_splittings(
                [(scans[number], pieces) for number, pieces in tried.items()],
                all_prefixes and [all_prefixes[number] for number in tried],
                first,
            )
            for number, (best, *others) in zip(tried, found, strict=True):
                if best.keeps_structure:
                    results[number] = [best, *(each for each in others if each.keeps_structure)]
                    del splittings[number]
                else:
                    cells = [cell._replace(sentence=None) for cell in best.cells[:1]]
                    results[number] = [replace(best, drafts=[], cells=cells, has_failed=True)]

        by_segment: dict[Segment, Translated] = {}
        # Go backwards: a nested segment is listed after its parent, which needs its translation.
        for number in reversed(range(len(scans))):
            if inner := {
                each: by_segment[each] for each in scans[number].inner if each in by_segment
            }:
                results[number] = [replace(each, inner=inner) for each in results[number]]
            by_segment[scans[number].segment] = results[number][0]
        return [results[number] for number in range(len(texts))]

    def _translate_splittings(
        self,
        texts: list[tuple[protection.Scanned, list[Piece]]],
        prefixes: Sequence[str] | None,
        first: int,
    ) -> Steps[list[list[Translated]]]:
        """Return the n-best translations of each (scanned segment, pieces) pair in `texts`.

        The pieces are one of the ways to split the segment that `Scanned.splittings` yields.
        """
        coverage = _coverage_of(self.task.tokenizer.source)
        masked = [mask(pieces, coverage) for _, pieces in texts]
        for text, (scanned, _) in zip(masked, texts, strict=True):
            text.is_singular = scanned.segment.syntax.is_singular
        by_line = self._split_sentences(masked, prefixes)
        sentences = [sentence for of_line in by_line for sentence in of_line]
        forced: list[list[int]] = [[]] * len(sentences)
        if prefixes is not None:
            forced = self.task.encode_prefixes(prefixes, by_line, first)
        drafts = yield from self._search_with_retries(sentences, forced)
        owners = [number for number, of_line in enumerate(by_line) for _ in of_line]
        sources = [masked[number] for number in owners]
        syntaxes = [texts[number][0].segment.syntax for number in owners]
        yield from self._replace_copies(
            [each for each, syntax in zip(drafts, syntaxes, strict=True) if syntax.markup != "text"]
        )
        to_align = [
            (ranked, rank)
            for ranked, text in zip(drafts, sources, strict=True)
            for rank, (sentence, *_, faults, weights) in enumerate(ranked)
            if weights is None
            and (self.align or faults or text.has_tags_within(sentence.start, sentence.end))
        ]
        yield from self._align(to_align)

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

    def _split_sentences(
        self, masked: list[Masked], prefixes: Sequence[str] | None
    ) -> list[list[Sentence]]:
        """Split each text into sentences, and cut any sentence that is too long for the model."""

        def sentence(line: int, start: int, end: int) -> Sentence:
            keeps_case = bool(prefixes and any(prefixes[line : line + 1]))
            return Sentence.of(masked[line], start, end, self.glossary, keeps_case)

        def parts(line: int, whole: Sentence) -> list[Sentence]:
            if not (cuts := self._cut_positions(whole)):
                return [whole]
            starts, ends = [0, *cuts], [*cuts, len(whole.text)]
            ranges = (
                (whole.start + start, whole.start + start + len(whole.text[start:end].rstrip()))
                for start, end in zip(starts, ends, strict=True)
            )
            cut = (part for a, b in ranges if a < b for part in parts(line, sentence(line, a, b)))
            return [replace(part, is_a_part=True) for part in cut]

        by_line = [
            [sentence(line, *span) for span in text.sentences(self.task.source_lang, self.split)]
            for line, text in enumerate(masked)
        ]
        # Nearly all sentences fit, and tokenizing them together shows that far sooner.
        shown = [each.shown for of_line in by_line for each in of_line]
        most, sizes = self.task.max_text_tokens, map(len, self.task.tokenizer.source.encode(shown))
        return [
            [
                part
                for whole, size in zip(of_line, sizes, strict=False)
                for part in ([whole] if size - 1 <= most else parts(line, whole))
            ]
            for line, of_line in enumerate(by_line)
        ]

    def _cut_positions(self, sentence: Sentence) -> list[int]:
        """Return the indices in `sentence.text` at which to cut it, so each part fits the model."""
        shown, most = sentence.shown, self.task.max_text_tokens
        if len(self.task.tokenizer.source.encode([shown])[0]) - 1 <= most:
            return []
        tokens, spans = alignment.located(self.task.tokenizer.source, shown)
        places = sentence.origins()[[spans[cut][0] for cut in self.task.cut_positions(tokens)]]
        return sorted(set(places.tolist()) - {0})

    def _search_with_retries(
        self, sentences: list[Sentence], prefixes: list[list[int]]
    ) -> Steps[list[list[Draft]]]:
        """Search, then retry with constraints where a glossary term or a placeholder is missing.

        Most translations are complete anyway, and so keep the plain search's speed and result. In a
        retry, the source has each missing term already translated, because a constraint alone does
        not tell the model where the term belongs.
        """
        drafts = yield from self._search(sentences, prefixes)
        free, latest = list(drafts), dict(enumerate(drafts))
        for _ in range(_MAX_CONSTRAINED_SEARCHES):
            retries = {
                number: retry
                for number, tried in latest.items()
                if any(draft.faults for draft in drafts[number])
                and (retry := self._constrain(tried))
            }
            if not retries:
                break
            forced = [prefixes[number] for number in retries]
            more = yield from self._search(list(retries.values()), forced, is_constrained=True)
            # A search finds nothing if its phrases do not fit in the longest output allowed.
            latest = {
                number: kept
                for number, found in zip(retries, more, strict=True)
                if (
                    kept := [
                        draft for draft in found if not _is_far_too_long(draft, free[number][0])
                    ]
                )
            }
            for number, others in latest.items():
                best, *rest = drafts[number]
                pool = [best, *others, *rest] if best.faults else [best, *rest, *others]
                ranked = sorted(pool, key=lambda draft: len(draft.faults))
                drafts[number] = ranked[: len(drafts[number])]
        return (yield from self._choose_likelier(free, drafts))

    def _choose_likelier(
        self, free: list[list[Draft]], constrained: list[list[Draft]]
    ) -> Steps[list[list[Draft]]]:
        """Pick, for each sentence, the `free` or `constrained` translations by the model's score.

        A weak model that is forced to write a word may garble the rest of the sentence. The best
        unconstrained translation is scored after its missing spans are inserted by alignment.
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
        for number, ((sentence, text, *_, weights), *_) in rivals:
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
        """Replace a best hypothesis that only copies its source with a translation about as likely.

        Models copy headings and labels, as their corpora did. Names stay copied, because their
        translations are far less likely. Single words stay copied, because their other hypotheses
        are mostly wrong. The lists in `drafts` are changed in place.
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
        beams = yield from self._search(sentences, [[]] * len(copies), wants_whole_beam=True)
        for ranked, beam in zip(copies, beams, strict=True):
            copy, own = ranked[0], words(ranked[0].text)
            lowest_score = copy.score - _SCORE_MARGIN_PER_WORD * min(len(own), _MAX_COUNTED_WORDS)
            for rival in beam:
                is_faultless = not rival.faults and not report.number_mismatch(
                    copy.text, rival.text
                )
                if (
                    is_faultless
                    and rival.score > lowest_score
                    and set(words(rival.text)) - set(own)
                ):
                    ranked[:] = [rival, *ranked][: len(ranked)]
                    break

    def _constrain(self, tried: list[Draft]) -> Sentence | None:
        """Return the sentence to search again, with the constraints that `tried` miss now forced.

        `tried` are one sentence's drafts. Returns None if no unforced constraint is missing, or if
        the new input would be too long for the model.
        """
        # If the best draft misses constraints, force only those. Otherwise the best translation
        # would depend on how many alternatives the user asked for.
        tried = tried[:1] if tried[0].faults else tried
        missing = [each for draft in tried for each in draft.faults if not each.is_forced]
        if not missing:
            return None
        tokenizer = self.task.tokenizer
        sides = _coverage_of(tokenizer.source), _coverage_of(tokenizer)
        retry = tried[0].sentence.with_constraints_for(
            missing, lambda t: all(s.covers(t) for s in sides)
        )
        return None if self._cut_positions(retry) else retry

    def _search(
        self,
        sentences: list[Sentence],
        prefixes: list[list[int]],
        is_constrained: bool = False,
        wants_whole_beam: bool = False,
    ) -> Steps[list[list[Draft]]]:
        """Run one search, and return each sentence's hypotheses as decoded and checked `Draft`s."""
        tokenizer, source_prefix = self.task.tokenizer, self.task.source_prefix
        encoded = tokenizer.source.encode([sentence.shown for sentence in sentences])
        sources = [[*source_prefix, *tokens] for tokens in encoded]
        phrases = list(map(self._forced_phrases, sentences)) if is_constrained else None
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
            tokens, score, log_probability = hypothesis
            trust = confidence(
                sentence.shown, text, encoded[number], tokens, log_probability, self.task.may_copy
            )
            drafts[number].append(Draft(sentence, text, score, trust, faults))
        return drafts

    def _forced_phrases(self, sentence: Sentence) -> list[Phrase]:
        """Tokenize the phrases that the search must write. Those with a fixed order come first."""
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
        """Replace the unknown tokens (`HOLE`) in `texts`, in place, with the likeliest capitals."""
        tokenizer = self.task.tokenizer
        for _ in range(_MAX_FILLED_HOLES):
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

    def _align(self, to_align: list[tuple[list[Draft], int]]) -> Steps[None]:
        """Add alignment weights to `drafts[rank]`, in place, for each (drafts, rank) given."""
        task = self.task
        if not to_align:
            return
        pairs = [
            alignment.TextPair.of(task, ranked[rank].sentence.shown, ranked[rank].text)
            for ranked, rank in to_align
        ]
        prefix_length = len(task.source_prefix)
        summarize = functools.partial(alignment.token_alignment, prefix_length=prefix_length)
        aligned = yield AlignRequest([pair.tokens for pair in pairs], summarize)
        for (ranked, rank), pair, by_token in zip(to_align, pairs, aligned, strict=True):
            sentence = ranked[rank].sentence
            weights = pair.weights(by_token, sentence.origins(), len(sentence.text))
            ranked[rank] = ranked[rank]._replace(weights=weights)


def _is_far_too_long(constrained: Draft, free: Draft) -> bool:
    """Whether `constrained` is over twice as long as the `free` draft plus the forced phrases."""
    phrases = sum(len(each.shown) + 1 for each in constrained.sentence.constraints)
    return len(constrained.text) > 2 * (max(len(free.text), len(free.sentence.text)) + phrases)


@functools.lru_cache(maxsize=16)
def _coverage_of(tokenizer: Tokenizer) -> Coverage:

    def has(character: str) -> bool:
        tokens = tokenizer.encode([character])[0][:-1]
        if tokenizer.unknown_id in tokens or any(is_byte(tokenizer, token) for token in tokens):
            return False
        # Full-width punctuation counts as known even if the tokenizer normalizes it, because the
        # translation uses the target language's punctuation anyway.
        return tokenizer.decode(tokens) == character or bool(UNSPACED.match(character))

    # Only a subword vocabulary can be tested character by character. With any other, every
    # character counts as known.
    can_lack = tokenizer.kind == "subwords" and not tokenizer.spells_anything
    return Coverage(has if can_lack else lambda character: True)
