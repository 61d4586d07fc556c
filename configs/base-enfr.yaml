# The paper's base model on WMT14 English-French.
extends: base
data:
  target_lang: fr
  vocab_size: 32000
  max_length_ratio: 1.5 # WMT14 has 40.8M pairs. This filter is how fairseq nears the paper's 36M.
