#!/usr/bin/env bash
# Train and pack the shipped chat model, from the exchanges beside this script.
set -euo pipefail
out=${1:?give the folder to work in}
here=$(dirname "$0")

python "$here/pairs.py" "$out/data"
if [[ ! -e $out/encoder/tokenizer.json ]]; then
  python "$here/adapt_encoder.py" sentence-transformers/all-MiniLM-L6-v2 "$out/data" "$out/encoder"
fi
mmi-nat train --data "$out/data" --out "$out/run" --kind dialogue --replies "$out/data/replies.txt" \
  --encoder "$out/encoder" --vocab-size 3000 --updates 2400 --dropout 0.1 \
  --dag-flags='--extra-vertices 24' --tune-lines 1000 --no-redact --min-conversations 1
# Tuning for hits favours the replies that suit most turns. A lighter LM gives more specific ones.
mmi-nat pack "$out/run" --out "$out/chat.mmi" --replies "$out/data/replies.txt" --overwrite \
  --mmi-lambda 0.9 --ngram-weight 3 --length-reward 1
