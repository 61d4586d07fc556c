"""A lean command around CTranslate2, which imports neither PyTorch nor transformers.

python ctranslate2_command.py FOLDER STREAMS THREADS BATCH [--shortlist] < English > German
"""

import sys

import ctranslate2
from tokenizers import Tokenizer

folder, streams, threads, batch, *flags = sys.argv[1:]
tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
requests = [f"translate English to German: {line.strip()}" for line in sys.stdin]
sources = [encoding.tokens for encoding in tokenizer.encode_batch(requests)]
translator = ctranslate2.Translator(folder, inter_threads=int(streams), intra_threads=int(threads))
for result in translator.translate_batch(
    sources,
    max_batch_size=int(batch),
    beam_size=4,
    length_penalty=0,
    max_decoding_length=max(map(len, sources)) + 50,
    use_vmap="--shortlist" in flags,
):
    print(tokenizer.decode(list(map(tokenizer.token_to_id, result.hypotheses[0]))))  # type: ignore[arg-type]
