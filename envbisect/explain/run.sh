#!/usr/bin/env -S bash -p
# Installs the two environments into envs/, then runs the workload in each. It exits with 0 only if that reproduces it.
# For "git bisect run", --bisect installs the current folder into a third. Any further words are the command for that.
[[ $- == *p* ]] || exec "$BASH" -p "$0" "$@"  # then no function and no option comes from the environment
set -euo pipefail
unset BASH_ENV ENV
checkout=$PWD
[ "${1:-}" != --bisect ] || trap 'exit 255' EXIT  # trouble of our own must end the bisection, and mark no commit
[[ $0 != */* ]] || cd -- "${0%/*}/"
PATH=$PATH:/usr/bin:/bin
uv=$(type -P uv) || true
conda=$(type -P micromamba || type -P mamba || type -P conda) || true
if [ -f fast.txt ]; then sides=(fast slow); else sides=(good bad); fi

with_uv() {
    "$uv" venv --quiet --no-config --no-project --python "$1" "$prefix" || return
    for list in "$side-seed.txt" "$side-pip.txt"; do
        [ ! -s "$list" ] || "$uv" pip install --quiet --no-config --no-deps --python "$prefix" -r "$list" || exit
    done
}

with_conda() {
    while IFS= read -r line; do
        case $line in ./*) line=$PWD/${line#./} ;; esac
        printf '%s\n' "$line"
    done <"$side.txt" >"envs/$side.txt"
    "$conda" create --yes --quiet --prefix "$prefix" --file "envs/$side.txt"
    [ ! -s "$side-pip.txt" ] ||
        "$prefix/bin/python" -I -m pip install --quiet --no-deps --force-reinstall -r "$side-pip.txt"
}

install() {
    if [ -n "$uv" ] && [ -f "$side-python.txt" ]; then
        python=$(<"$side-python.txt")
        ! with_uv "$python" || return 0
        if [ -z "$conda" ]; then
            echo "uv could not get Python $python, so this tries another."
            with_uv 3
            return
        fi
    fi
    if [ -z "$conda" ]; then
        echo "This needs $([ ! -f "$side-python.txt" ] || echo "uv, ")micromamba, mamba or conda."
        exit 2
    fi
    with_conda
}

for side in "${sides[@]}"; do
    prefix=$PWD/envs/$side
    if [ ! -f "$prefix/.ready" ]; then
        rm -rf "$prefix"
        mkdir -p envs
        install >&2
        : >"$prefix/.ready"
    fi
done
if [ "${1:-}" = --bisect ]; then
    shift
    side=${sides[1]} prefix=$PWD/envs/commit
    rm -rf "$prefix"
    # With copies, so that a build cannot write through a link into the installer's cache.
    UV_LINK_MODE=copy CONDA_ALWAYS_COPY=true MAMBA_ALWAYS_COPY=true install >&2
    trap - EXIT
    if [ $# = 0 ]; then  # or setuptools would pack what it has built of another commit
        printf '[build]\nbuild_base = %s\n' "$prefix/build" >"$prefix/setuptools.cfg"
        export DIST_EXTRA_CONFIG=$prefix/setuptools.cfg
    fi
    if [ $# = 0 ] && [ -n "$uv" ]; then
        set -- "$uv" pip install --quiet --no-deps --reinstall --python "$prefix" "${ENVBISECT_PROJECT:-.}"
    elif [ $# = 0 ]; then
        set -- python -m pip install --quiet --no-deps --force-reinstall "${ENVBISECT_PROJECT:-.}"
    fi
    (cd "$checkout" && PREFIX=$prefix PATH=$prefix/bin:$PATH "$@") || exit 125
    set -- --bisect
fi
exec "envs/${sides[0]}/bin/python" -E -s -B probe/reproduce.py "$@"
