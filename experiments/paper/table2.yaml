# Table 2 of the paper: BLEU on newstest2014, and the cost of training.
# The published FLOPs are time x devices x their sustained rate. Ours are counted from the model.
config: base
split: test
score: bleu_paper
variations:
  base, en-de:
    published: {bleu: 27.3, parameters: 65e6, flops: 3.3e18}
  big, en-de:
    config: big
    published: {bleu: 28.4, parameters: 213e6, flops: 2.3e19}
  base, en-fr:
    config: base-enfr
    published: {bleu: 38.1, flops: 3.3e18}
  big, en-fr:
    config: big-enfr
    against: base, en-fr
    published: {bleu: 41.8, flops: 2.3e19}
others:
  GNMT + RL, en-de: {bleu: 24.6, flops: 2.3e19}
  ConvS2S, en-de: {bleu: 25.16, flops: 9.6e18}
  GNMT + RL ensemble, en-de: {bleu: 26.30, flops: 1.8e20}
  ConvS2S ensemble, en-de: {bleu: 26.36, flops: 7.7e19}
  GNMT + RL, en-fr: {bleu: 39.92, flops: 1.4e20}
  ConvS2S, en-fr: {bleu: 40.46, flops: 1.5e20}
  GNMT + RL ensemble, en-fr: {bleu: 41.16, flops: 1.1e21}
  ConvS2S ensemble, en-fr: {bleu: 41.29, flops: 1.2e21}
