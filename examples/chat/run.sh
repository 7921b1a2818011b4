#!/usr/bin/env bash
# Train and pack the shipped chat model, from the exchanges beside this script.
set -euo pipefail
out=${1:?give the folder to work in}

python "$(dirname "$0")/pairs.py" "$out/data"
mmi-nat train --data "$out/data" --out "$out/run" --kind dialogue --replies "$out/data/replies.txt" \
  --encoder sentence-transformers/all-MiniLM-L6-v2 --vocab-size 3000 --updates 3000 --dropout 0.1 \
  --dag-flags='--extra-vertices 32' --tune-lines 1000
mmi-nat pack "$out/run" --out "$out/chat.mmi" --replies "$out/data/replies.txt" --overwrite
