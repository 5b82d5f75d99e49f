#!/usr/bin/env bash
# Builds the test cluster's images into build/, as archives, without pulling any image.
set -euo pipefail
cd "$(dirname "$0")/../.."
mkdir -p build
base=localhost/turncredit-test-base
if ! buildah inspect --type image $base >/dev/null 2>&1; then
  debootstrap --variant=minbase --include=python3,python3-venv,ca-certificates bookworm build/root >/dev/null
  box=$(buildah from scratch)
  buildah add --quiet "$box" build/root / && buildah commit --quiet --rm "$box" $base
  rm -r build/root
fi

# pip inside the build trusts the same authorities, and finds the same wheels, as pip outside it.
options=(--pull-never --isolation chroot --layers --quiet --build-arg "BASE=$base" --build-arg REVISION=test)
[ -z "${PIP_CERT:-}" ] || options+=(--volume "$PIP_CERT:/etc/ssl/certs/ca-certificates.crt:ro")
[ -z "${PIP_FIND_LINKS:-}" ] || options+=(--volume "$PIP_FIND_LINKS:/wheels:ro" --build-arg "TORCH_SOURCE=--no-index --find-links /wheels")
buildah build "${options[@]}" --file images/Containerfile --target cpu --tag localhost/turncredit-cpu:test .
buildah build "${options[@]}" --file images/Containerfile --target mlflow --tag localhost/turncredit-mlflow:test .

# The tests' environments get in as a user's would.
rm -rf build/context && mkdir build/context && cp tests/toy_envs.py build/context
touch build/context/requirements.txt
buildah build "${options[@]}" --file images/derived.Containerfile --build-arg BASE=localhost/turncredit-cpu:test \
  --tag localhost/turncredit-derived:test build/context

# The manifests' SeaweedFS image cannot be pulled, so this one holds the same program.
box=$(buildah from --pull-never $base)
buildah copy --quiet "$box" "$(readlink -f "$(command -v weed)")" /usr/bin/weed
buildah commit --quiet --rm "$box" localhost/turncredit-weed:test

for name in derived mlflow weed; do
  rm -f "build/$name.tar"
  buildah push --quiet "localhost/turncredit-$name:test" "docker-archive:build/$name.tar:localhost/turncredit-$name:test"
done
