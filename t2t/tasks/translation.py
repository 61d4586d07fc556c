"""The task of translating: choosing a direction, and turning lines into sources and back."""

from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, pairwise, product
from typing import TYPE_CHECKING, Self

from t2t.config import DataConfig
from t2t.data.text import Pair
from t2t.data.tokenizers.imported import ByteLevelTokenizer
from t2t.data.tokenizers.protocol import Tokenizer, starts_character, starts_word
from t2t.data.tokenizers.subword import SentencePieceTokenizer
from t2t.errors import UserError
from t2t.runtime.console import notice, notice_once
from t2t.tasks.task import Task, TextTask, check_lengths
from t2t.tasks.text_to_text import TextToText
from t2t.text import languages, sentences

if TYPE_CHECKING:
    from t2t.metrics import Scores


class Translation(TextTask):
    """Translation by a model of one direction, of several, or of any pair of its languages."""

    name, output_name, metric = "translation", "translation", "BLEU"
    score_names = {"bleu": "sacreBLEU", "chrf": "chrF", "bleu_paper": "paper-style BLEU"}
    translates = True

    def as_translation(self) -> "Translation":
        return self

    def source_prefixes(self) -> dict[Pair, list[int]]:
        pairs = self.all_directions or ([("en", self.target_lang)] if self.target_lang else [])
        if self.prompt is not None:
            return dict.fromkeys(pairs, self.source_prefix)
        return {pair: self.tokenizer.task_prefix(*pair) for pair in pairs}

    @property
    def _targets(self) -> list[str]:
        """The languages that the model is known to write."""
        return list(self.choices or filter(None, [self.target_lang]))

    @property
    def all_directions(self) -> list[Pair]:
        if self._is_many_to_many:
            sources = [self.source_lang] if self.source_lang else self.choices
            pairs = product(sources, [self.target_lang] if self.target_lang else self.choices)
            return [(source, target) for source, target in pairs if source != target]
        others = self.directions or (self.tokenizer.directions if self.choices else ())
        known = [(self.source_lang, target) for target in (self.target_lang, *self.choices)]
        return list(dict.fromkeys(pair for pair in (*known, *others) if all(pair)))

    @property
    def _is_many_to_many(self) -> bool:
        return bool(self.choices) and self.tokenizer.marks_source_language

    @classmethod
    def extend_tokenizer(
        cls, tokenizer: Tokenizer, data: DataConfig, pairs: Callable[[], Iterable[Pair]], where: str
    ) -> Tokenizer:
        """Return `tokenizer` set to the target language, with any language tokens that it needs."""
        targets = list(dict.fromkeys(target for _, target in data.directions or [data.languages]))
        if isinstance(tokenizer, SentencePieceTokenizer) and (
            data.directions or tokenizer.language_tokens
        ):
            tokenizer = tokenizer.with_language_tokens(targets)
        if isinstance(tokenizer, ByteLevelTokenizer):
            # With a leading space, a word has the same tokens at the start of a sentence as later.
            tokenizer = tokenizer.with_numbering(leading_space=True)
        tokenizer = tokenizer.in_language(data.target_lang)
        asked = [(data.source_lang, target) for target in targets]
        ways = {(*tokenizer.task_prefix(*pair), tokenizer.framing(*pair).opening) for pair in asked}
        if len(ways) < len(targets):
            raise UserError(
                f"This vocabulary has no separate token or prefix for each of {', '.join(targets)}."
                "\nTo learn a new vocabulary with train.init, set "
                "train.new_vocabulary=true."
            )
        return tokenizer

    def with_languages(
        self, source_lang: str | None, target_lang: str | None, model: object
    ) -> Self:
        """Return this task set to the given languages. Refuse a language that the model lacks."""
        for spelling in filter(None, (source_lang, target_lang)):
            languages.check_one(spelling)
        # The user's T5 prompt may ask for any language, so accept the languages as given.
        if self.prompt is not None:
            source, target = source_lang or self.source_lang, target_lang or self.target_lang
            return replace(self, source_lang=source, target_lang=target, choices=(), directions=())
        if self.directions:
            return self._with_trained_direction((source_lang, target_lang), model)
        if self._is_many_to_many:
            return self._with_any_pair(source_lang, target_lang, model)
        directions = self.tokenizer.directions if self.choices else ()
        other = languages.nearest(source_lang or self.source_lang, [pair[0] for pair in directions])
        if other and other != self.source_lang:
            choices = tuple(target for source, target in directions if source == other)
            only = "" if choices[1:] else choices[0]
            task = replace(self, source_lang=other, target_lang=only, choices=choices)
            return task.with_languages(None, target_lang, model)
        sources = [self.source_lang] if self.source_lang else []

        def pick(asked: str | None, default: str, known: list[str]) -> str:
            picked = languages.nearest(asked, known) if asked and known else asked or default
            if picked is None:
                raise UserError(
                    f"{model} translates from {self.source_lang or 'its languages'} to "
                    f"{', '.join(self._targets) or 'its languages'} only."
                    + (
                        "\nIf it has learned another direction, give that task prefix to --prompt."
                        if directions
                        else ""
                    )
                )
            return picked

        return replace(
            self,
            source_lang=pick(source_lang, self.source_lang, sources),
            target_lang=pick(target_lang, self.target_lang, self._targets),
        )

    def _with_any_pair(
        self, source_lang: str | None, target_lang: str | None, model: object
    ) -> Self:
        """Return this task set to the given languages, for a many-to-many model such as NLLB."""

        def chosen(asked: str | None, default: str) -> str:
            if not asked:
                return default
            if not (language := languages.choose(asked, self.choices)):
                raise UserError(f"{model} does not know {asked}. It has {', '.join(self.choices)}.")
            return language

        source, target = map(
            chosen, (source_lang, target_lang), (self.source_lang, self.target_lang)
        )
        if target_lang and languages.differ_in_script(target_lang, target):
            raise UserError(
                f"{model} has only {target}, which is usually in another script than {target_lang}."
                f"\nTo accept that script, ask for {target}."
            )
        tokenizer = self.tokenizer.in_language(target) if target else self.tokenizer
        return replace(self, tokenizer=tokenizer, source_lang=source, target_lang=target)

    def _with_trained_direction(self, asked: tuple[str | None, str | None], model: object) -> Self:
        """Return this task set to the trained direction that matches the `asked` languages.

        The source or the target language is left empty if several still match.
        """
        matches = list(self.directions)
        for side, spelling in enumerate(asked):
            if spelling:
                language = languages.nearest(spelling, [pair[side] for pair in matches] or [""])
                matches = [pair for pair in matches if pair[side] == language]
        if not matches:
            raise UserError(f"{model} translates {self._list_directions(self.directions)} only.")
        for side, chosen in enumerate((self.source_lang, self.target_lang)):
            matches = [pair for pair in matches if pair[side] == chosen] or matches
        source, target = ({pair[side] for pair in matches} for side in (0, 1))
        return replace(
            self,
            source_lang=source.pop() if len(source) == 1 else "",
            target_lang=target.pop() if len(target) == 1 else "",
        )

    @staticmethod
    def _list_directions(directions: Iterable[Pair]) -> str:
        return ", ".join(map(" to ".join, directions))

    @cached_property
    def source_prefix(self) -> list[int]:
        """The tokens that precede each source. Raises if a needed language is not chosen yet."""
        if self.directions and not (self.source_lang and self.target_lang):
            raise UserError(
                f"Choose a direction, among {self._list_directions(self.directions)}.\n"
                "Give --from and --to, or in Python source_lang= and target_lang=."
            )
        if self.tokenizer.marks_source_language:
            if not (self.source_lang and self.target_lang):
                raise UserError(
                    "This model must be told both languages.\n"
                    "Give --from and --to, or in Python source_lang= and target_lang=."
                )
            return self.tokenizer.task_prefix(self.source_lang, self.target_lang)
        if self.prompt is not None:
            return self.tokenizer.source.encode([self.prompt])[0][:-1]
        source_lang = self.source_lang or "en"
        if not self.target_lang and (self.choices or self._needs_a_target):
            among = f", among {', '.join(self.choices)}" if self.choices else ""
            raise UserError(f"Choose the target language{among}: --to, or in Python target_lang=.")
        return self.tokenizer.task_prefix(source_lang, self.target_lang)

    @cached_property
    def may_copy(self) -> bool:
        """Whether a right translation may equal its source, as from en-US to en-GB."""
        return languages.code(self.source_lang) == languages.code(self.target_lang) != ""

    def check_direction(self) -> None:
        _ = self.source_prefix

    @property
    def input_name(self) -> str:
        return self.source_lang or "text"

    def for_prediction(self) -> Task:
        """Return a text-to-text task for a T5 that has no target language, or else this task."""
        tokenizer = self.tokenizer
        if self.target_lang or self.directions or not tokenizer.takes_prompts:
            return self
        prompt = self.prompt
        if prompt is None:
            if tokenizer.languages:
                return self
            if self.choices or self._needs_a_target:
                notice_once("Without --to, each line is the model's whole prompt.")
                prompt = ""
        task = TextToText(tokenizer, "source", "target", self.max_length, prompt=prompt)
        return self if "translat" in tokenizer.decode(task.source_prefix).lower() else task

    @property
    def _needs_a_target(self) -> bool:
        """Whether the task prefix depends on the target language, tested with two languages."""
        prefix_for = partial(self.tokenizer.task_prefix, self.source_lang or "en")
        return prefix_for("en") != prefix_for("sw")

    def encode(
        self, lines: Sequence[str], split: bool = False, first: int = 1
    ) -> list[list[list[int]]]:
        """Tokenize each line into sources. Cut an overlong sentence into several, with a notice."""
        texts = [sentences.split(line, self.source_lang) if split else [line] for line in lines]
        tokens = iter(self.tokenizer.source.encode(list(chain.from_iterable(texts))))
        encoded = [[list(self._cut(next(tokens)[:-1])) for _ in line_texts] for line_texts in texts]
        too_long = [
            n
            for n, line_parts in enumerate(encoded, first)
            if any(parts[1:] for parts in line_parts)
        ]
        self._report_cuts(too_long, first, len(lines))
        return [list(chain.from_iterable(line_parts)) for line_parts in encoded]

    def encode_prefixes(
        self, prefixes: Sequence[str], inputs: Sequence[Sized], first: int
    ) -> list[list[int]]:
        """Return the tokens that each source's translation must begin with, from a prefix per line.

        `inputs` holds each line's sources. A line's prefix applies to its first source only.
        """
        encoded = self.tokenizer.encode(prefixes)
        check_lengths("prefix", encoded, self.max_length, first)
        lines = zip(encoded, inputs, strict=True)
        return [[] if part else ids[:-1] for ids, parts in lines for part in range(len(parts))]

    def render(self, line: str, outputs: Sequence[list[int]]) -> str:
        return sentences.join(map(self.tokenizer.decode, outputs))

    def has_collapsed(self, sources: Sequence[str], outputs: Sequence[str]) -> bool:
        """Whether different sources got nearly the same translation, as after failed training.

        Only the first characters are compared, because a repeating output is cut off at a length
        that depends on its source.
        """
        read, written = ({line[:15] for line in lines} for lines in (sources, outputs))
        return 10 * len(written) <= len(read)

    def score(
        self, outputs: Sequence[str], references: Sequence[str], tokenize: str | None
    ) -> "Scores":
        from t2t.metrics import score  # Late, because sacreBLEU is slow to import.

        return score(outputs, references, language=self.target_lang or None, tokenize=tokenize)

    def cut_positions(self, ids: list[int]) -> Iterator[int]:
        """Yield where to cut a long source: between words if possible, else between characters."""
        start = 0
        while (end := start + self.max_text_tokens) < len(ids):
            places = range(end, start + self.max_text_tokens // 2, -1)
            good_places = (
                place
                for starts in (starts_word, starts_character)
                for place in places
                if starts(self.tokenizer.source, ids[place])
            )
            yield (start := next(good_places, end))

    def _report_cuts(self, too_long: Sequence[int], first: int, count: int) -> None:
        """Tell the user which lines had an overlong sentence that was translated in parts."""
        if too_long:
            notice(
                f"Text of more than {self.max_length} tokens is translated in parts: "
                f"{len(too_long):,} of lines {first:,} to {first + count - 1:,}, "
                f"the first being line {too_long[0]:,}."
            )

    def _cut(self, ids: list[int]) -> Iterator[list[int]]:
        for start, end in pairwise([0, *self.cut_positions(ids), len(ids)]):
            if start < end:
                yield [*self.source_prefix, *ids[start:end], self.tokenizer.source.end_id]
