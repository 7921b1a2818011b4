#!/usr/bin/env bash
# The paper's Table 4: translation, with and without MMI.
set -euo pipefail
# shellcheck source=examples/recipe.sh
. "$(dirname "$0")/../recipe.sh"

USAGE="usage: $0 --out RUN [options] [fairseq-train flags]
  --corpus NAME        wmt14-en-de, wmt14-de-en, wmt16-ro-en, iwslt14-de-en or multi30k-de-en
                       (default: multi30k-de-en)"
CORPUS=multi30k-de-en

recipe_option() {
  [[ $1 == --corpus ]] && CORPUS=$2
}

# held_out SPLIT SET: WMT's dev and test sets come through sacrebleu.
held_out() {
  sacrebleu -t "$2" -l "$SRC-$TGT" --echo src >"$DOWNLOADS/$CORPUS.$1.$SRC"
  sacrebleu -t "$2" -l "$SRC-$TGT" --echo ref >"$DOWNLOADS/$CORPUS.$1.$TGT"
}

download() {
  case $1 in
    wmt14-*)
      fetch http://statmt.org/wmt13/training-parallel-{europarl-v7,commoncrawl}.tgz \
        http://statmt.org/wmt14/training-parallel-nc-v9.tgz
      held_out valid wmt13
      held_out test wmt14/full
      ;;
    wmt16-*)
      fetch http://data.statmt.org/wmt16/translation-task/training-parallel-ep-v8.tgz \
        https://object.pouta.csc.fi/OPUS-SETIMES/v2/moses/en-ro.txt.zip
      held_out valid wmt16/dev
      held_out test wmt16
      ;;
    iwslt14-*) fetch http://dl.fbaipublicfiles.com/fairseq/data/iwslt14/de-en.tgz ;;
    multi30k-*)
      fetch https://raw.githubusercontent.com/multi30k/dataset/master/data/task1/raw/{train,val,test_2016_flickr}.{de,en}.gz
      ;;
  esac
}

# read_corpus FORMAT OUT "FILE NAMES" [FLAGS...]
read_corpus() {
  local format=$1 out=$2 name files=()
  for name in $3; do files+=("$(downloaded "$name")"); done
  shift 3
  mmi-nat extract --format "$format" "${files[@]}" -s "$SRC" -t "$TGT" --overwrite \
    --out "$RUN/text/$out" "$@"
}

extract() {
  local lang part clean=(--max-words 250 --max-ratio 1.5) # as fairseq's scripts clean the training text
  case $1 in
    wmt14-*) read_corpus parallel train "$(echo {europarl-v7,commoncrawl,news-commentary-v9}.de-en.en)" "${clean[@]}" ;;
    wmt16-*) read_corpus parallel train 'europarl-v8.ro-en.en SETIMES.en-ro.en' "${clean[@]}" ;;
    iwslt14-*)
      read_corpus iwslt talks train.tags.de-en.en "${clean[@]}" --seed "$SEED" \
        --split "valid=${HELD_OUT:-7000},train=rest"
      read_corpus iwslt test "$(echo IWSLT14.{TED.{dev2010,tst2010,tst2011,tst2012},TEDX.dev2012}.de-en.en.xml)"
      for part in {train,valid}.{de,en}; do mv "$RUN/text/talks.$part" "$RUN/text/$part"; done
      ;;
    multi30k-*)
      read_corpus parallel train train.en.gz
      for lang in de en; do
        cp "$DOWNLOADS/val.$lang.gz" "$RUN/text/valid.$lang.gz"
        cp "$DOWNLOADS/test_2016_flickr.$lang.gz" "$RUN/text/test.$lang.gz"
      done
      ;;
  esac
  if [[ $1 == wmt* ]]; then
    for part in {valid,test}.{"$SRC","$TGT"}; do cp "$DOWNLOADS/$1.$part" "$RUN/text/$part"; done
  fi
}

parse_options "$@"
flags=()
if [[ -z $OWN_DATA ]]; then
  [[ $CORPUS =~ ^(wmt14-(en-de|de-en)|wmt16-ro-en|(iwslt14|multi30k)-de-en)$ ]] ||
    die "there is no corpus $CORPUS: --help lists them"
  IFS=- read -r _ SRC TGT <<<"$CORPUS"
  stage download '' '' download "$CORPUS"
  INPUTS=$SEED stage extract download text extract "$CORPUS"
  flags=(--data "$RUN/text" -s "$SRC" -t "$TGT")
  # Its corpora spell ș and ț in two ways. This also applies to whatever is decoded later.
  [[ $SRC != ro ]] || flags+=(--normalise romanian)
fi
train translation ${flags[@]+"${flags[@]}"}
