#!/usr/bin/env bash
#SBATCH --job-name=mmi-nat
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --time=24:00:00
#SBATCH --signal=B:USR1@120
#
# `mmi-nat train`, or a recipe, as a chain of SLURM jobs. Run it with bash on a login node, in
# the activated environment, and it submits itself once for each phase:
#
#   NODES=8 bash examples/slurm.sbatch mmi-nat train --data my-corpus --size base --out RUN
#
# A requeued job skips its finished stages, and resumes training and distilling where they stopped.
set -euo pipefail
NODES=${NODES:-1}
GPUS_PER_NODE=${GPUS_PER_NODE:-8}

if [[ -n ${MMI_STAGES:-} ]]; then
  node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
  launcher="srun torchrun --nnodes $SLURM_JOB_NUM_NODES --nproc-per-node $GPUS_PER_NODE \
--rdzv-backend c10d --rdzv-id $SLURM_JOB_ID --rdzv-endpoint $node:29500 --no-python"
  # --requeue covers preemption and failed nodes, but not the time limit. Its signal comes first,
  # and bash acts on one only while it waits for a job in the background.
  trap 'scontrol requeue "$SLURM_JOB_ID"; wait' USR1
  "$@" --stage "$MMI_STAGES" --workers $((SLURM_JOB_NUM_NODES * GPUS_PER_NODE)) --launcher "$launcher" &
  wait $!
  exit
fi

recipe=("$@")
after=()
submit() {
  local job
  job=$(MMI_STAGES=$1 sbatch --parsable ${after[@]+"${after[@]}"} "${@:2}" "$0" "${recipe[@]}")
  echo "$1: job $job"
  after=(--dependency "afterok:${job%%;*}")
}
cpu=(--partition "${CPU_PARTITION:-cpu}" --cpus-per-task "${CPUS:-8}" --mem "${CPU_MEMORY:-64G}")
gpu=(--partition "${GPU_PARTITION:-gpu}" --ntasks-per-node 1 --gpus-per-node "$GPUS_PER_NODE" --exclusive
  --mem "${GPU_MEMORY:-0}") # 0 is all of the node's; --exclusive alone gives only its cores

submit download --partition "${DOWNLOAD_PARTITION:-${CPU_PARTITION:-cpu}}" --mem 4G
submit extract,split,prepare,counts,lm "${cpu[@]}"
submit ar,lexical "${gpu[@]}" --nodes "$NODES"
submit distill "${gpu[@]}" --nodes 1
submit dag,nat,nat-fast "${gpu[@]}" --nodes "$NODES"
submit average "${cpu[@]}"
submit critic,tune,decode,report "${gpu[@]}" --nodes 1
