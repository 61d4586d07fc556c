"""The names that other toolkits give to settings, and what to set in t2t."""

_ADVICE = {
    "lr learning_rate peak_lr max_lr learn_rate": (
        "Set train.lr_scale. The peak rate is lr_scale / sqrt(d_model * warmup_steps)."
    ),
    "lr_scheduler scheduler schedule lr_schedule decay_method": "Set train.decay.",
    "warmup warmup_updates num_warmup_steps lr_warmup": "Set train.warmup_steps.",
    "batch_size batch max_tokens tokens_per_batch bsz per_device_train_batch_size": (
        "Set train.batch_tokens, which counts the tokens of one update over all devices."
    ),
    "update_freq accum_count grad_accum gradient_accumulation_steps accumulate": (
        "Set train.batch_tokens to the whole update's size. Gradients are accumulated as needed, "
        "over micro-batches of train.micro_batch_tokens."
    ),
    "epochs epoch max_epoch max_epochs num_epochs num_train_epochs": (
        "Set train.steps. Training prints how many of them make an epoch."
    ),
    "max_update max_steps train_steps num_steps updates iterations": "Set train.steps.",
    "optim optimiser": "Set train.optimizer.",
    "adam_betas betas adam_beta1 adam_beta2": "Set train.beta1 and train.beta2.",
    "adam_eps adam_epsilon eps": "Set train.epsilon.",
    "clip grad_clip max_grad_norm gradient_clipping clip_grad_norm": "Set train.clip_norm.",
    "plugin plugins user_dir": (
        "A config never loads code: give --plugin FILE, or in Python plugin=."
    ),
    "smoothing criterion": "Set train.label_smoothing. Another loss comes from a plug-in.",
    "fp16 bf16 amp dtype mixed_precision": "Set train.precision.",
    "gpus num_gpus world_size": "Set train.devices.",
    "early_stopping": "Set train.keep=best and train.patience.",
    "save_interval_updates save_steps save_checkpoint_steps save_every": (
        "Set train.checkpoint_every."
    ),
    "eval_steps valid_steps eval_every validate_interval_updates": "Set train.valid_every.",
    "gradient_checkpointing remat rematerialize checkpoint_activations": "Set train.rematerialise.",
    "fsdp": "Set train.shard.",
    "pretrained finetune_from_model train_from": "Set train.init.",
    "layers num_layers n_layers depth": "Set model.encoder_layers and model.decoder_layers.",
    "hidden_size hidden_dim embed_dim encoder_embed_dim decoder_embed_dim dim": (
        "Set model.d_model."
    ),
    "ffn_dim ff_size ffn_size encoder_ffn_embed_dim transformer_ff intermediate_size": (
        "Set model.d_ff."
    ),
    "num_heads n_heads nhead attention_heads encoder_attention_heads num_attention_heads": (
        "Set model.heads."
    ),
    "pre_norm prenorm normalize_before encoder_normalize_before": "Set model.norm=pre.",
    "share_all_embeddings share_embeddings tie_embeddings tie_word_embeddings": (
        "Set model.embeddings."
    ),
    "beam_size num_beams beam_width": "Set decode.beam.",
    "no_repeat_ngram_size": "Set decode.no_repeat.",
    "max_new_tokens": "Set decode.max_length.",
    "lenpen": "Set decode.alpha.",
    "src src_lang source_language": "Set data.source_lang.",
    "tgt trg tgt_lang trg_lang target_language": "Set data.target_lang.",
    "lang_pairs langs languages": "Set data.directions, such as [[en, de], [de, en]].",
    "sampling_temperature": "Set data.temperature.",
    "val dev validation": "Set data.valid.",
    "max_len max_seq_len seq_len max_source_positions": "Set data.max_length.",
    "spm_model sentencepiece_model vocab vocab_file": "Set data.tokenizer.",
}
GUESSES = {name: advice for names, advice in _ADVICE.items() for name in names.split()}
