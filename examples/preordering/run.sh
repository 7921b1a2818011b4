#!/usr/bin/env bash
# English to Japanese with nat-fast: no reordering, the best order, and the n best orders.
set -euo pipefail
HERE=$(dirname "$0")
# shellcheck source=examples/stages.sh
. "$HERE/../stages.sh"

(($# >= 2)) || die "usage: $0 DATA OUT [options of examples/wmt/run.sh]
DATA holds {train,valid,test}.{en,ja,en.tree}.gz and train.align.gz"
DATA=$1 OUT=$2
shift 2
OPTIONS=("$@")

reorder() {
  local split orders
  mmi-nat reorder train --source "$DATA/train.en.gz" --trees "$DATA/train.en.tree.gz" \
    --target "$DATA/train.ja.gz" --alignments "$DATA/train.align.gz" --out "$OUT/reorder.json" --overwrite
  for split in train valid test; do
    orders=(--orders "$OUT/$split.orders.jsonl")
    [[ $split != train ]] || orders=(--nbest 1)
    mmi-nat reorder apply --model "$OUT/reorder.json" --source "$DATA/$split.en.gz" \
      --trees "$DATA/$split.en.tree.gz" --out "$OUT/text/$split.en" "${orders[@]}" --overwrite
    gzip -dc "$DATA/$split.ja.gz" >"$OUT/text/$split.ja"
  done
}

# translate TEXT RUN
translate() {
  "$HERE/../wmt/run.sh" --data "$1" -s en -t ja --out "$2" --teacher none --systems nat-fast \
    --stage prepare,nat-fast,average,lm,tune,decode ${OPTIONS[@]+"${OPTIONS[@]}"}
}

RUN=$OUT INPUTS=$(checksums "$DATA") stage reorder '' 'reorder.json text' reorder
translate "$DATA" "$OUT/plain"
translate "$OUT/text" "$OUT/reordered"

# A copy of the run takes the weights for n-best orders, so that the best order keeps its own.
RUN=$OUT/n-best
mkdir -p "$RUN"
ln -sfn ../reordered/{data-bin,nat-fast,lm.arpa} "$RUN/"
mmi-nat tune "$RUN" --system nat-fast --source-orders "$OUT/valid.orders.jsonl" >&2
decode_split test nat-fast --source-orders "$OUT/test.orders.jsonl"

mmi-nat evaluate --ref "$DATA/test.ja.gz" --tokenize none "plain=$OUT/plain/output/test.nat-fast.txt" \
  "1-best=$OUT/reordered/output/test.nat-fast.txt" "n-best=$RUN/output/test.nat-fast.txt"
