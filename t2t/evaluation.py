"""A predictor's scores on a corpus: the same code for validation and for `t2t eval`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from t2t.data.text import Pair, write_lines
from t2t.predictor import Predictor
from t2t.scoring import Scores


@dataclass(frozen=True)
class Evaluation:
    sources: list[str]
    references: list[str]
    translations: list[str]
    scores: Scores

    def samples(self, count: int = 3) -> str:
        picks = range(0, len(self.sources), -(-len(self.sources) // count))
        return "\n".join(
            f"  source       {self.sources[index]}\n"
            f"  translation  {self.translations[index]}\n"
            f"  reference    {self.references[index]}\n"
            for index in picks
        )

    @property
    def has_collapsed(self) -> bool:
        """Whether many different sources gave hardly any different translations.

        Only the openings count, as a model that repeats itself stops at each source's own limit.
        """
        translations, sources = (
            {line[:15] for line in lines} for lines in (self.translations, self.sources)
        )
        return 10 * len(translations) <= len(sources)

    def write(self, folder: Path, source_lang: str, target_lang: str) -> None:
        """With the sources and references, since TFDS gives a test set in an order of its own."""
        write_lines(folder / f"source.{source_lang}", self.sources)
        write_lines(folder / f"reference.{target_lang}", self.references)
        write_lines(folder / f"translation.{target_lang}", self.translations)


def evaluate(predictor: Predictor, pairs: Sequence[Pair]) -> Evaluation:
    sources, references = map(list, zip(*pairs, strict=True))
    translations = predictor.translate(sources, split=False)
    description = predictor.description
    scores = description.task.score(translations, references, description.decode.tokenize)
    return Evaluation(sources, references, translations, scores)
