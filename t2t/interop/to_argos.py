"""Exporting a model as a package that Argos Translate and LibreTranslate install.

A package is a zip archive with a CTranslate2 folder, a SentencePiece model and `metadata.json`.
Argos would download a model to split sentences, so the package brings a small one of its own.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import regex

from t2t.data.tokenizers.imported import SOURCE_FILE, TARGET_FILE
from t2t.errors import needs_extra
from t2t.interop import to_ctranslate2
from t2t.parameters import Parameters
from t2t.runs.model_folder import ModelMetadata
from t2t.runtime.files import write_bytes
from t2t.tasks.task import Task
from t2t.text import languages

_OWN_CODES = {"zh-Hant": "zt", "zh-TW": "zt", "pt-BR": "pb"}  # Argos has two letters for each.
_USUAL_CODES = {"no": "nb", "fil": "tl"}
# The splitter's classes of characters. Padding and all other characters come before them.
_CLASSES = {
    "space": " ",
    "stop": "[.!?]",
    "other stop": r"[\p{Sentence_Terminal}--[.!?၊．]]",
    "lower": r"\p{Ll}",
    "upper or digit": r"[\p{Lu}\p{Nd}]",
}
_REACH = 3  # The splitter sees so many characters on each side.


def unsupported_settings(metadata: ModelMetadata) -> list[str]:
    task, reasons = metadata.task, to_ctranslate2.unsupported_settings(metadata)
    if not task.translates:
        return [*reasons, f"it is for {task.name}, and must translate"]
    distill = "Export a student instead, from `t2t distill` with train.new_vocabulary=true"
    if any(task.source_prefixes().values()) or not task.target_lang:
        reasons.append(f"its sources need a prefix, which Argos cannot add. {distill}")
    elif not languages.parse(task.source_lang) or not languages.parse(task.target_lang):
        reasons.append("it does not record its two languages. Give --from and --to")
    if task.tokenizer.source is not task.tokenizer:
        reasons.append(f"it has subwords for each side, and Argos has one set. {distill}")
    return reasons


def codes_of(task: Task) -> tuple[str, str]:
    """Return the codes by which Argos knows the source and the target language."""

    def code(language: str) -> str:
        base = languages.code(language)
        return _OWN_CODES.get(languages.tag(language)) or _USUAL_CODES.get(base, base)

    return code(task.source_lang), code(task.target_lang)


def package_name(task: Task) -> str:
    return f"translate-{'_'.join(codes_of(task))}.argosmodel"


def write(metadata: ModelMetadata, parameters: Parameters, folder: Path, int8: bool) -> None:
    """Write the package into `folder`. It holds a copy of any README.md that is there."""
    task, (source, target) = metadata.task, codes_of(metadata.task)
    facts = {"package_version": "1.0", "argos_version": "1.9.0"}
    facts |= {"from_code": source, "from_name": languages.full_name(task.source_lang)}
    facts |= {"to_code": target, "to_name": languages.full_name(task.target_lang)}
    archive = folder / package_name(task)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        (model := Path(scratch, archive.stem, "model")).mkdir(parents=True)
        package = model.parent
        to_ctranslate2.write(metadata, parameters, model, int8)
        (model / SOURCE_FILE).rename(package / "sentencepiece.model")
        (model / TARGET_FILE).unlink()
        write_bytes(package / "metadata.json", json.dumps(facts, indent=2).encode())
        write_bytes(package / "minisbd" / "rules.onnx", _sentence_splitter())
        for card in folder.glob("README.md"):
            shutil.copy(card, package)
        Path(shutil.make_archive(str(package), "zip", scratch, package.name)).rename(archive)


def _sentence_splitter() -> bytes:
    """Return a model in MiniSBD's format, which ends sentences by a rule and not by learning.

    A stop ends a sentence if a space follows it, and no lower-case letter follows that. But it does
    not if one of the three characters before it is a capital, a digit or a stop, as in "Dr.", "3."
    and "e.g.". A stop of another script, such as "。", always ends one. All that is a convolution.
    """
    with needs_extra("export", "A package for Argos"):
        from onnx import TensorProto, helper, numpy_helper

    everything, ids = "".join(map(chr, range(sys.maxunicode + 1))), {"<PAD>": 0, "<UNK>": 1}
    number = {name: n for n, name in enumerate(_CLASSES, len(ids))}
    for name, pattern in _CLASSES.items():
        ids |= dict.fromkeys(regex.findall(pattern, everything, regex.VERSION1), number[name])
    # MiniSBD takes three scores for each character: it ends nothing, a word, or a sentence.
    kernel = np.zeros((3, 2 + len(_CLASSES), 2 * _REACH + 1), np.float32)
    ends = kernel[2]
    ends[number["other stop"], _REACH], ends[number["stop"], _REACH] = 10, 2
    ends[number["space"], _REACH + 1], ends[number["lower"], _REACH + 2] = 1, -1
    ends[[number["stop"], number["upper or digit"]], :_REACH] = -1
    constants = {"one_hot": np.eye(kernel.shape[1], dtype=np.float32), "kernel": kernel}
    constants["bias"] = np.array([2.5, 0, 0], np.float32)
    nodes = [
        helper.make_node("Gather", ["one_hot", "units"], ["classes"]),
        helper.make_node("Transpose", ["classes"], ["channels"], perm=[0, 2, 1]),
        helper.make_node("Conv", ["channels", "kernel", "bias"], ["sums"], pads=[_REACH] * 2),
        helper.make_node("Transpose", ["sums"], ["scores"], perm=[0, 2, 1]),
    ]
    inputs = [
        helper.make_tensor_value_info("units", TensorProto.INT64, ["texts", "length"]),
        helper.make_tensor_value_info("features", TensorProto.FLOAT, ["texts", "length", 1]),
    ]
    outputs = [helper.make_tensor_value_info("scores", TensorProto.FLOAT, ["texts", "length", 3])]
    arrays = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    graph = helper.make_graph(nodes, "sentence splitter", inputs, outputs, arrays)
    model = helper.make_model(graph, ir_version=7, opset_imports=[helper.make_opsetid("", 13)])
    settings = {"config": {"feat_funcs": ["capitalized"]}, "vocab": {"_unit2id": ids}}
    helper.set_model_props(model, {key: json.dumps(each) for key, each in settings.items()})
    return model.SerializeToString()
