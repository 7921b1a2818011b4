#!/usr/bin/env bash
# The paper's Table 1: train on OpenSubtitles, and evaluate on film scripts.
set -euo pipefail
# shellcheck source=examples/recipe.sh
. "$(dirname "$0")/../recipe.sh"

USAGE="usage: $0 --out RUN [options] [fairseq-train flags]
  --corpus NAME        li2016, the release that the paper trained on, or opus (default: li2016)
  --scripts DIR        film scripts for valid and test (default: the Cornell corpus)
  --held-out N         pairs in each of valid and test (default: 2000)"
CORPUS=li2016 SCRIPTS='' HELD_OUT=2000

recipe_option() {
  case $1 in
    --corpus) CORPUS=$2 ;;
    --scripts) SCRIPTS=$2 ;;
    --held-out) HELD_OUT=$2 ;;
    *) return 1 ;;
  esac
}

download() {
  if [[ $1 == li2016 ]]; then
    fetch http://nlp.stanford.edu/data/OpenSubData.tar \
      https://raw.githubusercontent.com/jiweil/Neural-Dialogue-Generation/master/data/movie_25000
  else
    KEEP_ZIPPED=1 fetch https://object.pouta.csc.fi/OPUS-OpenSubtitles/v2018/xml/en.zip
  fi
  [[ $2 != cornell ]] || fetch http://www.cs.cornell.edu/~cristian/data/cornell_movie_dialogs_corpus.zip
}

extract() {
  local corpus=$1 format=$2 size=$3 text=$RUN/text input=$SCRIPTS part side
  local common=(--normalise "$NORMALISER" --seed "$SEED" --overwrite)
  [[ $format != cornell ]] || input=$(dirname "$(downloaded movie_lines.txt)")
  mmi-nat extract --format "$format" "$input" "${common[@]}" --min-words 6 --max-words 18 \
    --split "valid=$size,test=$size" --out "$text/$format"
  for part in valid test; do
    for side in src tgt; do mv "$text/$format.$part.$side" "$text/$part.$side"; done
  done
  if [[ $corpus == li2016 ]]; then
    input=$(downloaded t_given_s_dialogue_length2_6.txt)
    common+=(--dictionary "$DOWNLOADS/movie_25000")
  else
    input=$DOWNLOADS/en.zip
    common+=(--one-per-film)
  fi
  mmi-nat extract --format "$corpus" "$input" "${common[@]}" --out "$text/train"
}

parse_options "$@"
flags=(${ADVERSARIAL_CONTEXTS:+"--report-flags=--adversarial $ADVERSARIAL_CONTEXTS"})
if [[ -z $OWN_DATA ]]; then
  case $CORPUS in
    li2016) NORMALISER=li2016 ;;
    opus) NORMALISER=opus-lower ;;
    *) die "--corpus $CORPUS: give li2016 or opus" ;;
  esac
  FORMAT=cornell LABEL='Cornell Movie-Dialogs, in place of scripts' SUMS=''
  if [[ -n $SCRIPTS ]]; then
    FORMAT=screenplay LABEL='film scripts' SUMS=$(checksums "$SCRIPTS")
  fi
  stage download '' '' download "$CORPUS" "$FORMAT"
  INPUTS="$SEED $SUMS" stage extract download text extract "$CORPUS" "$FORMAT" "$HELD_OUT"
  flags+=(--data "$RUN/text" --normalise "$NORMALISER"
    --report-flags="--tokenize none --title 'OpenSubtitles ($CORPUS), tested on $LABEL'")
fi
train dialogue ${flags[@]+"${flags[@]}"}
