#!/usr/bin/env bash
# Install nusa-ood-skinny into a new environment, check its size, and use it: `make test-skinny`.
set -euo pipefail
MAX_MEGABYTES=400

root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH

"${PYTHON:-python3}" -m venv venv
export PATH="$scratch/venv/bin:$PATH"
pip install --quiet --no-compile --constraint "$root/constraints.txt" "$root/skinny"

megabytes=$(du -sm venv | cut -f1)
if ((megabytes >= MAX_MEGABYTES)); then
  echo "The environment takes $megabytes MB. It must stay under $MAX_MEGABYTES MB." >&2
  exit 1
fi

python -c "from sklearn.datasets import load_wine; load_wine(as_frame=True).frame.to_csv('wine.csv', index=False)"
nusa fit --features wine.csv --known 0,1 --out model.safetensors
nusa predict model.safetensors wine.csv --why --out predictions.csv
nusa review model.safetensors wine.csv --out review
nusa evaluate model.safetensors --features wine.csv --out evaluation
nusa calibrate model.safetensors wine.csv --out renewed.safetensors
nusa inspect renewed.safetensors
echo "nusa-ood-skinny works, in $megabytes MB."
