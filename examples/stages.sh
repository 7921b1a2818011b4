# shellcheck shell=bash
# For scripts with steps of their own, which `mmi-nat stage` skips while nothing has changed.

die() {
  echo "$(basename "$0"): $*" >&2
  exit 1
}

# With --user-dir NAME, fairseq would first look for a folder of that name.
export PLUGIN
PLUGIN=$(python -c 'import fairseq_mmi_nat; print(fairseq_mmi_nat.__path__[0])') ||
  die "fairseq_mmi_nat is not installed: run make install, then . .venv/bin/activate"

# Print a checksum for each of these files, and for those in these folders.
checksums() {
  find -L "$@" -type f -exec cksum {} + | cut -d' ' -f1,2 | sort
}

wanted() {
  [[ -z ${STAGES:-} || ,$STAGES, == *,$1,* ]]
}

# stage NAME "STAGES THAT IT READS" "WHAT IT WRITES IN $RUN" COMMAND...
#
# It starts afresh when the command's words or $INPUTS change. The command may be a function, so
# the shell that runs it is given this one's functions and variables.
stage() {
  wanted "$1" || return 0
  local words=("${@:4}") variable
  {
    for variable in $(compgen -v | grep -Ev '^(BASH|COMP|FUNCNAME|E?UID|PPID|SHELLOPTS|GROUPS)'); do
      declare -p "$variable"
    done
    declare -f
    echo 'set -euo pipefail; "$@"'
  } | mmi-nat stage "$RUN" "$1" --reads "$2" --writes "$3" --key="${words[*]/#"$RUN"/RUN} ${INPUTS:-}" \
    ${FORCE:+--force} ${DRY_RUN:+--dry-run} -- bash -s -- "${words[@]}"
}

# decode_split SPLIT SYSTEM [FLAGS...] writes $RUN/output/SPLIT.SYSTEM.txt with fairseq-generate.
decode_split() {
  local stem=$RUN/output/$1.$2
  mkdir -p "$RUN/output"
  mmi-nat decode "$RUN" --system "$2" "${@:3}" --print-flags >"$stem.flags"
  tr '\n' '\0' <"$stem.flags" | xargs -0 fairseq-generate --gen-subset "$1" --max-tokens 2048 >"$stem.log"
  grep -a '^D-' "$stem.log" | cut -c3- | sort -n | cut -f3 >"$stem.txt"
}
