"""A run's plug-in: loading it, and checking it against the run or the model that is continued."""

from collections.abc import Mapping
from typing import Any

from t2t.backends import multihost
from t2t.config import Config
from t2t.config.plugin import LAYERS, Plugin, PluginLike, PluginRecord, check_named
from t2t.config.spec import ModelSpec
from t2t.errors import UserError
from t2t.inference.loading import describe
from t2t.model.weights import parameter_shapes
from t2t.parameters import Parameters, check_shapes, is_trained
from t2t.runs.run_folder import ELSEWHERE, Run, changes_text
from t2t.runtime.console import notice, warn


def load_plugin(
    named: PluginLike | None, config: Config, run: Run | None, parent: Run | None
) -> Plugin | None:
    """Run the named file with the config's settings, if it suits what the run continues."""
    if run and run.has_begun:
        plugin = _for_resuming(named, config, run)
    elif parent and parent.exists:
        plugin = _for_forking(named, config, parent)
    else:
        plugin = _for_a_new_run(named, config)
    facts = {"the plug-in": plugin and plugin.record.model_dump(exclude={"file"})}
    multihost.assert_equal(facts, "Give every host the same --plugin and settings.")
    if plugin:
        notice(f"{plugin.path} replaces: {', '.join(plugin.parts)}.")
    return plugin


def _for_a_new_run(named: PluginLike | None, config: Config) -> Plugin | None:
    """A model that is fine-tuned brings its plug-in's settings, which the config may change."""
    if config.train.init and (record := describe(config.train.init).plugin_record):
        check_named(record, named, config.train.init)
        return _load(named, record.settings | config.plugin)
    return _load(named, config.plugin)


def _for_resuming(named: PluginLike | None, config: Config, run: Run) -> Plugin | None:
    if not (record := run.plugin_record()):
        if named:
            raise UserError(f"{run.folder} holds a run that began without a plug-in.\n{ELSEWHERE}")
        return _load(None, config.plugin)
    check_named(record, named, run.folder)
    plugin = _load(named, (record.settings if config.train.init else {}) | config.plugin)
    if plugin and not record.is_same_as(plugin.record):
        both = {
            f"plugin.{key}": (record.settings.get(key), x)
            for key, x in plugin.record.settings.items()
        }
        changes = changes_text({key: pair for key, pair in both.items() if pair[0] != pair[1]})
        raise UserError("\n".join([f"{run.folder} holds another run:", *changes, ELSEWHERE]))
    return plugin


def _for_forking(named: PluginLike | None, config: Config, parent: Run) -> Plugin | None:
    """A fork may have another loss, schedule or metric, which leave no trace in a checkpoint."""
    record = parent.plugin_record()
    if record and _is_in_checkpoints(record):
        check_named(record, named, parent.folder)
    elif record and not named:
        parts = " and ".join(record.defines)
        warn(
            f"{parent.folder} had the {parts} of {record.file}. Without --plugin, the fork has not."
        )
    plugin = _load(named, config.plugin)
    if plugin and _is_in_checkpoints(plugin.record) and not plugin.record.is_same_as(record):
        raise UserError(
            f"A fork keeps its parent's model and optimizer, and {plugin.path} with these "
            "settings would change them.\nTo start from the weights alone, give --init."
        )
    return plugin


def _load(named: PluginLike | None, settings: Mapping[str, Any]) -> Plugin | None:
    if named is None and settings:
        raise UserError(
            f"The config sets plugin.{min(settings)}, but no plug-in is named.\n"
            "Give --plugin FILE, or in Python plugin=."
        )
    return None if named is None else Plugin.load(named, settings)


def _is_in_checkpoints(record: PluginRecord) -> bool:
    return record.changes_model or "optimizer" in record.defines


def check_starting_weights(pretrained: Parameters, config: Config, model_spec: ModelSpec) -> None:
    """Say which tensors of `train.init` a plug-in's layers leave out, and refuse any misfit."""
    if not model_spec.plugin or not model_spec.plugged(*LAYERS):
        return
    shapes, path = parameter_shapes(model_spec), model_spec.plugin.path
    shared = shapes.keys() & pretrained.keys()
    where = f"With {path}, {config.train.init}"
    given, needed = ({name: tensors[name] for name in shared} for tensors in (pretrained, shapes))
    check_shapes(given, needed, where)
    if unused := sorted(pretrained.keys() - shared):
        notice(f"{path} has no place for {len(unused)} tensors of the model, such as {unused[0]}.")
    if frozen := [name for name in shapes if name not in shared and not is_trained(name, config)]:
        raise UserError(
            f"{path} adds the tensor {frozen[0]}, which adapt.method={config.adapt.method} would "
            "leave random.\nSet adapt.method=full."
        )
