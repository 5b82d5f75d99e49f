#!/usr/bin/env bash
# Installs the package as a user would, from a wheel and from a git URL, and runs the demo outside the checkout.
# The wheel holds the working tree, and the URL its last commit. Arguments go to `turncredit run demo`.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset PYTHONPATH PYTHONDONTWRITEBYTECODE MLFLOW_TRACKING_URI
export MLFLOW_DISABLE_TELEMETRY=true

pip() { "$work/$1/bin/python" -m pip --quiet "${@:2}"; }
install() { pip "$1" install --no-compile --constraint "$checkout/constraints.txt" "$2"; }
packages() { "$work/$1/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }

demo() {
  mkdir "$work/from-$1" && cd "$work/from-$1"
  "$work/$1/bin/turncredit" run demo "${@:2}"
  "$work/$1/bin/python" - <<'CHECK'
import json, pathlib, sys
import turncredit

assert turncredit.__file__.startswith(sys.prefix), f"it was imported from {turncredit.__file__}"
summary = json.loads(pathlib.Path("runs/demo/summary.json").read_text())
assert summary["status"] == "succeeded" and summary["steps"], summary
assert pathlib.Path(summary["model"], "model.safetensors").stat().st_size
assert "<svg" in pathlib.Path("runs/demo/report.html").read_text()
CHECK
  echo "Installed from $1, the demo works."
}

cd "$work"
"${PYTHON:-python3}" -m venv wheel
pip wheel wheel --no-deps --wheel-dir dist "$checkout"
install wheel dist/turncredit-*.whl
demo wheel "$@"

# The second environment borrows the first one's dependencies, which take minutes to install.
pip wheel uninstall --yes turncredit
"${PYTHON:-python3}" -m venv "$work/git"
packages wheel >"$(packages git)/dependencies.pth"
install git "git+file://$checkout@$(git -C "$checkout" rev-parse HEAD)"
demo git "$@"
