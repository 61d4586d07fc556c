"""The handlers of the server's POST routes. They use nothing of HTTP except its status codes."""

import base64
import unicodedata
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from starlette.exceptions import HTTPException

from t2t.data.confidence import DOUBTFUL
from t2t.errors import UserError
from t2t.inference import attention_maps
from t2t.inference.dispatch import answer_lines, label_probabilities
from t2t.localize import alignment, documents, protection
from t2t.localize import glossary as glossaries
from t2t.localize.documents import Document
from t2t.localize.glossary import Glossary
from t2t.localize.pipeline import Pipeline
from t2t.localize.report import Report
from t2t.localize.segments import ATOM, Segment, plain_text
from t2t.localize.translated import Translated
from t2t.runtime.streams import encode_like
from t2t.serve import files, protocol
from t2t.serve.directions import Direction, Directions, code_of
from t2t.serve.files import Downloads
from t2t.serve.worker import Batcher, ModelWorker, run_text_work
from t2t.tasks.task import Task
from t2t.text import languages
from t2t.text.sentences import abbreviations

_UNSURE = "The model is unsure of this translation."


class TranslateRoutes:
    """The POST handlers. Each public coroutine serves /<its name>. /docs shows its docstring."""

    def __init__(
        self, workers: Sequence[ModelWorker], max_requests: int, glossary: Path | None = None
    ) -> None:
        self._other_task_worker = next((each for each in workers if not each.task.translates), None)
        if self._other_task_worker and workers[1:]:
            raise UserError(
                f"A model for {self._other_task_worker.task.name} must be served alone, because "
                "the server chooses among several models by a request's languages."
            )
        self.directions, self.downloads = Directions(workers, glossary), Downloads()
        queues = [queue for worker in workers for queue in worker.queues]
        # Load the language identifier and the abbreviations at the start. Otherwise the first
        # request that needs them would hold up all others.
        tables: list[Callable[[], object]] = [languages.identifier, partial(abbreviations, "en")]
        self.batcher = Batcher(queues, max_requests, [] if self._other_task_worker else tables)

    async def translate(self, request: protocol.TranslateRequest) -> dict[str, Any]:
        """Translate a text, or several."""
        self._check_languages(request)

        def read(text: str, pair: tuple[str, str] = ("", "")) -> Document:
            return documents.read(text, request.format, "The text", pair)

        routes = [self._choose_direction(request, partial(read, text)) for text in request.texts]
        answers = [dict(detection) for _, detection in routes]
        for direction in {id(direction): direction for direction, _ in routes}.values():
            parsed = {
                number: read(request.texts[number], direction.languages)
                for number, (chosen, _) in enumerate(routes)
                if chosen is direction
            }
            wanted = min(1 + request.alternatives, direction.worker.beam)
            sources = [segment for each in parsed.values() for segment in each.segments]
            results = iter(await _translate_segments(direction, request, sources, wanted))
            for number, document in parsed.items():
                of_document = list(islice(results, len(document.segments)))
                fill = partial(_render_versions, document, of_document, wanted)
                answers[number] |= await run_text_work(len(document.text), fill)
        keys = {
            "translatedText": True,
            "alternatives": request.alternatives,
            "detectedLanguage": request.detects,
            "warnings": any(answer["warnings"] for answer in answers),
            "segments": any(answer["segments"]["left"] for answer in answers),
        }
        by_key = {key: [answer[key] for answer in answers] for key in filter(keys.get, keys)}
        return _unwrap_single(by_key, request)

    async def translate_file(self, request: protocol.FileRequest) -> dict[str, Any]:
        """Translate a document's text, and leave all else in it as it was."""
        name = PurePath(request.name.replace("\\", "/")).name
        format, size = request.format or files.format_of(name), len(request.file)
        self._check_languages(request)
        decode = partial(files.decode_upload, request.file, name, request.encoding)
        read = partial(documents.read, await run_text_work(size, decode), format, name)
        choose = partial(self._choose_direction, request, partial(read, ("", "")))
        direction, detection = await run_text_work(size, choose)
        document = await run_text_work(size, partial(read, direction.languages))
        results = await _translate_segments(direction, request, document.segments, 1)
        text, report = await run_text_work(size, partial(_render, document, results, 0))
        path, (_, target) = PurePath(name), self.directions.codes_of(direction)
        content = encode_like(text, request.file)
        token = self.downloads.add(f"{path.stem}.{target}{path.suffix}", content)
        address = {"translatedFileUrl": f"download_file/{token}"}
        return address | detection | {key: value for key, value in report.items() if value}

    async def sentences(self, request: protocol.SentencesRequest) -> dict[str, Any]:
        """Translate a text. Return each sentence's alternatives and the text between sentences."""
        self._check_languages(request)
        read = partial(documents.read, request.q, "text", "The text", ("", ""))
        direction, _ = self._choose_direction(request, read)
        wanted = min(1 + request.alternatives, direction.worker.beam)
        (ranked,) = await _translate_segments(direction, request, [request.q], wanted)
        split = partial(_alternatives_by_sentence, request.q, ranked)
        source, _ = self.directions.codes_of(direction)
        return {"parts": await run_text_work(len(request.q), split), "source": source}

    async def attention(self, request: protocol.AttentionRequest) -> dict[str, Any]:
        """Return the attention maps of a sentence and its translation, one byte for each weight."""
        self._check_languages(request)
        direction = self.directions.between(request.source, request.target)[0]
        task, read, written = direction.task, request.read, request.written
        pair = alignment.TextPair.of(task, read.text, written.text)
        if max(map(len, pair.tokens)) > (most := direction.worker.max_attention_tokens):
            cause = f"Attention is shown for sentences of up to {most} subwords."
            raise HTTPException(413, f"This sentence is too long to draw. {cause}")
        weights = await direction.worker.attention(task, pair.tokens)
        maps = attention_maps.maps_of_texts(pair, (read.labels, written.labels), weights)
        return {
            kind: each._asdict()
            | {"shape": each.weights.shape, "weights": _encode_weights(each.weights)}
            for kind, each in maps.items()
        }

    async def predict(self, request: protocol.PredictRequest) -> dict[str, Any]:
        """Run the model on a text, whatever its task: for a label, a tree or a translation."""
        task: Task
        if worker := self._other_task_worker:
            task, glossary = worker.task, None
        else:
            direction = self.directions.only_into(request.target)
            worker, task, glossary = direction.worker, direction.task, direction.glossary
        steps_for = partial(answer_lines, task, glossary=glossary)
        results = await worker.run(task, steps_for, request.texts, wanted=1)
        answer: dict[str, list[Any]] = {"prediction": [best.text for best, *_ in results]}
        if task.labels:
            answer["probabilities"] = [label_probabilities(task, each) for each in results]
        return _unwrap_single(answer, request)

    async def detect(self, request: protocol.DetectRequest) -> list[dict[str, Any]]:
        """Detect a text's language, whether it is served or not."""
        language, chance = languages.identifier().classify(request.q[: languages.SAMPLE])
        return [{"language": code_of(language), "confidence": round(100 * float(chance), 1)}]

    def _check_languages(self, request: protocol.BetweenLanguages) -> None:
        if self._other_task_worker:
            name = self._other_task_worker.task.name
            raise HTTPException(400, f"This model is for {name}. Use /predict.")
        self.directions.between(None if request.detects else request.source, request.target)

    def _choose_direction(
        self, request: protocol.BetweenLanguages, read: Callable[[], Document]
    ) -> tuple[Direction, dict[str, Any]]:
        """Return the request's direction, and a `detectedLanguage` field if `source` is "auto"."""
        if not request.detects:
            return self.directions.between(request.source, request.target)[0], {}
        direction, chance = self.directions.detect(_sample_words(read()), request.target)
        language, _ = self.directions.codes_of(direction)
        return direction, {
            "detectedLanguage": {"language": language, "confidence": round(100 * chance, 1)}
        }


async def _translate_segments(
    direction: Direction,
    request: protocol.BetweenLanguages,
    texts: Sequence[str | Segment],
    wanted: int,
) -> list[list[Translated]]:
    glossary = direction.glossary
    if request.glossary:
        glossary = Glossary(glossaries.pairs_of(request.glossary, direction.languages), glossary)
    pipeline = Pipeline(direction.task, glossary, repeats_last=True)
    return await direction.worker.run(
        direction.task, lambda group, first: pipeline.steps(group), texts, wanted
    )


def _render_versions(
    document: Document, results: list[list[Translated]], wanted: int
) -> dict[str, Any]:
    """Render a document's best translation and its alternatives, as fields of the response.

    The n-th version of the document has the n-th translation of each segment.
    """
    versions = [_render(document, results, rank) for rank in range(wanted)]
    best, *others = dict.fromkeys(text for text, _ in versions)
    return {"translatedText": best, "alternatives": others, **versions[0][1]}


def _render(
    document: Document, results: list[list[Translated]], rank: int
) -> tuple[str, dict[str, Any]]:
    """Render a document from each segment's `rank`-th translation. Return the text and a report."""
    warnings: list[str] = []
    report = Report(warnings.append)
    outcomes = [ranked[min(rank, len(ranked) - 1)].outcome for ranked in results]
    text, notices = document.render(outcomes, report), list[str]()
    report.finish(notices.append)
    left = [{"line": line, "reason": str(reason)} for line, reason in sorted(report.left)]
    segments = {"translated": report.translated, "left": left}
    summary = " ".join([report.summary, *notices])
    return text, {"warnings": warnings, "segments": segments, "summary": summary}


def _sample_words(document: Document) -> str:
    """Return the start of a document's text without markup, as a sample for language detection."""
    scans = map(protection.scan, document.segments)
    words = (piece for scanned in scans for piece in scanned.pieces if isinstance(piece, str))
    return " ".join(islice(words, languages.SAMPLE))


def _unwrap_single(answer: dict[str, list[Any]], request: protocol.TextRequest) -> dict[str, Any]:
    """Unwrap each one-item list in `answer` if the request's `q` was a string and not a list."""
    if isinstance(request.q, str):
        return {key: values[0] for key, values in answer.items()}
    return answer


def _encode_weights(weights: np.ndarray) -> str:
    return base64.b64encode(np.rint(255 * weights).astype(np.uint8).tobytes()).decode()


def _alternatives_by_sentence(source: str, ranked: list[Translated]) -> list[Any]:
    """Split the `ranked` translations of `source` into alternatives by sentence, for the web page.

    The list has the text between sentences at even indices, and alternatives at odd ones.
    """
    versions = [translated.by_sentence() for translated in ranked]
    warnings = [translated.warnings_by_sentence() for translated in ranked]
    spellings = _Spellings(source)
    parts: list[Any] = [versions[0][0]]
    for number in range(len(ranked[0].drafts)):
        described: dict[str, dict[str, Any]] = {}
        for translated, texts, of_version in zip(ranked, versions, warnings, strict=True):
            if (text := texts[2 * number + 1]) not in described:
                views = _describe_sentence(translated, number, text, spellings)
                trust = translated.drafts[number].confidence
                warning = of_version[number] or (_UNSURE if trust < DOUBTFUL else None)
                described[text] = {"text": text, "warning": warning, "confidence": trust, **views}
        parts += [list(described.values()), versions[0][2 * number + 2]]
    return parts


class _Spellings:
    """Maps words whose case or accents a model changed back to their spelling in a user's text."""

    def __init__(self, text: str) -> None:
        self._words = dict.fromkeys(ATOM.findall(text))
        self._by_folded = {_fold(word): word for word in self._words}

    def labels_for(self, model_text: str) -> dict[str, str]:
        changed = (word for word in ATOM.findall(model_text) if word not in self._words)
        return {word: label for word in changed if (label := self._by_folded.get(_fold(word)))}


def _fold(word: str) -> str:
    """Return `word` in lower case and without accents."""
    signs = unicodedata.normalize("NFKD", word.casefold())
    return "".join(sign for sign in signs if not unicodedata.combining(sign))


def _describe_sentence(
    translated: Translated, number: int, text: str, source_spellings: _Spellings
) -> dict[str, Any]:
    """Return sentence `number` as the user wrote it, as the model read it, and as translated."""
    draft, masked = translated.drafts[number], translated.source

    def original(start: int, end: int) -> str:
        places = range(draft.sentence.start + start, draft.sentence.start + end)
        return plain_text(masked.spans.get(place, masked.text[place]) for place in places)

    shown, slots = draft.sentence.shown, draft.sentence.constraints
    read = {slot.shown: original(slot.start, slot.end) for slot in slots}
    written = {slot.shown: slot.span.text for slot in slots if slot.span}
    return {
        "original": original(0, len(draft.sentence.text)),
        "read": {"text": shown, "labels": source_spellings.labels_for(shown) | read},
        "written": {
            "text": draft.text,
            "labels": _Spellings(text).labels_for(draft.text) | written,
        },
    }
