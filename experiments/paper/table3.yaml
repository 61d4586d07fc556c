# Table 3 of the paper: variations on base, scored on newstest2013 without averaging.
config: base
set: {train.average_last: 1}
split: valid
score: bleu_paper
variations:
  base:
    published: {bleu: 25.8, perplexity: 4.92, parameters: 65e6}
  "A: 1 head":
    set: {model.heads: 1}
    published: {bleu: 24.9, perplexity: 5.29, parameters: 65e6}
  "A: 4 heads":
    set: {model.heads: 4}
    published: {bleu: 25.5, perplexity: 5.00, parameters: 65e6}
  "A: 16 heads":
    set: {model.heads: 16}
    published: {bleu: 25.8, perplexity: 4.91, parameters: 65e6}
  "A: 32 heads":
    set: {model.heads: 32}
    published: {bleu: 25.4, perplexity: 5.01, parameters: 65e6}
  "B: d_k 16":
    set: {model.d_k: 16}
    published: {bleu: 25.1, perplexity: 5.16, parameters: 58e6}
  "B: d_k 32":
    set: {model.d_k: 32}
    published: {bleu: 25.4, perplexity: 5.01, parameters: 60e6}
  "C: 2 layers":
    set: {model.encoder_layers: 2, model.decoder_layers: 2}
    published: {bleu: 23.7, perplexity: 6.11, parameters: 36e6}
  "C: 4 layers":
    set: {model.encoder_layers: 4, model.decoder_layers: 4}
    published: {bleu: 25.3, perplexity: 5.19, parameters: 50e6}
  "C: 8 layers":
    set: {model.encoder_layers: 8, model.decoder_layers: 8}
    published: {bleu: 25.5, perplexity: 4.88, parameters: 80e6}
  "C: d_model 256":
    set: {model.d_model: 256}
    published: {bleu: 24.5, perplexity: 5.75, parameters: 28e6}
  "C: d_model 1024":
    set: {model.d_model: 1024}
    published: {bleu: 26.0, perplexity: 4.66, parameters: 168e6}
  "C: d_ff 1024":
    set: {model.d_ff: 1024}
    published: {bleu: 25.4, perplexity: 5.12, parameters: 53e6}
  "C: d_ff 4096":
    set: {model.d_ff: 4096}
    published: {bleu: 26.2, perplexity: 4.75, parameters: 90e6}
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
    config: big
    published: {bleu: 26.4, perplexity: 4.33, parameters: 213e6}
