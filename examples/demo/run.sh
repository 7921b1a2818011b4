#!/usr/bin/env bash
# On two cores: train a graph, an AR pair and the paper's NAT pair on small talk from real chats,
# and compare their replies to held-out turns.
# DEMO_MINUTES sets about how long they train.
set -euo pipefail
HERE=$(dirname "$0")
# shellcheck source=examples/stages.sh
. "$HERE/../stages.sh"

RUN=${1:-runs/demo}
LOG=$RUN/fairseq.log
MINUTES=${DEMO_MINUTES:-4}
[[ $MINUTES =~ ^[1-9][0-9]*$ ]] || die "DEMO_MINUTES=$MINUTES: give a whole number from 1 up"
export OMP_NUM_THREADS=1
# glibc would hand each large tensor back to the system, and fault it in again a step later.
export MALLOC_MMAP_THRESHOLD_=1073741824 MALLOC_TRIM_THRESHOLD_=4294967296
trap '(($? == 0)) || [[ ! -s $LOG ]] || echo "fairseq'\''s messages are in $LOG" >&2' EXIT

PRECISION=() UPDATES_A_MINUTE=300
if grep -qsE '(avx512|amx)_bf16' /proc/cpuinfo; then
  PRECISION=(--cpu-autocast) UPDATES_A_MINUTE=420
fi

prepare_run() {
  mkdir -p "$RUN/text"
  python "$HERE/chats.py" >"$RUN/text/chats.jsonl"
  mmi-nat extract --format jsonl "$RUN/text/chats.jsonl" --min-words 1 \
    --split valid=400,test=200,train=rest --out "$RUN/text/chats" --overwrite
  mmi-nat prepare --train "$RUN/text/chats.train" --valid "$RUN/text/chats.valid" \
    --test "$RUN/text/chats.test" --vocab-size 2000 --out "$RUN" --overwrite
  mmi-nat lm "$RUN" --order 5 --overwrite &
  mmi-nat counts "$RUN" --overwrite
  wait $!
}

# train NAME PERCENT COST FLAGS... takes about that share of the minutes. COST is an update's time,
# in tenths of the graph's. The time limit only matters on a slow machine.
train() {
  local name=$1 percent=$2 updates=$((MINUTES * UPDATES_A_MINUTE * $2 / $3 / 10)) line
  shift 3
  [[ $name != dag ]] || set -- "$@" --glancing-updates "$updates"
  fairseq-train "$RUN/data-bin" --user-dir "$PLUGIN" --save-dir "$RUN/$name" --cpu \
    --task mmi --criterion mmi_joint --label-smoothing 0.1 --dropout 0 \
    --optimizer muon --weight-decay 0.05 --clip-norm 1 --lr 4e-3 \
    --lr-scheduler polynomial_decay --warmup-updates "$((updates / 10))" --total-num-update "$updates" \
    --max-update "$updates" --stop-time-hours "$((MINUTES * 21 * percent))e-5" --max-tokens 768 \
    --num-workers 0 --validate-interval 1000 --save-interval 1000 --no-epoch-checkpoints \
    --log-format simple --log-interval 100 ${PRECISION[@]+"${PRECISION[@]}"} "$@" 2>&1 |
    tee -a "$LOG" | while read -r line; do
    if [[ $line =~ train_inner.*forward_loss=([0-9.]+).*num_updates=([0-9]+) ]]; then
      echo "$name: update ${BASH_REMATCH[2]} of $updates, forward loss ${BASH_REMATCH[1]}" >&2
    fi
  done
}

decode() {
  for system in "$@"; do
    echo "fairseq-generate: $system" >&2
    decode_split test "$system" --cpu 2>>"$LOG"
  done
}

train_models() {
  train dag 100 10 --arch mmi_dag_tiny --backward-models none --vertices-per-token 0 --extra-vertices 20 &
  train ar 65 13 --arch mmi_ar_tiny
  train nat 30 13 --arch mmi_nat_tiny
  wait $!
}

tune_and_decode() {
  decode ar ar-mmi nat nat-mmi &
  mmi-nat tune "$RUN" --system dag-mmi --cpu >&2
  decode dag-mmi
  wait $!
}

stage prepare '' 'text data-bin lm.arpa counts.npz' prepare_run
INPUTS=$MINUTES stage train prepare 'ar nat dag output tuned.json' train_models
stage decode train '' tune_and_decode
SYSTEMS=(ar ar-mmi nat nat-mmi dag-mmi)
python "$HERE/show.py" "$RUN" "${SYSTEMS[@]}"
mmi-nat report "$RUN" --reuse --cpu "${SYSTEMS[@]/#/--system=}"
echo "Talk to it with: mmi-nat chat $RUN" >&2
