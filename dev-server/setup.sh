# Sourced by `up` and `test`, which set $root. Makes the virtual environment and installs the project.
#   PYTHON         the interpreter to make it from
#   FLOWPOST_VENV  where it goes; .venv in the clone by default

venv=${FLOWPOST_VENV:-$root/.venv}
case $venv in /*) ;; *) venv=$PWD/$venv ;; esac

fail() {
    printf '%s\n' "$1" >&2
    exit 1
}

is_recent() {
    "$1" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null
}

find_python() {
    if [ -n "${PYTHON:-}" ]; then
        set -- "$PYTHON"
    else
        set -- python3 python3.14 python3.13 python3.12 python3.11 python
    fi
    for python; do
        if is_recent "$python"; then return; fi
    done
    fail "flowpost needs Python 3.11 or later, and found none (tried: $*). Install one, or set PYTHON to it."
}

make_venv() {
    if [ ! -x "$venv/bin/pip" ]; then
        find_python
        printf 'Making a virtual environment in %s\n' "$venv" >&2
        "$python" -m venv "$venv"
    elif ! is_recent "$venv/bin/python"; then
        fail "$venv has no working Python 3.11 or later. Delete it, or set FLOWPOST_VENV to another directory."
    elif [ -n "${PYTHON:-}" ]; then
        find_python
        [ "$("$python" -V)" = "$("$venv/bin/python" -V)" ] ||
            fail "$venv has another Python than $PYTHON. Delete it, or set FLOWPOST_VENV to another directory."
    fi
}

pip_install() {
    # setuptools warns at length that build/ must be kept, but set_up restores it.
    "$venv/bin/python" -W 'ignore:Editable installation' -m pip install --quiet --disable-pip-version-check "$@"
}

package_files() {
    find . \( -name '.?*' -o -path ./build -o -path ./tests -o -path ./examples -o -path ./benchmarks \
        -o -path "./${venv#"$root"/}" \) -prune -o -name '*.py' -print | LC_ALL=C sort
}

# set_up NAME PIP_ARGUMENTS...: does nothing if the last install under NAME is still good.
set_up() (
    requirements_stamp=$venv/.flowpost-$1
    shift
    make_venv
    cd "$root"
    requirements="$root $* $(cksum <pyproject.toml)"
    # A strict editable install, which mypy needs, is a tree in build/ with a link to each file.
    files=$(package_files | cksum)
    if [ "$(cat "$requirements_stamp" build/.linked-files 2>/dev/null)" = "$requirements
$files" ]; then
        return
    fi
    echo "Installing flowpost" >&2
    rm -f build/.linked-files
    # --group needs pip 25.1.
    pip_install 'pip>=25.1'
    pip_install --config-settings editable_mode=strict "$@"
    printf '%s\n' "$requirements" >"$requirements_stamp"
    printf '%s\n' "$files" >build/.linked-files
)
