"""A lean command around CTranslate2, which imports neither PyTorch nor transformers.

python ctranslate2_command.py FOLDER TYPE STREAMS BATCH_TOKENS BEAM PROMPT < source > target
"""

import sys

import ctranslate2
from sentencepiece import SentencePieceProcessor

folder, compute_type, streams, batch_tokens, beam, prompt = sys.argv[1:]
source, target = (SentencePieceProcessor(f"{folder}/{side}.spm") for side in ("source", "target"))
sources = source.encode([prompt + line.strip() for line in sys.stdin], out_type=str)
translator = ctranslate2.Translator(
    folder, compute_type=compute_type, inter_threads=int(streams), intra_threads=1
)
results = translator.translate_batch(
    sources,
    batch_type="tokens",
    max_batch_size=int(batch_tokens),
    beam_size=int(beam),
    length_penalty=0,
    max_decoding_length=max(map(len, sources)) + 50,
)
print(*target.decode([result.hypotheses[0] for result in results]), sep="\n")
