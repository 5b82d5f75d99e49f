#!/usr/bin/env bash
# Installs the programs that the cluster needs, builds the images, and runs the tests inside it. It needs root.
set -euo pipefail
cd "$(dirname "$0")/../.."
[ -f "$CLUSTER" ] || { echo "there is no cluster script $CLUSTER; set CLUSTER" >&2; exit 1; }
export PATH=$PATH:$PWD/build/cluster-tools/bin
if ! command -v containerd runc buildah debootstrap ip gcc | awk 'END { exit NR != 6 }' || [ ! -d /usr/lib/cni ]; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes containerd runc containernetworking-plugins buildah debootstrap iproute2 gcc
fi
if ! command -v etcd kube-apiserver kubelet kubectl weed | awk 'END { exit NR != 5 }'; then
  micromamba create --quiet --yes --prefix "$PWD/build/cluster-tools" --channel conda-forge \
    etcd kubernetes-server kubernetes-node kubernetes-client seaweedfs
fi
tests/cluster/build.sh
export TURNCREDIT_TEST_DATA=${TURNCREDIT_TEST_DATA:-$PWD/../shared/data}
bash "$CLUSTER" build/{derived,mlflow,weed}.tar -- .venv/bin/pytest tests/cluster "$@"
