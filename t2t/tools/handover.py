"""Making an export ready to hand over: its model card, and a check that the card's code works."""

import contextlib
import json
import re
import subprocess
import sys
import tempfile
import textwrap
import zipfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from t2t import __version__
from t2t.backends import devices
from t2t.config import ScoredSet
from t2t.data import corpora
from t2t.data.tokenizers.imported import NumberedTokenizer
from t2t.data.tokenizers.protocol import WORD_MARK
from t2t.errors import UserError
from t2t.evaluation import scoring
from t2t.inference.predictor import Predictor
from t2t.inference.trained_model import TrainedModel
from t2t.interop import exporting, importing, to_argos
from t2t.interop.tokenizer_files import distinct_pieces
from t2t.model.weights import merge_weights
from t2t.runs import run_corpora
from t2t.runs.model_folder import ModelMetadata
from t2t.runs.run_folder import Run
from t2t.runtime.console import muted, notice
from t2t.runtime.files import write_bytes
from t2t.tasks.task import Task
from t2t.text import languages
from t2t.tools.lineage import origin_of, published_ancestors

_RUNTIMES = {"transformers": ("transformers", "torch")}
_CHECKED_LINES, _CHECKED_TOKENS = 16, 8
_LEAST_AGREEMENT = 0.25  # A faulty export agrees on nothing. Rounding changes a few lines.
_CTRANSLATE2 = """\
import ctranslate2
import sentencepiece

source = sentencepiece.SentencePieceProcessor("source.spm")
target = sentencepiece.SentencePieceProcessor("target.spm")
translator = ctranslate2.Translator(".")


def translate(sentences, beam={beam}):
    sources = [{prefix!r} + pieces for pieces in source.encode(sentences, out_type=str)]
    limit = max(map(len, sources), default=0) + {extra_length}
    results = translator.translate_batch(sources, beam_size=beam, max_decoding_length=limit)
    return [target.decode(result.hypotheses[0]) for result in results]
"""
_TRANSFORMERS = """\
import torch
import transformers

tokenizer = transformers.AutoTokenizer.from_pretrained("."{languages})
model = transformers.AutoModelForSeq2SeqLM.from_pretrained(".")


def translate(sentences, beam={beam}):
    prefix, translations = tokenizer.convert_tokens_to_ids({prefix!r}), []
    for sentence in sentences:
        ids = torch.tensor([prefix + tokenizer(sentence).input_ids])
        (output,) = model.generate(ids, num_beams=beam{target})
        translations.append(tokenizer.decode(output, skip_special_tokens=True))
    return translations
"""
_WHISPER = """\
import numpy
import transformers

processor = transformers.AutoProcessor.from_pretrained(".")
model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(".")
sound = numpy.zeros(16_000, "float32")  # Put your recording here, at 16 kHz.
outputs = model.generate(**processor(sound, sampling_rate=16_000, return_tensors="pt"))
print(processor.batch_decode(outputs, skip_special_tokens=True))
"""
_ARGOS = """\
import argostranslate.package
import argostranslate.translate

argostranslate.package.install_from_path({package!r})


def translate(texts):
    return [argostranslate.translate.translate(text, {source!r}, {target!r}) for text in texts]
"""


def export(model: TrainedModel, name: str | None, format: str, int8: bool, folder: Path) -> None:
    """Write `model` and its card into `folder`, and check the result in the other runtime.

    `name` is the model's folder or Hugging Face name, if it has one.
    """
    run = Run.holding(name) if name else None
    predictor = Predictor(*model, devices.local_mesh(), "fp32")
    write_bytes(folder / "README.md", _card(predictor, run, format, int8).encode())
    exporting.write_export(*merge_weights(model.metadata, model.parameters), format, folder, int8)
    task = _in_first_direction(model.metadata.task)
    if not task.media and all(map(find_spec, _RUNTIMES.get(format, ["ctranslate2"]))):
        if task is not model.metadata.task:
            predictor = predictor.with_languages(task.source_lang, task.target_lang)
        _check(predictor, run, format, folder)


def _in_first_direction(task: Task) -> Task:
    """Return `task` with both languages chosen, for the example in a card."""
    if task.translates and not (task.source_lang and task.target_lang) and task.all_directions:
        return task.with_languages(*task.all_directions[0], "The model")
    return task


def _card(model: Predictor, run: Run | None, format: str, int8: bool) -> str:
    """Return README.md, with the header that the Hugging Face Hub reads."""
    metadata, task = model.metadata, _in_first_direction(model.metadata.task)
    directions = metadata.task.all_directions if task.translates else []
    tags = sorted({languages.code(side) for pair in directions for side in pair})
    header = {"library_name": "ctranslate2" if format == "argos" else format}
    header |= {"pipeline_tag": "translation"} if task.translates else {}
    front = [f"{key}: {value}" for key, value in header.items()]
    front += [f"language: {json.dumps(tags)}"] if tags else []
    named = [" to ".join(map(languages.full_name, pair)) for pair in directions]
    title = named[0] if len(named) == 1 else f"A model for {task.name}"
    shape = metadata.model
    about = (
        f"A Transformer of {shape.encoder_layers}+{shape.decoder_layers} layers and width "
        f"{shape.d_model}, with {'int8' if int8 else 'fp32'} weights, from t2t {__version__}."
    )
    if named[1:]:
        listed = ", ".join(named) if len(named) <= 20 else f"between {len(tags)} languages"
        about += f" It translates {_escape(listed)}."
    sections = {
        "Use": _usage(metadata, task, format),
        "Scores": _scores(model, run, int8),
        "Origin and licence": _origins(metadata, run),
    }
    body = [f"## {heading}\n\n{text}" for heading, text in sections.items()]
    return (
        "\n\n".join(["\n".join(["---", *front, "---"]), f"# {_escape(title)}", about, *body]) + "\n"
    )


def _escape(text: object) -> str:
    """Return a user's text so that Markdown shows it as it is."""
    return re.sub(r"([\\`*_<>\[\]|#&~!])", r"\\\1", " ".join(str(text).split()))


def _usage(metadata: ModelMetadata, task: Task, format: str) -> str:
    if task.media:
        return f"Run this in the model's folder.\n\n```python\n{_WHISPER}```"
    example = '\n\nprint(translate(["Put your text here."]))\n'
    if format == "argos":
        return (
            "Run this in the package's folder. LibreTranslate offers every package that Argos has "
            f"installed.\n\n```python\n{_snippet(metadata, task, format)}{example}```"
        )
    notes = [
        "Run this in the model's folder. Split text into sentences first."
        if task.translates
        else "Run this in the model's folder."
    ]
    if prefix := _prefix(task, format):
        notes.append(f"Each source must begin with the pieces {_escape(' '.join(prefix))}.")
    if task.translates and metadata.task.all_directions[1:]:
        pair = _escape(" to ".join(map(languages.full_name, (task.source_lang, task.target_lang))))
        where = "directions.json or config.json has the prefix for each direction"
        if format == "transformers" and task.tokenizer.marks_source_language:
            where = "change its two language codes for another direction"
        notes.append(f"The example is for {pair}: {where}.")
    return f"{' '.join(notes)}\n\n```python\n{_snippet(metadata, task, format)}{example}```"


def _prefix(task: Task, format: str) -> list[str]:
    """Return the pieces that the caller must put before each source."""
    tokenizer = task.tokenizer
    has_template = isinstance(tokenizer, NumberedTokenizer) and tokenizer.numbering.template
    if format == "transformers" and has_template:  # Its tokenizer adds those tokens itself.
        return []
    with contextlib.suppress(UserError):  # A model may lack languages, and so any prefix.
        prefix = getattr(task, "source_prefix", [])
        return [distinct_pieces(tokenizer.source)[token] for token in prefix]
    return []


def _snippet(metadata: ModelMetadata, task: Task, format: str) -> str:
    """Return Python that defines `translate`, to be run in the exported folder."""
    if format == "argos":
        source, target = to_argos.codes_of(task)
        return _ARGOS.format(package=to_argos.package_name(task), source=source, target=target)
    template = _TRANSFORMERS if format == "transformers" else _CTRANSLATE2
    fields = {"beam": metadata.decode.beam, "prefix": _prefix(task, format)}
    fields["extra_length"] = metadata.decode.extra_length
    return template.format(**fields, **_language_arguments(task))


def _language_arguments(task: Task) -> dict[str, str]:
    """Return the arguments that tell NLLB, M2M-100 or mBART in transformers their languages."""
    tokenizer = task.tokenizer
    if not tokenizer.marks_source_language or not (task.source_lang and task.target_lang):
        return {"languages": "", "target": ""}
    assert isinstance(tokenizer, NumberedTokenizer)
    labels = [
        str(languages.choose(x, tokenizer.languages)) for x in (task.source_lang, task.target_lang)
    ]
    source, target = (tokenizer.pieces[tokenizer.numbering.tags[label]] for label in labels)
    key = "decoder_start" if tokenizer.template.starts_from_target else "forced_bos"
    return {
        "languages": f", src_lang={source.strip('_')!r}",
        "target": f", {key}_token_id=tokenizer.convert_tokens_to_ids({target!r})",
    }


def _scores(model: Predictor, run: Run | None, int8: bool) -> str:
    """Describe the scores that `t2t eval` has saved for exactly this model."""
    if not (rows := list(_saved_scores(model, run)) if run else []):
        return "None were recorded. For a run, `t2t eval RUN` before the export records them."
    beam, rounding = model.metadata.decode.beam, " before rounding to int8" if int8 else ""
    return "\n".join([f"t2t measured these with a beam of {beam}{rounding}.\n", *rows])


def _saved_scores(model: Predictor, run: Run) -> Iterator[str]:
    for scored in _scored_sets(run):
        directed = model.with_languages(*scored.languages) if scored.is_one_of_directions else model
        origin = scoring.origin_of(directed, run.record().corpora.get(scored.key))
        results = (
            scoring.saved(directed, run.eval / scored.key, origin | {"precision": precision})
            for precision in ("float32", "bfloat16")
        )
        if not (result := next(filter(None, results), None)):
            continue
        names = result.task.score_names or {result.task.metric.lower(): result.task.metric}
        figures = [f"{names[key]} {getattr(result.scores, key):.2f}" for key in list(names)[:2]]
        what = _escape(f"{'test' if scored.split == 'test' else 'validation'} set {scored.label}")
        line = f"- On the {len(result.outputs):,} lines of its {what}: {', '.join(figures)}."
        if scored.split in origin_of(run).get("not_real", ()):
            line += " The references were made by a machine, and not by people."
        elif corpora.is_synthetic(scored.corpus):
            line += " That text is synthetic."
        signature = getattr(result.scores, "signature", "")
        yield line + (f" Signature: `{signature}`." if signature else "")


def _scored_sets(run: Run) -> list[ScoredSet]:
    return [each for split in ("test", "valid") for each in run_corpora.scored_sets(run, split)]


def _origins(metadata: ModelMetadata, run: Run | None) -> str:
    lines = []
    for role, origin in dict.fromkeys(published_ancestors(metadata.origin, run)):
        if not origin:
            lines.append(f"- It {role} a model that t2t cannot trace, so its licence is unknown.")
            continue
        repository = origin.partition("@")[0]
        licence = importing.licence_of(origin)
        terms = (
            f"whose licence is {_escape(licence)}" if licence else "whose page gives its licence"
        )
        lines.append(
            f"- It {role} [{_escape(origin)}](https://huggingface.co/{repository}), {terms}."
        )
    if lines:
        lines.append("\nThose terms may bind this model too.")
    elif run and not (origin_of(run) or run.config().train.init or run.config().distill.teacher):
        lines.append("It was trained from random weights.")
    elif run:
        lines.append("It comes from another model, which was trained from random weights.")
    else:
        lines.append("Its folder does not record how it was trained. Export its run to see that.")
    return "\n".join(lines) + " The licence of the training text may apply as well."


def _check(model: Predictor, run: Run | None, format: str, folder: Path) -> None:
    """Refuse an export whose greedy translations do not begin as t2t's do.

    An Argos package is checked in CTranslate2, which is what Argos runs.
    """
    metadata, task = model.metadata, model.metadata.task
    sources, runtime = _sample_sources(task, run), "ctranslate2" if format == "argos" else format
    with contextlib.ExitStack() as stack, muted(True):
        greedy = model.with_decode(metadata.decode.model_copy(update={"beam": 1}))
        try:
            ours = greedy.predict(sources, split=False, raw=True)
        except UserError as error:  # Such as a model that lacks its languages.
            unchecked = str(error).partition("\n")[0]
            stack.callback(notice, f"The export is not checked, as t2t cannot run it. {unchecked}")
            return
        if format == "argos":
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            folder = _as_ctranslate2(folder / to_argos.package_name(task), scratch)
        theirs = _run_snippet(_snippet(metadata, task, runtime), sources, folder, runtime)
    beginnings = (
        [ids[:_CHECKED_TOKENS] for ids in task.tokenizer.encode(x)] for x in (ours, theirs)
    )
    alike = [one == other for one, other in zip(*beginnings, strict=True)]
    if sum(alike) < _LEAST_AGREEMENT * len(alike):
        line = alike.index(False)
        raise UserError(
            f"The export is wrong: in {runtime}, only {sum(alike)} of {len(alike)} outputs begin "
            f"as t2t's do.\nFor {sources[line]!r}, t2t writes {ours[line]!r}, and {runtime} "
            f"{theirs[line]!r}."
        )
    same = sum(one == " ".join(other.split()) for one, other in zip(ours, theirs, strict=True))
    notice(f"Checked in {runtime}: {same} of {len(sources)} greedy outputs are the same as t2t's.")
    if same < len(sources):
        notice("Some differences are usual: int8 rounds, and a loop is cut at another length.")


def _sample_sources(task: Task, run: Run | None) -> list[str]:
    """Return a few of the run's validation or test sources, or else strings of known words."""
    for scored in _scored_sets(run) if run else ():
        with contextlib.suppress(UserError):  # The pairs may be lost.
            if run and scored.languages == (task.source_lang, task.target_lang):
                pairs = run_corpora.scored_pairs(run, scored)[0]
                return [source for source, _ in pairs if source][:_CHECKED_LINES]
    pieces = task.tokenizer.source.pieces
    words = [piece[1:] for piece in pieces if piece.startswith(WORD_MARK) and piece[1:].isalpha()]
    words = words[: 6 * _CHECKED_LINES] or ["a"]
    return list(filter(None, (" ".join(words[n::_CHECKED_LINES]) for n in range(_CHECKED_LINES))))


def _as_ctranslate2(package: Path, scratch: Path) -> Path:
    """Unpack an Argos package in `scratch`, and return a folder as for CTranslate2."""
    with zipfile.ZipFile(package) as archive:
        archive.extractall(scratch)
    folder = scratch / package.stem
    for side in "source", "target":
        (folder / "model" / f"{side}.spm").hardlink_to(folder / "sentencepiece.model")
    return folder / "model"


def _run_snippet(snippet: str, sources: list[str], folder: Path, runtime: str) -> list[str]:
    """Run a card's code in a process of its own, as its reader would, and return its outputs."""
    call = "\nimport json\nprint(json.dumps(translate(json.loads(input()), beam=1)))"
    done = subprocess.run(
        [sys.executable, "-c", snippet + call],
        input=json.dumps(sources),
        cwd=folder,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        cause = textwrap.shorten(done.stderr.strip().rpartition("\n")[2], 500)
        raise UserError(f"The export does not run in {runtime}: {cause}")
    return json.loads(done.stdout.splitlines()[-1])
