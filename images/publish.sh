#!/usr/bin/env bash
# Builds and pushes the images, and writes dist/: pipelines, components and manifests that name them by digest.
#   images/publish.sh REGISTRY [OPTION of turncredit compile]...
set -euo pipefail
cd "$(dirname "$0")/.."
registry=${1:?give a registry, as in: make images REGISTRY=registry.example.com/team}; shift
builder=${BUILDER:-docker}
revision=$(git describe --always --dirty 2>/dev/null || echo unknown)

publish() {
  local image=$registry/turncredit-$1 digest
  # shellcheck disable=SC2086
  "$builder" build --file images/Containerfile --target "$1" --platform linux/amd64 --tag "$image:$revision" \
    --build-arg "REVISION=$revision" ${BUILD_OPTIONS:-} . >&2 || return
  if [ "$builder" = docker ]; then
    digest=$(docker push "$image:$revision" | tee /dev/stderr | grep -o 'sha256:[0-9a-f]\{64\}' | tail -n 1) || return
  else
    # shellcheck disable=SC2086
    "$builder" push ${PUSH_OPTIONS:-} --digestfile dist/digest "$image:$revision" >&2 || return
    digest=$(cat dist/digest) && rm dist/digest
  fi
  echo "$image@$digest"
}

mkdir -p dist
cpu=$(publish cpu)
cuda=$(publish cuda)
mlflow=$(publish mlflow)
cp -R manifests dist/
sed "s|image: turncredit-mlflow.*|image: $mlflow|" manifests/services/mlflow.yaml >dist/manifests/services/mlflow.yaml
.venv/bin/turncredit compile --out dist --image "$cpu" --gpu-image "$cuda" "$@"
