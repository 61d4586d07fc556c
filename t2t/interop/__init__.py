"""Importing models from transformers, and exporting models to transformers and CTranslate2.

Start at `importing.py` or `exporting.py`. Only this package tells model families apart. Each family
(`t5`, `marian`, `bart`, `whisper`) is a module with the same members:

- `read_model_config` and `read_task` read transformers' config.json and tokenizer.
- `FOLLOWED_SETTINGS` names the generation settings that `read_task` takes into account.
- `tensor_mapping` gives a tensor's name in transformers, and converts it in both directions.
- `unsupported_settings` says why a model cannot be exported as one of the family.
- `export_model_config` gives the settings for config.json.
"""
