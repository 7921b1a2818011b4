# shellcheck shell=bash disable=SC2034 # the recipes read the options
# What the recipes share: their options, downloading, and the call of `mmi-nat train`.
# shellcheck source=examples/stages.sh
. "$(dirname "${BASH_SOURCE[0]}")/stages.sh"

OPTIONS="\
  --downloads DIR      where downloads are kept (default: RUN/downloads)
  --mirror URL         fetch each download's file name from here instead (default: none)
--data or --data-bin stands in for the downloads, and --stage also takes download and extract.
All other flags are those of mmi-nat train:"

RUN='' OWN_DATA='' STAGES='' FORCE='' DRY_RUN='' SEED=1 DOWNLOADS='' MIRROR='' TRAIN=()

# A recipe defines USAGE, and `recipe_option NAME VALUE`, which fails for a name not its own.
parse_options() {
  while (($#)); do
    if [[ $1 == --*=* && $1 != --*-flags=* ]]; then set -- "${1%%=*}" "${1#*=}" "${@:2}"; fi
    case $1 in
      -h | --help) printf '%s\n%s\n\n' "$USAGE" "$OPTIONS" && exec mmi-nat train --help ;;
      --downloads) DOWNLOADS=$2 && shift 2 && continue ;;
      --mirror) MIRROR=$2 && shift 2 && continue ;;
      --out) RUN=${2%/} ;;
      --data | --data-bin) OWN_DATA=1 ;;
      --stage) STAGES=$2 ;;
      --seed) SEED=$2 ;;
      --force) FORCE=1 ;;
      --dry-run) DRY_RUN=1 ;;
      *) if recipe_option "$1" "${2:-}"; then shift 2 && continue; fi ;;
    esac
    TRAIN+=("$1") && shift
  done
  [[ -n $RUN ]] || die "give --out RUN; --help lists the options"
  DOWNLOADS=${DOWNLOADS:-$RUN/downloads}
}

# fetch URL...: into $DOWNLOADS, resuming, and unpacking archives.
fetch() {
  local url file curl=(curl --fail --location --retry 3)
  mkdir -p "$DOWNLOADS"
  for url in "$@"; do
    file=$DOWNLOADS/${url##*/}
    [[ -z $MIRROR ]] || url=$MIRROR/${url##*/}
    if [[ ! -e $file ]]; then
      # Status 33: the server cannot resume.
      "${curl[@]}" --continue-at - --output "$file.partial" "$url" ||
        { (($? == 33)) && "${curl[@]}" --output "$file.partial" "$url"; } ||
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

# train KIND FLAGS...: the recipe's flags, then the environment's, then the user's.
train() {
  exec mmi-nat train --recipe "$@" \
    ${AR_FLAGS:+"--ar-flags=$AR_FLAGS"} ${DAG_FLAGS:+"--dag-flags=$DAG_FLAGS"} \
    ${NAT_FLAGS:+"--nat-flags=$NAT_FLAGS"} ${TEACHER_FLAGS:+"--teacher-flags=$TEACHER_FLAGS"} \
    ${VOCAB_SIZE:+"--vocab-size=$VOCAB_SIZE"} ${TUNE_LINES:+"--tune-lines=$TUNE_LINES"} \
    ${MAX_TOKENS:+"--batch-tokens=$MAX_TOKENS"} ${GPUS:+"--gpus=$GPUS"} ${LAUNCHER:+"--launcher=$LAUNCHER"} \
    "${TRAIN[@]}"
}
