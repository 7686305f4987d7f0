# What ./run's commands need before they start: system packages, Python environments and builds.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/treadle
tools=$cache/tools # Python, without PyTorch
peers=$cache/peers # Python, with it

# The -dev packages that the library and the command link with.
libraries=(libjson-c-dev libpcre2-dev libutf8proc-dev libxxhash-dev libsleef-dev opencl-c-headers libprotobuf-c-dev libcsv-dev libpopt-dev libedit-dev libcurl4-openssl-dev libmicrohttpd-dev)

say() {
    printf 'run: %s\n' "$*" >&2
}

refuse() {
    say "$*"
    exit 2
}

# Installs those of the named Debian packages that are missing.
need_packages() {
    if ! command -v apt-get >/dev/null; then
        say "this system has no apt-get; going on as if it had the equivalents of: $*"
        return
    fi
    local package missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
    for package; do
        [[ $(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    if ((EUID != 0)); then
        command -v sudo >/dev/null || refuse "there is no sudo; as root, run: apt-get install ${missing[*]}"
        apt=(sudo "${apt[@]}")
    fi
    say "installing with apt-get: ${missing[*]}"
    "${apt[@]}" update
    "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >&2
}

# Installs requirement files into an environment, unless it has had these very ones.
need_requirements() {
    local environment=$1 file options=()
    shift
    cat "$@" | cmp -s - "$environment/installed.txt" && return
    for file; do options+=(-r "$file"); done
    say "installing Python packages into $environment"
    "$environment/bin/python" -m pip install --quiet "${options[@]}" >&2
    cat "$@" >"$environment/installed.txt"
}

need_virtual_environment() {
    "$1/bin/python" -m pip --version &>/dev/null && return
    need_packages python3-venv
    python3 -m venv --clear "$1"
}

need_tools() {
    need_virtual_environment "$tools"
    need_requirements "$tools" "$root/tests/requirements.txt"
}

# conda-forge has a PyTorch for the CPU alone. PyPI's brings gigabytes of CUDA libraries with it.
need_peers() {
    need_packages g++ python3-dev # for torch.compile
    if [[ ! -x $peers/bin/python ]] && command -v micromamba >/dev/null; then
        say "installing PyTorch from conda-forge into $peers"
        micromamba create --yes --quiet -p "$peers" -c conda-forge python=3.13 pip pytorch-cpu >&2
    fi
    need_virtual_environment "$peers"
    need_requirements "$peers" "$root"/tests/{,parity/}requirements.txt
}

# Sets LLAMA_CPP to the folder of llama.cpp's programs, if it is unset and they can be had from conda-forge.
need_llama_cpp() {
    local folder=$cache/llama.cpp
    [[ -z ${LLAMA_CPP:-} ]] || return 0
    if [[ ! -x $folder/bin/llama-quantize ]] && command -v micromamba >/dev/null; then
        say "installing llama.cpp from conda-forge into $folder"
        micromamba create --yes --quiet -p "$folder" -c conda-forge 'llama.cpp=9222=cpu*' >&2
    fi
    [[ ! -d $folder/bin ]] || export LLAMA_CPP=$folder/bin
}

# Configures a folder with these CMake options, and builds the words of $target, or else everything.
build() {
    local folder=$1 targets
    shift
    need_packages gcc libc6-dev cmake ninja-build pkg-config libclblast-dev protobuf-c-compiler "${libraries[@]}"
    [[ $* != *TREADLE_TESTS=ON* ]] || need_packages libcmocka-dev locales libopenmpi-dev
    [[ -f $folder/CMakeCache.txt ]] || set -- -G Ninja "$@"
    cmake -S "$root" -B "$folder" --log-level=WARNING "$@" >&2
    read -ra targets <<<"${target:-all}"
    cmake --build "$folder" --parallel "$(nproc)" --target "${targets[@]}" >&2
}

# Builds build/ with the Python package, which either environment can then import.
build_with_python() {
    need_packages python3-dev
    need_tools
    build "$root/build" -DTREADLE_PYTHON=ON -DPython_EXECUTABLE="$tools/bin/python" "$@"
    export PYTHONPATH=$root/build/python
}
