"""`train.init`: a run that starts from a trained model, and takes its shape and vocabulary."""

import numpy as np

from t2t import hosts
from t2t.api.loading import load
from t2t.blueprint import TABLES, Parameters
from t2t.compress import int8
from t2t.config import SMALLEST_VOCABULARY, Config, validate
from t2t.console import notice_once
from t2t.data.tokenizer import Tokenizer
from t2t.description import INT8
from t2t.errors import UserError
from t2t.files import is_cloud, locate
from t2t.interop import hub
from t2t.languages import closeness, nearest
from t2t.runs import ELSEWHERE, Run


def adopt(config: Config, run: Run, parent: Run | None = None) -> Config:
    """A run that resumes, or forks `parent`, has its shape already and needs that model no more."""
    if not config.train.init:
        return config
    init = locate(config.train.init)
    init = init if is_cloud(init) or hub.name_of(init) else init.resolve()
    if run.folder.resolve() in (init, init.parent) and Run(run.folder).exists:
        raise UserError(f"{run.folder} cannot start from its own model.\n{ELSEWHERE}")
    known = run if run.has_begun else parent if parent and parent.exists else None
    if stored := hosts.from_leader(lambda: known and known.config().model_dump(mode="json")):
        shape, size = stored["model"], stored["data"]["vocab_size"]
    else:
        start = load(init).description
        shape, size = start.model.model_dump(), max(SMALLEST_VOCABULARY, start.task.tokenizer.size)
        source, target = config.data.languages
        target = nearest(target, start.task.choices) or start.task.target_lang or target
        languages = start.task.source_lang or source, target
        is_same_pair = all(map(closeness, config.data.languages, languages))
        if not is_same_pair and not config.train.new_vocabulary:
            notice_once(
                f"Warning: {init} translates {' to '.join(languages)}, and this run "
                f"{' to '.join(config.data.languages)}. Its vocabulary may fit badly: "
                "train.new_vocabulary=true learns another."
            )

    own = config.model.model_dump(exclude_unset=True)
    clashes = [
        f"  model.{key} is {shape[key]} there, and {value} here"
        for key, value in own.items()
        if value != shape[key] and "dropout" not in key
    ]
    if clashes:
        lines = [f"Fine-tuning keeps the shape of {init}:", *clashes, "Leave those keys out."]
        raise UserError("\n".join(lines))
    settings = config.model_dump() | {"model": shape | own}
    settings["train"]["init"] = str(init)
    if not config.train.new_vocabulary:
        settings["data"]["vocab_size"] = size
    return validate(Config, settings, f"the config, with the shape of {init}")


def starting_weights(init: str, tokenizer: Tokenizer) -> Parameters:
    """The model's weights. A subword that it lacks starts as the mean of those that spell it."""
    start = load(init)
    weights, known = start.weights(), start.description.task.tokenizer
    if INT8 in start.description.transforms:
        weights = int8.dequantize(weights)
    if tokenizer.sha256 == known.sha256:
        return weights
    spellings = tokenizer.spellings_in(known)
    return weights | {
        name: np.stack([weights[name][ids].mean(axis=0) for ids in spellings])
        for name in {*TABLES, "embeddings.bias"} & weights.keys()
    }
