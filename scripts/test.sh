# The suites of ./run test.

gpu_test_names='^(device|ops|graph|nn|train_(trainer|fit|group)|lm_session|format_(safetensors|npy))_'

# Runs a build's C tests on one instruction set, with any further options of ctest.
# They sync thousands of small files, which is quick in memory.
c_tests() {
    local folder=$1 isa=$2
    [[ ! -w /dev/shm ]] || local -x TMPDIR=/dev/shm
    say "the C tests in ${folder##*/}, on $isa"
    (cd "$folder" && TREADLE_ISA=$isa ctest --parallel "$(nproc)" --output-on-failure --no-tests=error "${@:3}")
}

c_tests_on_each_isa() {
    local isa isas
    isas=$("$1/tests/list_isas")
    for isa in $isas; do c_tests "$1" "$isa"; done
}

# Unpacks the Arm builds of our libraries into a folder. apt keeps its state there too, so the system's own
# packages and architectures stay as they are.
need_arm_libraries() {
    local folder=$1 packages=("${libraries[@]}" libcmocka-dev) archive
    cmp -s <(echo "${packages[*]}") "$folder/installed.txt" && return
    say "unpacking for arm64 into $folder: ${packages[*]}"
    rm -rf "$folder"
    mkdir -p "$folder"/apt/{lists,archives}/partial
    touch "$folder/apt/status"
    local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
        -o APT::Sandbox::User="$(id -un)" -o Dir::State="$folder/apt" -o Dir::Cache="$folder/apt"
        -o Dir::State::status="$folder/apt/status")
    "${apt[@]}" update || refuse "the neon suite needs apt sources that serve arm64, as Debian's do"
    "${apt[@]}" install --download-only --no-install-recommends -y "${packages[@]}"
    for archive in "$folder"/apt/archives/*.deb; do
        [[ ${archive##*/} == libc6* ]] || dpkg-deb --extract "$archive" "$folder" # the compiler has its own
    done
    rm -rf "$folder/apt"
    echo "${packages[*]}" >"$folder/installed.txt"
}

test_native() {
    need_packages g++ git dataset-fashion-mnist openssl man-db zsh dpkg-dev file graphviz openmpi-bin
    need_packages chromium chromium-driver curl
    build_with_python -DTREADLE_TESTS=ON
    c_tests_on_each_isa "$root/build"
    TREADLE="$root/build/treadle" "$tools/bin/python" -m pytest "$root/tests" --ignore "$root/tests/parity"
}

test_sanitize() {
    build "$root/build-sanitize" -DTREADLE_TESTS=ON -DTREADLE_SANITIZE=ON -DCMAKE_BUILD_TYPE=None
    c_tests_on_each_isa "$root/build-sanitize"
}

# The kernels' tests, and those of whatever else starts threads or is shared among them.
threaded_tests=(base_pool tensor_context api_threads graph_{plan,fuse_kernels} nn_{loss,optimizer} onnx_run
    ops_{attention,convolution,encoded,general,index,join,kernel,product,random,reduce,scan,sort,transformer}
    lm_{adapter,batcher,convert} train_{group,trainer})
threaded_command_tests=(cli/test_serve_{api,clients}.py
    cli/test_serve_load.py::test_a_few_clients_of_a_threaded_engine_get_their_lone_replies
    text/test_pipelines.py::test_a_text_shared_among_threads_has_the_ids_of_the_whole"["{gpt2,qwen,llama2}"]"
    text/test_training.py::test_the_merges_are_those_that_tokenizers_learns"[3]")

# A race ends its program with a status that no test expects. AVX2 has the integer tilings, which plain C lacks.
test_threads() {
    local folder=$root/build-threads isa=generic names
    local -x TSAN_OPTIONS="halt_on_error=1 die_after_fork=0"
    ! grep -qw avx2 /proc/cpuinfo || isa=avx2
    need_tools
    target="treadle_command ${threaded_tests[*]/%/_test}" build "$folder" -DTREADLE_TESTS=ON \
        -DTREADLE_SANITIZE_THREADS=ON -DCMAKE_BUILD_TYPE=None -DTREADLE_KERNELS=$isa -DTREADLE_CUDA=OFF
    names=${threaded_tests[*]}
    c_tests "$folder" $isa --tests-regex "^(${names// /|})_test$"
    TREADLE=$folder/treadle "$tools/bin/python" -m pytest "${threaded_command_tests[@]/#/$root/tests/}"
}

# Clang builds this one, since it evaluates a call's arguments in the other order from GCC.
test_wide() {
    need_packages clang
    build "$root/build-wide" -DTREADLE_TESTS=ON -DTREADLE_KERNELS=wide -DCMAKE_C_COMPILER=clang
    c_tests "$root/build-wide" wide
}

test_neon() {
    if [[ $(uname -m) == aarch64 ]]; then
        say "this CPU has NEON, so the native suite covers it"
        return
    fi
    need_packages gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
    need_arm_libraries "$cache/arm64"
    C_INCLUDE_PATH=$cache/arm64/usr/include/aarch64-linux-gnu PKG_CONFIG_SYSROOT_DIR=$cache/arm64 \
        PKG_CONFIG_LIBDIR=$cache/arm64/usr/lib/aarch64-linux-gnu/pkgconfig \
        build "$root/build-neon" -DTREADLE_TESTS=ON -DCMAKE_TOOLCHAIN_FILE="$root/cmake/aarch64.cmake" \
        -DCMAKE_EXE_LINKER_FLAGS="-Wl,-rpath-link,$cache/arm64/lib/aarch64-linux-gnu:$cache/arm64/usr/lib/aarch64-linux-gnu"
    c_tests "$root/build-neon" neon
}

# The C tests of what computes, on a GPU, and the sources that they compile into the folder $2.
gpu_tests() {
    say "the C tests on $1"
    (cd "$root/build" && TREADLE_TEST_DEVICE=$1 TREADLE_GPU_SOURCES=${2:-} ctest --parallel "$(nproc)" \
        --output-on-failure --no-tests=error --tests-regex "$gpu_test_names")
}

check_cuda_without_a_gpu() {
    local tests=$root/build/tests
    if [[ ! -x $tests/compile_for_cuda ]]; then
        say "there is no CUDA toolkit, so nothing is compiled for CUDA"
        return
    fi
    say "compiling every kernel through NVRTC"
    printf '%s\n' 80 90 | xargs -I{} -P 2 "$tests/compile_for_cuda" {} "$1"/*
    "$tests/check_cuda_driver"
}

# PoCL would compile each kernel again for every size of group, and start a thread for every core in each test.
test_opencl() {
    need_packages pocl-opencl-icd
    build_with_python -DTREADLE_TESTS=ON
    local sources=$root/build/gpu-sources
    local -x OCL_ICD_VENDORS=pocl.icd POCL_CACHE_DIR=$cache/pocl POCL_WORK_GROUP_SPECIALIZATION=0 POCL_MAX_PTHREAD_COUNT=1
    rm -rf "$sources"
    gpu_tests opencl "$sources"
    TREADLE_TEST_DEVICE=opencl TREADLE_GPU_SOURCES=$sources TREADLE="$root/build/treadle" \
        "$tools/bin/python" -m pytest "$root/tests/python/test_gpu.py"
    check_cuda_without_a_gpu "$sources"
}

run_test() {
    local suite
    for suite in "${@:-native}"; do
        case $suite in
        native | sanitize | threads | wide | neon | opencl) "test_$suite" ;;
        all) run_test native sanitize threads wide neon opencl ;;
        *) refuse "no suite \"$suite\"; choose from native, sanitize, threads, wide, neon, opencl, all" ;;
        esac
    done
}
