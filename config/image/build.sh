#!/bin/sh
# Put all that the sidecar needs beyond ray[default] in a new directory. Needs Python and pip.
#
#   build.sh DIRECTORY [x86_64|aarch64]     the second is the head pod's CPU; default: this one's
set -eu

payload=${1:?usage: build.sh DIRECTORY [x86_64|aarch64]}
machine=${2:-$(uname -m | sed s/arm64/aarch64/)}
here=$(dirname "$0")

install() {
    python3 -m pip install --quiet --no-deps --no-compile --only-binary :all: \
        --platform "manylinux2014_$machine" "$@"
}

mkdir -p "$(dirname "$payload")"
mkdir "$payload" "$payload/bin" "$payload/lib"
install --python-version 3.10 --target "$payload/lib/common" jsonpatch==1.33 jsonpointer==3.0.0
for version in 3.10 3.11 3.12 3.13; do
    install --python-version "$version" --target "$payload/lib/python$version" msgspec==0.19.0
done
rm -r "$payload/lib/common/bin"
cp -R "$here/../../kuberay_provider" "$payload/lib/common/"
find "$payload" -name __pycache__ -prune -exec rm -r {} +
cp "$here/kuberay-provider" "$here/search_path.py" "$payload/bin/"
cp "$here/bash_env" "$payload/"
# The init container and the sidecar run as different users.
chmod -R u=rwX,go=rX "$payload"
