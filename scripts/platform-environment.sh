# Shared by test-wine.sh and test-qemu.sh, which source it from the repository root.
# shellcheck shell=sh

CACHE_DIRECTORY=${PLATFORM_CACHE:-.platforms}
mkdir -p "$CACHE_DIRECTORY"
CACHE_DIRECTORY=$(cd "$CACHE_DIRECTORY" && pwd)
PYTHON_VERSION=$(cat .python-version)
TIMEOUT_SECONDS=${PLATFORM_TIMEOUT:-3600}

# create_environment PREFIX CONDA_PLATFORM: Python for another platform, from conda-forge.
create_environment() {
    [ -e "$1/.created-$PYTHON_VERSION" ] && return
    command -v micromamba >/dev/null || {
        echo "micromamba is not on PATH. It is needed to install Python for $2." >&2
        exit 1
    }
    rm -rf "$1"
    micromamba create --quiet --yes --root-prefix "$CACHE_DIRECTORY/mamba" --prefix "$1" \
        --platform "$2" --override-channels --channel conda-forge "python=$PYTHON_VERSION"
    touch "$1/.created-$PYTHON_VERSION"
}

# install_dependencies TARGET_DIRECTORY UV_PLATFORM: wheels for another platform. uv, unlike pip,
# evaluates environment markers for that platform. It runs again when pyproject.toml changes.
install_dependencies() {
    cmp -s pyproject.toml "$1/.installed" && return
    installer=$CACHE_DIRECTORY/installer
    if [ ! -x "$installer/bin/uv" ]; then
        "${PYTHON:-python$PYTHON_VERSION}" -m venv "$installer"
        "$installer/bin/pip" install --quiet --disable-pip-version-check uv
    fi
    "$installer/bin/uv" pip install --quiet --upgrade --cache-dir "$CACHE_DIRECTORY/uv" \
        --python "$installer/bin/python" --python-platform "$2" --only-binary :all: \
        --target "$1" --requirements pyproject.toml --extra dev
    cp pyproject.toml "$1/.installed"
}
