# Table 3 on Multi30k: a quarter of the widths, half the layers, and some minutes' steps.
# The published figures are those of the full-size rows, on WMT14. Only the trends compare.
config: base
set:
  data: {train: multi30k/train, valid: multi30k/val, test: null, vocab_size: 4000, max_length: 48}
  model: {encoder_layers: 3, decoder_layers: 3, d_model: 128, d_ff: 512, max_positions: 128}
  train: {steps: 1000, batch_tokens: 850, batching: packed, warmup_steps: 200, lr_scale: 0.3, average_last: 1}
  decode: {extra_length: 20}
variations:
  base:
    seeds: [0, 1, 2]
    published: {bleu: 25.8, perplexity: 4.92}
  "A: 1 head":
    set: {model.heads: 1}
    published: {bleu: 24.9, perplexity: 5.29}
  "A: 4 heads":
    set: {model.heads: 4}
    published: {bleu: 25.5, perplexity: 5.00}
  "A: 16 heads":
    set: {model.heads: 16}
    published: {bleu: 25.8, perplexity: 4.91}
  "A: 32 heads":
    set: {model.heads: 32}
    published: {bleu: 25.4, perplexity: 5.01}
  "B: d_k / 4":
    set: {model.d_k: 4}
    published: {bleu: 25.1, perplexity: 5.16}
  "B: d_k / 2":
    set: {model.d_k: 8}
    published: {bleu: 25.4, perplexity: 5.01}
  "C: layers x 1/3":
    set: {model.encoder_layers: 1, model.decoder_layers: 1}
    published: {bleu: 23.7, perplexity: 6.11}
  "C: layers x 2/3":
    set: {model.encoder_layers: 2, model.decoder_layers: 2}
    published: {bleu: 25.3, perplexity: 5.19}
  "C: layers x 4/3":
    set: {model.encoder_layers: 4, model.decoder_layers: 4}
    published: {bleu: 25.5, perplexity: 4.88}
  "C: d_model / 2":
    set: {model.d_model: 64}
    published: {bleu: 24.5, perplexity: 5.75}
  "C: d_model x 2":
    set: {model.d_model: 256}
    published: {bleu: 26.0, perplexity: 4.66}
  "C: d_ff / 2":
    set: {model.d_ff: 256}
    published: {bleu: 25.4, perplexity: 5.12}
  "C: d_ff x 2":
    set: {model.d_ff: 1024}
    published: {bleu: 26.2, perplexity: 4.75}
  "D: dropout 0":
    set: {model.dropout: 0}
    published: {bleu: 24.6, perplexity: 5.77}
  "D: dropout 0.2":
    set: {model.dropout: 0.2}
    published: {bleu: 25.5, perplexity: 4.95}
  "D: smoothing 0":
    set: {train.label_smoothing: 0}
    published: {bleu: 25.3, perplexity: 4.67}
  "D: smoothing 0.2":
    set: {train.label_smoothing: 0.2}
    published: {bleu: 25.7, perplexity: 5.47}
  "E: learned positions":
    set: {model.positions: learned}
    published: {bleu: 25.7, perplexity: 4.92}
  big:
    set: {model.d_model: 256, model.d_ff: 1024, model.heads: 16, model.dropout: 0.3, train.steps: 3000}
    published: {bleu: 26.4, perplexity: 4.33}
