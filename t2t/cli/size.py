"""The command `t2t size`, and the functions that format the result of `t2t.size` as text."""

import json
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from typer import Argument, Option

import t2t
from t2t.cli.arguments import AsJson, split_arguments
from t2t.errors import UserError

_Figures = dict[str, Any]
_PRECISIONS = "fp32", "bf16", "int8"


def _limit(metavar: str, what: str) -> Any:
    return Option(metavar=metavar, help=f"With --fit, {what}.")


def size(
    arguments: Annotated[
        list[str] | None,
        Argument(
            metavar="CONFIG|MODEL... [KEY=VALUE]...",
            help="A preset, YAML file, run, model folder or Hugging Face name. Settings may "
            "follow.",
        ),
    ] = None,
    device: Annotated[
        str | None,
        Option(
            help="The kind of device to estimate for, such as h100, a100, tpu-v4 or cpu (one "
            "core). [default: the common ones]"
        ),
    ] = None,
    devices: Annotated[int | None, Option(help="The number of devices. [default: 1 and 8]")] = None,
    length: Annotated[int, Option(max=10**6, help="The number of tokens in a sentence.")] = 30,
    tasks: Annotated[
        int,
        Option(help="The number of tasks for which adapters are compared with whole models."),
    ] = 10,
    explain: Annotated[bool, Option("--explain", help="Show how each figure is derived.")] = False,
    table: Annotated[
        bool,
        Option(
            "--table",
            help="Compare several models in a table. Without any, it compares the presets.",
        ),
    ] = False,
    measure: Annotated[
        bool, Option("--measure", help="Also time the model on this machine.")
    ] = False,
    fit: Annotated[
        bool,
        Option(
            "--fit",
            help="Suggest a model for --memory, --decoding-memory, --latency, --hours and --pairs.",
        ),
    ] = False,
    memory: Annotated[float | None, _limit("GB", "the memory of each device in training")] = None,
    decoding_memory: Annotated[float | None, _limit("GB", "the memory for decoding")] = None,
    latency: Annotated[float | None, _limit("MS", "the time to translate one sentence")] = None,
    hours: Annotated[float | None, _limit("HOURS", "the time for training")] = None,
    pairs: Annotated[int | None, _limit("N", "the number of sentence pairs in the corpus")] = None,
    as_json: AsJson = False,
) -> None:
    """Estimate a run's time, device-hours and memory, and count the model's parameters.

    Example: t2t size base --device h100 --devices 8

    Example: t2t size --fit --pairs 1000000 --hours 12 --device l4
    """
    names, overrides = split_arguments(arguments)
    options: dict[str, Any] = {"memory": memory, "decoding_memory": decoding_memory}
    options |= {"latency": latency, "hours": hours, "pairs": pairs}
    if not table and (len(names) > 1 or not (names or fit)):
        raise UserError("Name one config or model: t2t size base. --table takes several.")
    if table and (explain or measure or fit):
        raise UserError("--explain, --measure and --fit are for one model, and not for --table.")
    if explain and as_json:
        raise UserError("--explain prints text, so it cannot go with --json. Give one of the two.")
    if fit != any(limit is not None for limit in options.values()):
        raise UserError(
            "--fit goes with one or more of --memory, --decoding-memory, --latency, --hours and "
            "--pairs, and each of those needs --fit."
        )
    options |= {"device": device, "devices": devices, "length": length, "tasks": tasks}
    models = [
        t2t.size(name, *overrides, explain=explain, measure=measure, **options)
        for name in names or (_offline_presets() if table else ["base"])
    ]
    if table:
        print(json.dumps({"models": models}) if as_json else _format_table(models))
    else:
        print(json.dumps(models[0]) if as_json else _format_report(models[0]))


def _offline_presets() -> list[str]:
    """List the presets that have no `train.init`, so that sizing them downloads no model."""
    from t2t.config.loading import load_config, presets

    return [name for name in presets() if not load_config(name).train.init]


def _format_report(figures: _Figures) -> str:
    """Format one model's estimated costs, followed by any measurements and derivations."""
    sections = [_suggestion_section, _costs_section]
    if "explanation" in figures:
        sections += _parameters_section, _flops_section, _memory_section, _time_section
        sections += _layer_kinds_section, _assumptions_section
    elif "measured" in figures:
        sections.append(_time_section)
    texts = ["\n".join(section(figures)) for section in sections]
    return "\n\n".join(filter(None, [*texts, figures.get("explanation")]))


def _format_table(models: Sequence[_Figures]) -> str:
    """Format the output of `t2t size --table`, with a row for each model."""
    rows = []
    for figures in models:
        precision, assumed = figures["assumptions"]["precision"], figures["assumptions"]
        in_tables = figures["parts"]["embeddings"] + figures["parts"]["output_layer"]
        row = {
            "": figures["name"],
            "parameters": f"{figures['parameters']:,}",
            "trainable": f"{figures['trainable']:,}",
            "in tables": f"{in_tables / figures['parameters']:.0%}",
            "FLOPs a run": _format_power(figures["flops"]["run"]),
            "to train": _format_bytes(figures["training_bytes"][precision]["total"]),
            "to decode": _format_bytes(figures["decoding_bytes"][precision]["total"]),
            "the steps": _format_duration(figures["training_seconds"]),
            "latency": _format_duration(figures["latency_seconds"][precision]),
        }
        rows.append(list(row.values()))
    lines = _align_columns([list(row), *rows])
    device, length = assumed["device"]["name"], assumed["length"]
    where = f"{device}, in {precision}, with sentences of {length} tokens"
    return "\n".join([*lines, f"All but the counts are estimates: for {where}."])


def _costs_section(figures: _Figures) -> Iterator[str]:
    assumed, trained = figures["assumptions"], figures["trainable"]
    share = f" ({trained:,} trainable)" if trained < figures["parameters"] else ""
    yield (
        f"Training {figures['name']}: {figures['parameters']:,} parameters{share}, "
        f"{assumed['steps']:,} steps of {assumed['batch_tokens']:,} tokens"
    )
    rows = [["", "time", "of it start-up", "device-hours", "memory a device", "one translation"]]
    for cost in figures["costs"]:
        rows.append(
            [
                f"{cost['devices']} x {cost['device']}",
                *map(_format_duration, (cost["seconds"], cost["startup_seconds"])),
                f"{cost['device_hours']:,.{1 if cost['device_hours'] >= 1 else 2}f}",
                _format_bytes(cost["training_bytes"]) + ("" if cost["fits"] else " (too much)"),
                _format_duration(cost["latency_seconds"]),
            ]
        )
    yield from _align_columns(rows)
    if not all(cost["fits"] for cost in figures["costs"]):
        yield "  Where training does not fit, try train.shard=true on more devices."
    if data := assumed["data_seconds"]:
        yield f"  Start-up has {_format_duration(data)} to prepare the data, as `t2t prepare` does."
    else:
        yield "  Start-up leaves out the time to prepare the data."
    yield "  These are estimates. --explain derives them, and --measure times this machine."


def _parameters_section(figures: _Figures) -> Iterator[str]:
    total, tables, widest = figures["parameters"], figures["tables"], figures["widest_adapters"]
    counts = figures["parts"] | {"total": total, "trainable": figures["trainable"]}
    yield f"Parameters of {figures['name']}, with {tables} embedding table{'s' * (tables > 1)}"
    rows = [[name.replace("_", " "), f"{n:,}", f"{n / total:.1%}"] for name, n in counts.items()]
    yield from _align_columns(rows)
    yield (
        f"  Adapters train fewer parameters than full fine-tuning up to M = {widest['one_task']:,}."
        f"\n  For {figures['assumptions']['tasks']} tasks they are fewer to store, "
        f"with their base, up to M = {widest['many_tasks']:,}."
    )


def _flops_section(figures: _Figures) -> Iterator[str]:
    flops, cost = figures["flops"], figures["paper_cost"]
    yield "FLOPs"
    rows: list[list[Any]] = [
        ["a token, forward", flops["forward_per_token"]],
        ["a token, in training", flops["training_per_token"]],
        ["the run", flops["run"]],
        ["the run as the paper counts: time x devices x their rate", cost["estimated"]],
    ]
    if cost["published"]:
        how = f"{cost['published_hours']:g} hours x 8 P100s x 9.5 TFLOP/s"
        rows.append([f"the paper's own run: {how}", cost["published"]])
    yield from _align_columns([[name, _format_power(value)] for name, value in rows])


def _memory_section(figures: _Figures) -> Iterator[str]:
    rows = [["", *_PRECISIONS]]
    for use in "training", "decoding":
        by_precision = figures[f"{use}_bytes"]
        for part in by_precision["fp32"]:
            cells = (
                _format_bytes(by_precision[precision][part]) if precision in by_precision else "-"
                for precision in _PRECISIONS
            )
            rows.append([f"{use}: {part}", *cells])
    yield "Memory on a device, estimated"
    yield from _align_columns(rows)


def _time_section(figures: _Figures) -> Iterator[str]:
    assumed, measured = figures["assumptions"], figures.get("measured")
    precision, latencies = assumed["precision"], figures["latency_seconds"]
    speed = assumed["steps"] * assumed["batch_tokens"] / figures["training_seconds"]
    rows = [
        ["", "estimated"],
        [f"training in {precision}", _format_duration(figures["training_seconds"])],
        ["  tokens a second", f"{speed:,.0f}"],
        *([f"one sentence in {each}", _format_duration(latencies[each])] for each in _PRECISIONS),
    ]
    if measured:
        rows[0].append("measured")
        rows[1].append(_format_duration(measured["training_seconds"]))
        rows[2].append(f"{measured['training_tokens_per_second']:,.0f}")
        rows[3 + _PRECISIONS.index(precision)].append(_format_duration(measured["latency_seconds"]))
        memory = figures["training_bytes"][precision]["total"], measured["training_bytes"]
        rows.append(["training's memory", *map(_format_bytes, memory)])
    yield f"Time of the steps on {assumed['devices']} x {assumed['device']['name']}"
    yield from _align_columns(rows)
    if measured:
        yield "  Measured on a few updates of synthetic sentences. The memory is as XLA reports it."


def _layer_kinds_section(figures: _Figures) -> Iterator[str]:
    from t2t.sizing.estimate import KERNEL_SIZE, NEIGHBORHOOD

    n, d = figures["assumptions"]["length"], figures["assumptions"]["d_model"]
    values = f"n = {n}, d = {d}, k = {KERNEL_SIZE}, r = {NEIGHBORHOOD}"
    yield f"Kinds of layer (the paper's table 1), at {values}"
    rows = [["", "complexity", "sequential steps", "path length"]]
    for kind in figures["layer_kinds"]:
        name, *cells = kind.values()
        rows.append(
            [name, *(formula if formula == "1" else f"{formula} = {x:,}" for formula, x in cells)]
        )
    yield from _align_columns(rows)
    yield (
        f"  Self-attention costs more than recurrence from n = d = {d:,}.\n  It dominates a layer "
        f"of this encoder from n = {figures['attention_dominates_from']:,}."
    )


def _assumptions_section(figures: _Figures) -> Iterator[str]:
    assumed = figures["assumptions"]
    device, precision = assumed["device"], assumed["precision"]
    classes = f", {assumed['classes']} classes" if assumed["classes"] else ""
    yield "Assumptions"
    yield (
        f"  {assumed['steps']:,} steps of {assumed['batch_tokens']:,} tokens, "
        f"{assumed['tokens_at_once']:,} at once on a device. "
        f"{assumed['vocabulary']:,} tokens in the vocabulary{classes}.\n"
        f"  Sentences of {assumed['length']} tokens, and a beam of {assumed['beam']}."
        "\n  Only matrix products count as FLOPs, but not a teacher's, or recomputed ones.\n"
        f"  A device has {device['gigabytes']:.3g} GB, reads {device['gigabytes_per_second']:,.0f} "
        f"GB/s and makes {device[f'{precision}_teraflops']:.3g} TFLOP/s in {precision}, of which "
        f"training uses {device['utilisation']:.0%}.\n"
        "  Cards that are linked by PCIe may wait for each other's gradients.\n"
        "  Saving and validating add 5%. Start-up compiles each batch shape, on eight cores.\n"
        "  A step of decoding takes the longer of its arithmetic and reading its weights.\n"
        f"  A pass through a layer adds {_format_duration(device['layer_seconds'])}, and a "
        "training step makes three passes.\n"
        "  In bf16, decoding counts only its bf16 copy of the weights. t2t keeps the fp32 too."
    )


def _suggestion_section(figures: _Figures) -> Iterator[str]:
    if suggested := figures.get("suggested"):
        yield f"The largest shape that fits has {figures['parameters']:,} parameters:"
        yield "  " + " ".join(f"{key}={value}" for key, value in suggested["settings"].items())
        yield suggested["limit"]


def _align_columns(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Format rows as a table, with the first column aligned left and the others right."""
    widths = [max(len(row[i]) for row in rows if row[i:]) for i in range(max(map(len, rows)))]
    for name, *cells in rows:
        others = (cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=False))
        yield "  ".join(["", name.ljust(widths[0]), *others])


def _format_power(number: float) -> str:
    return f"{number:.1e}".replace("e+0", "e").replace("e+", "e")


def _format_bytes(count: float) -> str:
    return f"{count / 1e9:,.2f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"


def _format_duration(seconds: float) -> str:
    for unit, length in ("days", 86_400), ("h", 3600), ("min", 60), ("s", 1):
        if seconds >= 2 * length:
            return f"{seconds / length:,.1f} {unit}"
    return f"{1000 * seconds:,.{1 if seconds >= 0.001 else 2}f} ms"
