"""The answer to each kind of request. It knows nothing of HTTP but status codes."""

import base64
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from t2t.errors import UserError
from t2t.inference import attention_maps, translator
from t2t.localize import alignment, documents, protection
from t2t.localize import glossary as glossaries
from t2t.localize.documents import Document
from t2t.localize.glossary import Glossary
from t2t.localize.pipeline import Pipeline
from t2t.localize.report import Report
from t2t.localize.segments import Segment
from t2t.localize.translated import Translated
from t2t.serve import alternatives, codes, protocol, text_work, uploads
from t2t.serve.batcher import Batcher
from t2t.serve.directions import Direction, Directions
from t2t.serve.downloads import Downloads
from t2t.serve.protocol import HTTPError
from t2t.serve.service import Service
from t2t.tasks.translation import Translation
from t2t.text import languages
from t2t.text.sentences import abbreviations


class Answers:
    def __init__(
        self, services: Sequence[Service], most_requests: int, glossary: Path | None = None
    ) -> None:
        self._other = next((s for s in services if not isinstance(s.task, Translation)), None)
        if self._other and services[1:]:
            raise UserError(
                f"A model for {self._other.task.name} is served by itself, as requests are routed "
                "by their languages."
            )
        self.directions, self.downloads = Directions(services, glossary), Downloads()
        queues = [queue for service in services for queue in service.queues]
        # Loading these would hold up all requests, the first time that one needs them.
        tables: list[Callable[[], object]] = [languages.identifier, partial(abbreviations, "en")]
        self.batcher = Batcher(queues, most_requests, [] if self._other else tables)

    async def translate(self, question: protocol.TranslateRequest) -> dict[str, Any]:
        """Translate a text, or several."""

        self._check_languages(question)

        def read(text: str, pair: tuple[str, str] = ("", "")) -> Document:
            return documents.read(text, question.format, "The text", pair)

        routes = [self._direction(question, partial(read, text)) for text in question.texts]
        answers = [dict(detection) for _, detection in routes]
        for direction in {id(direction): direction for direction, _ in routes}.values():
            parsed = {
                number: read(question.texts[number], direction.languages)
                for number, (chosen, _) in enumerate(routes)
                if chosen is direction
            }
            wanted = min(1 + question.alternatives, direction.service.beam)
            sources = [segment for each in parsed.values() for segment in each.segments]
            results = iter(await _translations(direction, question, sources, wanted))
            for number, document in parsed.items():
                of_document = list(islice(results, len(document.segments)))
                fill = partial(_versions, document, of_document, wanted)
                answers[number] |= await text_work.run(len(document.text), fill)
        keys = {
            "translatedText": True,
            "alternatives": question.alternatives,
            "detectedLanguage": question.detects,
            "warnings": any(answer["warnings"] for answer in answers),
            "segments": any(answer["segments"]["left"] for answer in answers),
        }
        by_key = {key: [answer[key] for answer in answers] for key in filter(keys.get, keys)}
        return _as_asked(by_key, question)

    async def translate_file(self, question: protocol.FileRequest) -> dict[str, Any]:
        """Translate a document's text, and leave all else in it as it was."""
        name = PurePath(question.name.replace("\\", "/")).name
        format, size = question.format or uploads.format_of(name), len(question.file)

        def read(task: Translation | None) -> tuple[Document, str]:
            data = uploads.to_utf_8(question.file, name, question.encoding)
            return translator.parse(data, name, format, None, task)

        self._check_languages(question)
        direction, detection = await text_work.run(
            size, partial(self._direction, question, lambda: read(None)[0])
        )
        document, byte_order_mark = await text_work.run(size, partial(read, direction.task))
        results = await _translations(direction, question, document.segments, 1)
        text, account = await text_work.run(size, partial(_render, document, results, 0))
        path, (_, target) = PurePath(name), self.directions.codes_of(direction)
        token = self.downloads.add(f"{path.stem}.{target}{path.suffix}", byte_order_mark + text)
        address = {"translatedFileUrl": f"download_file/{token}"}
        return address | detection | {key: value for key, value in account.items() if value}

    async def sentences(self, question: protocol.SentencesRequest) -> dict[str, Any]:
        """A text's translation as its sentences' alternatives, and the text between them."""
        self._check_languages(question)
        read = partial(documents.read, question.q, "text", "The text", ("", ""))
        direction, _ = self._direction(question, read)
        wanted = min(1 + question.alternatives, direction.service.beam)
        (ranked,) = await _translations(direction, question, [question.q], wanted)
        split = partial(alternatives.split_by_sentence, question.q, ranked)
        source, _ = self.directions.codes_of(direction)
        return {"parts": await text_work.run(len(question.q), split), "source": source}

    async def attention(self, question: protocol.AttentionRequest) -> dict[str, Any]:
        """The attention maps for a sentence and its translation, with each weight as a byte."""
        self._check_languages(question)
        direction = self.directions.between(question.source, question.target)[0]
        task, read, written = direction.task, question.read, question.written
        pair = alignment.TextPair.of(task, read.text, written.text)
        if max(map(len, pair.tokens)) > (most := direction.service.most_attended):
            cause = f"Attention is shown for sentences of up to {most} subwords."
            raise HTTPError(413, f"This sentence is too long to draw. {cause}")
        weights = await direction.service.attention(task, *pair.tokens)
        maps = attention_maps.maps_of_texts(pair, (read.labels, written.labels), weights)
        return {
            kind: each._asdict() | {"shape": each.weights.shape, "weights": _bytes(each.weights)}
            for kind, each in maps.items()
        }

    async def predict(self, question: protocol.PredictRequest) -> dict[str, Any]:
        """Run the model on a text, whatever its task: for a label, a tree or a translation."""
        if self._other:
            return _as_asked(await self._other.predict(question.texts), question)
        direction = self.directions.only(question.target)
        pipeline = Pipeline(direction.task, direction.glossary)
        results = await direction.service.translate(pipeline, question.texts, 1)
        return _as_asked({"prediction": [ranked[0].text for ranked in results]}, question)

    async def detect(self, question: protocol.DetectRequest) -> list[dict[str, Any]]:
        """Tell a text's language, whether it is served or not."""
        language, chance = languages.identifier().classify(question.q[: languages.SAMPLE])
        return [{"language": codes.code_of(language), "confidence": round(100 * float(chance), 1)}]

    def _check_languages(self, question: protocol.BetweenLanguages) -> None:
        if self._other:
            raise HTTPError(400, f"This model is for {self._other.task.name}. Use /predict.")
        self.directions.between(None if question.detects else question.source, question.target)

    def _direction(
        self, question: protocol.BetweenLanguages, read: Callable[[], Document]
    ) -> tuple[Direction, dict[str, Any]]:
        """The direction for a request, and what the answer says of a language that was detected."""
        if not question.detects:
            return self.directions.between(question.source, question.target)[0], {}
        direction, chance = self.directions.detected(_words(read()), question.target)
        language, _ = self.directions.codes_of(direction)
        return direction, {
            "detectedLanguage": {"language": language, "confidence": round(100 * chance, 1)}
        }


async def _translations(
    direction: Direction,
    question: protocol.BetweenLanguages,
    texts: Sequence[str | Segment],
    wanted: int,
) -> list[list[Translated]]:
    glossary = direction.glossary
    if question.glossary:
        glossary = Glossary(glossaries.pairs_of(question.glossary, direction.languages), glossary)
    pipeline = Pipeline(direction.task, glossary, repeats_last=True)
    return await direction.service.translate(pipeline, texts, wanted)


def _versions(document: Document, results: list[list[Translated]], wanted: int) -> dict[str, Any]:
    """A document's best translation and its others. The n-th has the n-th of each segment."""
    versions = [_render(document, results, rank) for rank in range(wanted)]
    best, *others = dict.fromkeys(text for text, _ in versions)
    return {"translatedText": best, "alternatives": others, **versions[0][1]}


def _render(
    document: Document, results: list[list[Translated]], rank: int
) -> tuple[str, dict[str, Any]]:
    """A document with each segment's translation of that rank, and what the answer says of it."""
    warnings: list[str] = []
    report = Report(warnings.append)
    outcomes = [ranked[min(rank, len(ranked) - 1)].outcome for ranked in results]
    text, notices = document.render(outcomes, report), list[str]()
    report.finish(notices.append)
    left = [{"line": line, "reason": str(reason)} for line, reason in sorted(report.left)]
    segments = {"translated": report.translated, "left": left}
    summary = " ".join([report.summary, *notices])
    return text, {"warnings": warnings, "segments": segments, "summary": summary}


def _words(document: Document) -> str:
    """The start of a document's text without its markup, to tell its language by."""
    scans = map(protection.scan, document.segments)
    words = (piece for scanned in scans for piece in scanned.pieces if isinstance(piece, str))
    return " ".join(islice(words, languages.SAMPLE))


def _as_asked(answer: dict[str, list[Any]], question: protocol.TextRequest) -> dict[str, Any]:
    if isinstance(question.q, str):
        return {key: values[0] for key, values in answer.items()}
    return answer


def _bytes(weights: np.ndarray) -> str:
    return base64.b64encode(np.rint(255 * weights).astype(np.uint8).tobytes()).decode()
