#!/bin/sh
# Takes out of the image what the service never loads. `make test-containers` runs what is left.
set -eu

/opt/builder/bin/pip --python /opt/lockstep/bin/python uninstall --quiet --yes py-rattler # installs the sandbox
cd /opt/lockstep/lib/python3*/site-packages
rm -r kubernetes_asyncio/client/api/__pycache__ kubernetes_asyncio/client/models/__pycache__
rm -r pygments/lexers/__pycache__
rm zstandard/_cffi.*.so # for PyPy
find botocore/data -mindepth 1 -maxdepth 1 -type d ! -name sts ! -name 'sso*' ! -name signin -exec rm -r {} +
find . -name '*.so' -exec strip --strip-debug {} +
find . \( -name '*.c' -o -name '*.h' -o -name '*.pyx' \) -delete
