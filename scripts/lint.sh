# The checks of ./run lint.

lint_format() {
    need_packages clang-format
    find . -path './build*' -prune -o -name '*.[ch]' -exec clang-format --dry-run --Werror {} +
}

lint_layers() {
    need_tools
    "$tools/bin/python" scripts/check_layers.py
}

lint_shell() {
    need_packages shellcheck
    shellcheck --external-sources --check-sourced run .ci/run
}

lint_python() {
    need_tools
    "$tools/bin/ruff" check
    "$tools/bin/ruff" format --check
    "$tools/bin/mypy"
}

build_strictly() {
    need_packages "$1"
    build "$root/build-lint-$1" -DCMAKE_C_COMPILER="$1" -DTREADLE_WERROR=ON -DTREADLE_TESTS=ON -DTREADLE_BENCH=ON
}

lint_warnings() {
    build_strictly gcc
    build_strictly clang
}

# Each kernel is checked once for every instruction set that it is compiled for.
lint_tidy() {
    need_packages clang-tidy
    build_strictly clang
    find src cli bench tools tests -name '*.c' -not -path 'tests/install/*' -print0 |
        xargs -0 -n 4 -P "$(nproc)" clang-tidy --quiet -p build-lint-clang --extra-arg=-fno-caret-diagnostics
}

run_lint() {
    local check
    cd "$root"
    (($#)) || set -- format layers shell python warnings tidy
    for check; do
        declare -F "lint_$check" >/dev/null || refuse "no check \"$check\"; ./run --help lists them"
        say "checking $check"
        "lint_$check"
    done
}
