"""A run's plug-in: loading it, and checking it against the run or the model that is continued."""

from t2t.build import parameter_shapes
from t2t.checkpoint.run_folder import ELSEWHERE, Run, changes_text
from t2t.config import Config
from t2t.config.plugin import LAYERS, MODEL_PARTS, Plugin, PluginLike, PluginRecord, check_named
from t2t.config.spec import ModelSpec
from t2t.distributed import multihost
from t2t.errors import UserError
from t2t.inference.loading import describe
from t2t.parameters import Parameters, check_shapes, is_trained
from t2t.system.console import notice

_IN_CHECKPOINTS = *MODEL_PARTS, "optimizer"


def load_plugin(
    named: PluginLike | None, config: Config, run: Run | None, parent: Run | None
) -> Plugin | None:
    """Run the named file with the config's settings, over any that the starting model has."""
    resumed = run if run and run.has_begun else None
    parent = parent if parent and parent.exists and not resumed else None
    stored, forked = (each.plugin_record() if each else None for each in (resumed, parent))
    init = None if resumed or parent else config.train.init
    tuned = describe(init).plugin_record if init else None
    if resumed and stored:
        check_named(stored, named, resumed.folder)
    if tuned:
        check_named(tuned, named, config.train.init)
    if parent and forked and forked.defines_any(*_IN_CHECKPOINTS):
        check_named(forked, named, parent.folder)
    if named is None:
        if config.plugin:
            raise UserError(
                f"The config sets plugin.{min(config.plugin)}, but no plug-in is named.\n"
                "Give --plugin FILE, or in Python plugin=."
            )
        multihost.assert_equal({"the plug-in": None}, "Give every host the same --plugin.")
        return None

    if resumed and not stored:
        raise UserError(f"{resumed.folder} holds a run that began without a plug-in.\n{ELSEWHERE}")
    # What a run that starts from another took from that one must hold when it resumes, too.
    inherited = tuned or (stored if config.train.init else None)
    plugin = Plugin.load(named, (inherited.settings if inherited else {}) | config.plugin)
    multihost.assert_equal(
        {"the plug-in": plugin.record.sha256}, "Give every host the same --plugin."
    )
    if resumed and stored and (changes := _changes(stored, plugin.record)):
        raise UserError("\n".join([f"{resumed.folder} holds another run:", *changes, ELSEWHERE]))
    is_parents = (
        forked == plugin.record.model_copy(update={"file": forked.file}) if forked else False
    )
    if parent and plugin.record.defines_any(*_IN_CHECKPOINTS) and not is_parents:
        raise UserError(
            f"A fork keeps its parent's model and optimizer, and {plugin.path} with these "
            "settings would change them.\nTo start from the weights alone, give --init."
        )
    notice(f"{plugin.path} replaces: {', '.join(plugin.parts)}.")
    return plugin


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


def _changes(old: PluginRecord, new: PluginRecord) -> list[str]:
    both = {name: (old.settings.get(name), value) for name, value in new.settings.items()}
    return changes_text(
        {f"plugin.{name}": pair for name, pair in both.items() if pair[0] != pair[1]}
    )
