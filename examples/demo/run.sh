#!/usr/bin/env bash
# Train both pairs on real chats, one core each, and compare their replies to held-out turns.
# DEMO_MINUTES sets about how long they train.
set -euo pipefail
HERE=$(dirname "$0")
# shellcheck source=examples/stages.sh
. "$HERE/../stages.sh"

RUN=${1:-runs/demo}
LOG=$RUN/fairseq.log
MINUTES=${DEMO_MINUTES:-5}
[[ $MINUTES =~ ^[1-9][0-9]*$ ]] || die "DEMO_MINUTES=$MINUTES: give a whole number from 1 up"
export OMP_NUM_THREADS=1
trap '(($? == 0)) || [[ ! -s $LOG ]] || echo "fairseq'\''s messages are in $LOG" >&2' EXIT

PRECISION=() UPDATES_A_MINUTE=125
if grep -qsE '(avx512|amx)_bf16' /proc/cpuinfo; then
  PRECISION=(--cpu-autocast) UPDATES_A_MINUTE=175
fi

prepare() {
  mkdir -p "$RUN/text"
  python "$HERE/chats.py" >"$RUN/text/chats.jsonl"
  mmi-nat extract --format jsonl "$RUN/text/chats.jsonl" --reply-role any --min-words 2 --max-words 12 \
    --split valid=300,test=200,train=rest --out "$RUN/text/chats" --overwrite
  mmi-nat prepare --train "$RUN/text/chats.train" --valid "$RUN/text/chats.valid" \
    --test "$RUN/text/chats.test" --vocab-size 3000 --out "$RUN" --overwrite
  mmi-nat lm "$RUN" --overwrite
}

# train NAME UPDATES FLAGS... The time limit only matters on a slow machine.
train() {
  local name=$1 updates=$2 line
  shift 2
  fairseq-train "$RUN/data-bin" --user-dir "$PLUGIN" --save-dir "$RUN/$name" --cpu \
    --task mmi --criterion mmi_joint --label-smoothing 0.1 --dropout 0 \
    --optimizer adam --adam-betas '(0.9, 0.98)' --clip-norm 1 --lr 3e-3 \
    --lr-scheduler polynomial_decay --warmup-updates 60 --total-num-update "$updates" \
    --max-update "$updates" --stop-time-hours "$((MINUTES * 19))e-3" --max-tokens 768 \
    --required-batch-size-multiple 1 --num-workers 0 --no-epoch-checkpoints \
    --log-format simple --log-interval 100 ${PRECISION[@]+"${PRECISION[@]}"} "$@" 2>&1 |
    tee -a "$LOG" | while read -r line; do
    if [[ $line =~ train_inner.*forward_loss=([0-9.]+).*num_updates=([0-9]+) ]]; then
      echo "$name: update ${BASH_REMATCH[2]} of $updates, forward loss ${BASH_REMATCH[1]}" >&2
    fi
  done
}

train_both() {
  train ar $(($1 * UPDATES_A_MINUTE * 5 / 4)) --arch mmi_ar_tiny &
  train nat $(($1 * UPDATES_A_MINUTE)) --arch mmi_nat_tiny --mask-predict 0.7
  wait $!
}

decode() {
  for system in "$@"; do
    echo "fairseq-generate: $system" >&2
    decode_split test "$system" --cpu 2>>"$LOG"
  done
}

# After minutes of training the LM knows more English than the network, so it gets much weight.
# A tuned λ would buy diversity with broken words.
tune_and_decode() {
  decode ar ar-mmi nat nat-mmi &
  mmi-nat tune "$RUN" --systems nat-fast,nat-best --lines 200 --cpu \
    --mmi-lambda 0.97 --ngram-weight 4 --top-tokens 64 --search-beam 32 --length-shift 1 >&2
  decode nat-fast nat-best
  wait $!
}

stage prepare '' 'text data-bin lm.arpa' prepare
stage train prepare 'ar nat' train_both "$MINUTES"
stage decode train 'output tuned.json' tune_and_decode
SYSTEMS=(ar ar-mmi nat nat-mmi nat-fast nat-best)
python "$HERE/show.py" "$RUN" "${SYSTEMS[@]}"
mmi-nat report "$RUN" --reuse --cpu "${SYSTEMS[@]/#/--system=}"
echo "Talk to it with: mmi-nat chat $RUN" >&2
