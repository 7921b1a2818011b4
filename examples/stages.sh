# shellcheck shell=bash
# Running a recipe's stages: each is skipped while its flags and its inputs stay the same.

die() {
  echo "$(basename "$0"): $*" >&2
  exit 1
}

# With --user-dir NAME, fairseq would first look for a folder of that name.
export PLUGIN
PLUGIN=$(python -c 'import fairseq_mmi_nat; print(fairseq_mmi_nat.__path__[0])') ||
  die "fairseq_mmi_nat is not installed: run make install, then . .venv/bin/activate"

# glibc would hand each large tensor back to the system, and fault it in again a step later.
export MALLOC_MMAP_THRESHOLD_=1073741824 MALLOC_TRIM_THRESHOLD_=4294967296

# Print a checksum for each of these files, and for those in these folders.
checksums() {
  find -L "$@" -type f -exec cksum {} + | cut -d' ' -f1,2 | sort
}

wanted() {
  [[ -z ${STAGES:-} || ,$STAGES, == *,$1,* ]]
}

# stage NAME "STAGES THAT IT READS" "WHAT IT WRITES IN $RUN" COMMAND...
#
# The command's words, with $INPUTS, are its flags. A stage that was cut off resumes. One whose
# flags or inputs changed starts afresh, and its old output moves to $RUN/superseded.
stage() {
  local name=$1 reads=$2 writes=$3 marks=$RUN/stages stamp other old
  shift 3
  wanted "$name" || return 0
  mkdir -p "$marks"
  stamp=$({
    printf '%s\n' "${@//"$RUN"/RUN}" "${INPUTS:-}"
    for other in $reads; do cat "$marks/$other.done" 2>/dev/null || true; done
  } | cksum)
  if [[ -n ${FORCE:-} || $stamp != "$(cat "$marks/$name.started" 2>/dev/null || echo "$stamp")" ]]; then
    old=$RUN/superseded/$name.$(date +%Y%m%d-%H%M%S).$$
    for other in $writes; do
      if [[ -e $RUN/$other ]]; then mkdir -p "$old" && mv "$RUN/$other" "$old/"; fi
    done
    rm -f "$marks/$name.done"
  fi
  if [[ -e $marks/$name.done ]]; then
    echo "== $name: done already" >&2
    return
  fi
  if [[ ! -e $marks/$name.started ]]; then
    for other in $writes; do
      [[ ! -e $RUN/$other ]] || die "$RUN/$other is not this recipe's: give another --out, or --force"
    done
  fi
  echo "== $name" >&2
  echo "$stamp" >"$marks/$name.started"
  "$@"
  echo "$stamp $(date +%s) $$" >"$marks/$name.done"
}

# decode_split SPLIT SYSTEM [FLAGS...] writes $RUN/output/SPLIT.SYSTEM.txt with fairseq-generate.
decode_split() {
  local split=$1 system=$2 out=$RUN/output/$1.$2 flags=() flag
  shift 2
  mkdir -p "$RUN/output"
  mmi-nat decode "$RUN" --system "$system" --print-flags >"$out.flags"
  while IFS= read -r flag; do flags+=("$flag"); done <"$out.flags"
  fairseq-generate "${flags[@]}" --gen-subset "$split" --max-tokens 2048 "$@" >"$out.log"
  grep -a '^D-' "$out.log" | cut -c3- | sort -n | cut -f3 >"$out.partial"
  mv "$out.partial" "$out.txt"
}
