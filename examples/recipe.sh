# shellcheck shell=bash
# What the recipes share: their options, the sizes, and every stage from `prepare` on.
# shellcheck source=examples/stages.sh
. "$(dirname "${BASH_SOURCE[0]}")/stages.sh"

ALL_STAGES=download,extract,prepare,counts,ar,lexical,distill,dag,nat,nat-fast,average,lm,critic,tune,decode,report
OPTIONS="\
  --out RUN            the run folder (required)
  --size SIZE          tiny, small, base or paper (default: tiny)
  --data DIR           your own {train,valid,test}.LANG[.gz], in place of the downloads
  -s LANG, -t LANG     their suffixes (default: src, tgt)
  --data-bin DIR       adopt the output of fairseq-preprocess --joined-dictionary
  --ar-checkpoint PT   adopt this AR model, which was trained on that data-bin
  --teacher SYSTEM     who distils, or none (default: ar, for dialogue ar-token-mmi; with --data-bin none)
  --systems A,B        systems to tune and report (default: those of the recipe's table)
  --stage A,B          run only these of $ALL_STAGES (default: all)
  --force              redo the stages even if they are done (default: off)
  --seed N             of sampling and training (default: 1)
  --updates N          updates of each model (default: by size)
  --workers N          training processes on all nodes together (default: this node's GPUs, or 1)
  --downloads DIR      where downloads are kept (default: RUN/downloads)
  --mirror URL         fetch each download's file name from here instead (default: none)
Other flags go to fairseq-train for each pair. AR_FLAGS, DAG_FLAGS and NAT_FLAGS hold one kind's.
TEACHER_FLAGS holds decoding flags for the teacher, which is then not tuned first."

RUN='' SIZE=tiny DATA='' SRC='' TGT='' DATA_BIN='' AR_CHECKPOINT='' TEACHER='' STAGES='' FORCE=''
SEED=1 UPDATES='' WORKERS='' SYSTEMS='' TEACHER_METRIC='' DOWNLOADS='' MIRROR=''
EXTRA=() PREPARE=() REPORT=() FAST=() GRAPH=()

# A recipe defines USAGE, and `recipe_option NAME VALUE`, which fails for a name not its own.
parse_options() {
  while (($#)); do
    if [[ $1 == --*=* ]]; then set -- "${1%%=*}" "${1#*=}" "${@:2}"; fi
    case $1 in
      -h | --help) printf '%s\n%s\n' "$USAGE" "$OPTIONS" && exit ;;
      --force) FORCE=1 && shift && continue ;;
      --) shift && continue ;;
      --out) RUN=${2%/} ;;
      --size) SIZE=$2 ;;
      --data) DATA=$2 ;;
      -s) SRC=$2 ;;
      -t) TGT=$2 ;;
      --data-bin) DATA_BIN=$2 ;;
      --ar-checkpoint) AR_CHECKPOINT=$2 ;;
      --teacher) TEACHER=$2 ;;
      --systems) SYSTEMS=$2 ;;
      --stage) STAGES=$2 ;;
      --seed) SEED=$2 ;;
      --updates) UPDATES=$2 ;;
      --workers) WORKERS=$2 ;;
      --downloads) DOWNLOADS=$2 ;;
      --mirror) MIRROR=$2 ;;
      *) recipe_option "$1" "${2:-}" || { EXTRA+=("$1") && shift && continue; } ;;
    esac
    shift 2
  done
  [[ -n $RUN ]] || die "give --out RUN; --help lists the options"
  [[ -z $DATA || -z $DATA_BIN ]] || die "give --data or --data-bin, not both"
  [[ -z $AR_CHECKPOINT || -n $DATA_BIN ]] || die "--ar-checkpoint needs its --data-bin"
  [[ $SEED${UPDATES:-1}${WORKERS:-1} =~ ^[0-9]+$ ]] || die "--seed, --updates and --workers take whole numbers"
  local name
  for name in "$DATA" "$DATA_BIN" "$AR_CHECKPOINT"; do
    [[ -z $name || -e $name ]] || die "there is no $name"
  done
  for name in ${STAGES//,/ }; do
    [[ ,$ALL_STAGES, == *,$name,* ]] || die "there is no stage $name: choose from $ALL_STAGES"
  done
  DOWNLOADS=${DOWNLOADS:-$RUN/downloads}
  [[ -z $DATA_BIN ]] || TEACHER=${TEACHER:-none}
  choose_edition
  choose_size
}

# A run keeps the defaults that it was started with, or finished stages would be redone. The first
# edition trained with Adam, and had no graph and no counted table.
choose_edition() {
  local mark=$RUN/stages/edition
  if [[ ! -e $mark && -e $RUN/stages/prepare.started ]]; then
    EDITION=1
  else
    EDITION=2
    mkdir -p "$RUN/stages" && echo "$EDITION" >"$mark"
  fi
}

# by_edition FIRST NOW
by_edition() {
  if ((EDITION == 1)); then echo "$1"; else echo "$2"; fi
}

choose_size() {
  # Updates: of the AR pair, the paper's NAT pair, the fast one and the graph. Tokens: of one update.
  local row
  case $SIZE in
    #            arch   vocab  tokens  lr    warm-up dropout sampling  updates
    tiny) row=(  _tiny  6000   1024    4e-3  0       0       0         5400 1200 3500 3000) ;;
    small) row=( _small 8000   8192    1e-3  2000    0.1     0         30000 30000 60000 30000) ;;
    base) row=(  _base  32000  65536   7e-4  4000    0.1     0         100000 200000 200000 100000) ;;
    paper) row=( ''     32000  100000  5e-4  10000   0.2     0.25      100000 200000 200000 100000) ;;
    *) die "--size $SIZE: give tiny, small, base or paper" ;;
  esac
  [[ $EDITION$SIZE != 1tiny ]] || row[3]=3e-3 row[7]=2200
  ARCH=${row[0]} VOCAB=${VOCAB_SIZE:-${row[1]}} TOKENS=${row[2]} LR=${row[3]} WARMUP=${row[4]}
  DROPOUT=${row[5]} SAMPLING=${row[6]} OPTIMIZER=$(by_edition adam muon)
  AR_UPDATES=${UPDATES:-${row[7]}} NAT_UPDATES=${UPDATES:-${row[8]}}
  FAST_UPDATES=${UPDATES:-${row[9]}} DAG_UPDATES=${UPDATES:-${row[10]}}
}

# fetch URL...: into $DOWNLOADS, resuming, and unpacking tar files.
fetch() {
  local url file
  mkdir -p "$DOWNLOADS"
  for url in "$@"; do
    file=$DOWNLOADS/${url##*/}
    [[ -z $MIRROR ]] || url=$MIRROR/${url##*/}
    if [[ ! -e $file ]]; then
      curl --fail --location --retry 3 --continue-at - --output "$file.partial" "$url" ||
        die "cannot download $url: save it as $file yourself, or give --mirror"
      mv "$file.partial" "$file"
    fi
    case $file in
      *.tar | *.tgz) tar -xf "$file" -C "$DOWNLOADS" ;;
      *.zip) [[ -n ${KEEP_ZIPPED:-} ]] || python -m zipfile -e "$file" "$DOWNLOADS" ;;
    esac
  done
}

# The first file or folder of this name among the downloads.
downloaded() {
  local found
  found=$(find -L "$DOWNLOADS" -name "$1" -not -path '*/__MACOSX/*' -print -quit)
  [[ -n $found ]] || die "$DOWNLOADS has no $1: run --stage download"
  echo "$found"
}

count_gpus() {
  GPUS=${GPUS:-$(python -c 'import torch; print(torch.cuda.device_count())')}
}

# train FOLDER DATA UPDATES FLAGS...: an update has $TOKENS tokens, however many workers share it.
train() {
  local folder=$RUN/$1 data=$RUN/$2 updates=$3 launcher=() device=(--fp16) workers batches tokens
  shift 3
  count_gpus
  workers=${WORKERS:-$((GPUS > 0 ? GPUS : 1))}
  batches=$(((TOKENS - 1) / (workers * ${MAX_TOKENS:-4096}) + 1))
  tokens=$((TOKENS / workers / batches))
  ((GPUS)) || device=(--cpu --distributed-backend gloo --ddp-backend legacy_ddp)
  if ((workers > 1)); then
    read -ra launcher <<<"${LAUNCHER:-torchrun --standalone --nproc-per-node $workers --no-python}"
  fi
  mkdir -p "$folder"
  ${launcher[@]+"${launcher[@]}"} fairseq-train "$data" --user-dir "$PLUGIN" --save-dir "$folder" \
    --task mmi --criterion mmi_joint --label-smoothing 0.1 --seed "$SEED" \
    --optimizer "$OPTIMIZER" --adam-betas '(0.9, 0.98)' --adam-eps 1e-8 --weight-decay 0.05 --clip-norm 1 \
    --lr "$LR" --lr-scheduler polynomial_decay --total-num-update "$updates" --max-update "$updates" \
    --warmup-updates "$((WARMUP && WARMUP < updates ? WARMUP : updates / 10))" \
    --max-tokens "$tokens" --update-freq "$batches" --required-batch-size-multiple 1 \
    --distributed-world-size "$workers" "${device[@]}" --num-workers 0 \
    --save-interval-updates "$((updates < 400 ? (updates + 1) / 2 : updates / 20))" \
    --keep-interval-updates 5 --no-epoch-checkpoints --log-format simple "$@" |
    tee -a "$folder/train.log" >&2
}

# The stamp of a training stage holds what `train` takes from the options.
train_stage() {
  local name=$1 reads=$2
  shift 2
  INPUTS="$SEED $SIZE" stage "$name" "$reads" "$name" train "$name" "$@"
}

adopt_ar() {
  local checkpoint=$1
  shift
  mkdir -p "$RUN/ar"
  cp "$checkpoint" "$RUN/ar/checkpoint_best.pt"
  mmi-nat decode "$RUN" --system ar </dev/null
  if ! mmi-nat decode "$RUN" --system ar-mmi --print-flags >/dev/null 2>&1; then
    train ar-backward "$@" --direction backward
  fi
}

# distill TEACHER [FLAGS...]: one shard for each GPU, then the call that joins them.
distill() {
  local shard jobs=() devices
  count_gpus
  (($# > 1)) || mmi-nat tune "$RUN" --system "$1" --lines "${TUNE_LINES:-500}" \
    ${TEACHER_METRIC:+--metric "$TEACHER_METRIC"} >&2
  if ((GPUS > 1)); then
    IFS=, read -ra devices <<<"${CUDA_VISIBLE_DEVICES:-$(seq -s, 0 $((GPUS - 1)))}"
    for ((shard = 0; shard < GPUS; shard++)); do
      CUDA_VISIBLE_DEVICES=${devices[shard]} \
        mmi-nat distill "$RUN" --system "$@" --num-shards "$GPUS" --shard-id "$shard" &
      jobs+=($!)
    done
    for shard in "${jobs[@]}"; do wait "$shard"; done
  fi
  mmi-nat distill "$RUN" --system "$@"
}

train_critic() {
  local pair=$RUN/ar/checkpoint_average.pt backward=()
  [[ -e $pair ]] || pair=$RUN/ar/checkpoint_best.pt
  [[ ! -d $RUN/ar-backward ]] || backward=(--backward-path "$RUN/ar-backward/checkpoint_average.pt")
  train critic data-bin "$1" --arch mmi_critic --frozen-pair "$pair" --optimizer adam --lr 1e-3 \
    --keep-interval-updates 1 ${backward[@]+"${backward[@]}"}
}

average() {
  local model models=()
  for model in ar ar-backward lexical dag nat nat-fast; do
    [[ ! -e $RUN/$model/checkpoint_last.pt ]] || models+=(--model "$model")
  done
  mmi-nat average "$RUN" --overwrite "${models[@]}"
}

decode() {
  local system
  for system in ${1//,/ }; do decode_split test "$system"; done
}

uses() {
  [[ ,$SYSTEMS, =~ ,($1), ]]
}

# run_stages TEXT: everything from the folder of {train,valid,test}.LANG to the report.
run_stages() {
  local text=${DATA:-$1} nat_data=data-bin sums='' langs=() ar dag nat fast pair teacher
  read -ra ar <<<"${AR_FLAGS:-}"
  read -ra dag <<<"${DAG_FLAGS:-}"
  read -ra nat <<<"${NAT_FLAGS:-}"
  read -ra teacher <<<"$TEACHER ${TEACHER_FLAGS:-}"
  pair=(--dropout "$DROPOUT" ${EXTRA[@]+"${EXTRA[@]}"})
  ar=(data-bin "$AR_UPDATES" --arch "mmi_ar$ARCH" --scheduled-sampling "$SAMPLING" "${pair[@]}" ${ar[@]+"${ar[@]}"})
  nat=("${pair[@]}" ${nat[@]+"${nat[@]}"})
  fast=("$FAST_UPDATES" --arch "mmi_nat$ARCH" --backward-models lexical --vocab-attention-layers none
    "${FAST[@]}" "${nat[@]}")

  [[ -z $SRC ]] || langs+=(-s "$SRC")
  [[ -z $TGT ]] || langs+=(-t "$TGT")
  if [[ -n $DATA_BIN ]]; then
    ! wanted prepare || sums=$(checksums "$DATA_BIN")
    PREPARE=(--data-bin "$DATA_BIN")
  else
    ! wanted prepare || sums=$(checksums "$text"/{train,valid,test}.*) ||
      die "$text needs train, valid and test files"
    PREPARE+=(--train "$text/train" --valid "$text/valid" --test "$text/test" --vocab-size "$VOCAB")
  fi
  INPUTS=$sums stage prepare '' data-bin \
    mmi-nat prepare --out "$RUN" --overwrite "${PREPARE[@]}" ${langs[@]+"${langs[@]}"}

  local teacher_reads='prepare ar lexical'
  if uses 'dag-mmi|dag-best|nat-counts' ||
    { ((EDITION > 1)) && { uses ar-token-mmi || [[ $TEACHER == ar-token-mmi ]]; }; }; then
    stage counts prepare counts.npz mmi-nat counts "$RUN" --overwrite
    [[ $EDITION$TEACHER != 2ar-token-mmi ]] || teacher_reads+=' counts'
  fi
  stage lm prepare 'lm.arpa lm.arpa.cache' mmi-nat lm "$RUN" --overwrite

  if [[ -z $AR_CHECKPOINT ]]; then
    if [[ $TEACHER != none ]] || uses 'ar[a-z-]*|nat-npd|nat-mmi|nat-best|dag-best'; then
      train_stage ar prepare "${ar[@]}"
    fi
  elif wanted ar; then
    INPUTS="$SEED $SIZE $(checksums "$AR_CHECKPOINT")" stage ar prepare 'ar ar-backward' \
      adopt_ar "$AR_CHECKPOINT" "${ar[@]}"
  fi
  local fast_users='nat-fast|nat-best|nat-counts'
  # Without the counted table, ar-token-mmi needs a lexical model, and as a teacher one of its own.
  if [[ $EDITION$TEACHER == 1ar-token-mmi || -e $RUN/stages/lexical.started ]]; then
    train_stage lexical prepare data-bin "${fast[@]}"
  elif ((EDITION == 1)); then
    fast_users+='|ar-token-mmi'
  fi
  local reads=prepare
  if [[ $TEACHER != none ]]; then
    stage distill "$teacher_reads" data-bin-distilled distill "${teacher[@]}"
    nat_data=data-bin-distilled reads='prepare distill'
  fi
  if uses 'dag|dag-mmi|dag-best'; then
    train_stage dag "$reads" "$nat_data" "$DAG_UPDATES" --arch "mmi_dag$ARCH" --backward-models none \
      --glancing-updates "$DAG_UPDATES" ${GRAPH[@]+"${GRAPH[@]}"} "${pair[@]}" \
      --scheduled-sampling 0 ${dag[@]+"${dag[@]}"}
  fi
  if uses 'nat|nat-eq7|nat-npd|nat-mmi'; then
    train_stage nat "$reads" "$nat_data" "$NAT_UPDATES" --arch "mmi_nat$ARCH" \
      --scheduled-sampling "$SAMPLING" "${nat[@]}"
  fi
  if uses "$fast_users"; then
    train_stage nat-fast "$reads" "$nat_data" "${fast[@]}"
  fi
  stage average 'ar lexical nat nat-fast dag' '' average
  if uses ar-mmi-rl; then
    INPUTS="$SEED $SIZE" stage critic 'ar average' critic train_critic "$((AR_UPDATES / 8 + 1))"
  fi
  stage tune 'average lm critic counts' '' \
    mmi-nat tune "$RUN" --systems "$SYSTEMS" --lines "${TUNE_LINES:-500}"
  stage decode tune output decode "$SYSTEMS"
  stage report decode '' mmi-nat report "$RUN" --systems "$SYSTEMS" --reuse ${REPORT[@]+"${REPORT[@]}"}
}
