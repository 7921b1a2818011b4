#!/usr/bin/env bash
# Train both pairs on real chats, one core each, and compare their replies to held-out turns.
# DEMO_MINUTES sets about how long they train.
set -euo pipefail
HERE=$(dirname "$0")
# shellcheck source=examples/stages.sh
. "$HERE/../stages.sh"

RUN=${1:-runs/demo}
MINUTES=${DEMO_MINUTES:-4}
[[ $MINUTES =~ ^[1-9][0-9]*$ ]] || die "DEMO_MINUTES=$MINUTES: give a whole number from 1 up"
export OMP_NUM_THREADS=1

prepare() {
  mkdir -p "$RUN/text"
  python "$HERE/chats.py" >"$RUN/text/chats.jsonl"
  mmi-nat extract --format jsonl "$RUN/text/chats.jsonl" --reply-role any --min-words 2 --max-words 14 \
    --split valid=300,test=200,train=rest --out "$RUN/text/chats" --overwrite
  mmi-nat prepare --train "$RUN/text/chats.train" --valid "$RUN/text/chats.valid" \
    --test "$RUN/text/chats.test" --vocab-size 3000 --out "$RUN" --overwrite
  mmi-nat lm "$RUN" --overwrite
}

# train NAME UPDATES FLAGS... The time limit only matters on a slow machine.
train() {
  local name=$1 updates=$2
  shift 2
  fairseq-train "$RUN/data-bin" --user-dir "$PLUGIN" --save-dir "$RUN/$name" --cpu \
    --task mmi --criterion mmi_joint --label-smoothing 0.1 --dropout 0 \
    --optimizer adam --adam-betas '(0.9, 0.98)' --clip-norm 1 --lr 3e-3 \
    --lr-scheduler polynomial_decay --warmup-updates 60 --total-num-update "$updates" \
    --max-update "$updates" --stop-time-hours "$((MINUTES * 21))e-3" --max-tokens 768 \
    --required-batch-size-multiple 1 --num-workers 0 --no-epoch-checkpoints \
    --log-format simple --log-interval 100 "$@" |
    awk -v name="$name" -v total="$updates" '/train_inner/ {
      match($0, /forward_loss=[0-9.]*/); loss = substr($0, RSTART, RLENGTH)
      match($0, /num_updates=[0-9]*/); done = substr($0, RSTART + 12, RLENGTH - 12)
      print name ": update " done " of " total ", " loss; fflush() }' >&2
}

train_both() {
  train ar $(($1 * 200)) --arch mmi_ar_tiny &
  train nat $(($1 * 170)) --arch mmi_nat_tiny --mask-predict 0.7
  wait $!
}

decode() {
  for system in "$@"; do decode_split test "$system" --cpu; done
}

tune_and_decode() {
  decode ar ar-mmi nat-mmi &
  mmi-nat tune "$RUN" --systems nat-fast --lines 200 --cpu >&2
  decode nat nat-fast nat-best
  wait $!
}

stage prepare '' 'text data-bin lm.arpa' prepare
stage train prepare 'ar nat' train_both "$MINUTES"
stage decode train 'output tuned.json' tune_and_decode
SYSTEMS=(ar ar-mmi nat nat-mmi nat-fast nat-best)
python "$HERE/show.py" "$RUN" "${SYSTEMS[@]}"
mmi-nat report "$RUN" --reuse --cpu "${SYSTEMS[@]/#/--system=}"
echo "Talk to it with: mmi-nat chat $RUN" >&2
