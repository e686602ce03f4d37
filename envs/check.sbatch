#!/bin/bash
#SBATCH --job-name=image-check
#SBATCH --nodes=1
#SBATCH --time=1:00:00
#SBATCH --exclusive
# sbatch --partition=gpu --gres=gpu:1 check.sbatch CANDIDATE BASELINE [OPTIONS OF CHECK]
set -euo pipefail
envbisect check "$1" --baseline "$2" --offline --out "check-$SLURM_JOB_ID" "${@:3}"
