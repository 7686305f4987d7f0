# ./run package: the Debian packages, and a tarball that carries its libraries.

# Prints the paths of all the libraries that these files load, but for glibc's own.
libraries_of() {
    ldd "$@" | awk '$2 == "=>" { print $3 }' | sort -u |
        grep -vE '/(ld-linux.*|lib(c|m|dl|rt|pthread|resolv))\.so\.[0-9]+$'
}

# Copies into an installed tree the libraries that it needs, each with its Debian package's licence.
carry_libraries() {
    local tree=$1 name library package on_demand=() licences=$1/share/doc/treadle/carried
    for name in libcurl.so.4 libmicrohttpd.so.12; do on_demand+=("$(gcc -print-file-name=$name)"); done
    mkdir -p "$tree/lib/treadle" "$licences"
    for library in "${on_demand[@]}" $(libraries_of "$tree/bin/treadle" "${on_demand[@]}"); do
        cp --dereference "$library" "$tree/lib/treadle"
        package=$(dpkg-query --search "*/$(basename "$(realpath "$library")")" | grep -m1 -o '^[^:]*')
        cp "/usr/share/doc/$package/copyright" "$licences/$package"
    done
}

# Installs a build under a prefix. Without a component CMake would write install_manifest.txt, which is the record
# of the user's own installation, and after `sudo cmake --install` belongs to root.
install_build() {
    local component
    for component in main mpi; do cmake --install "$1" --prefix "$2" --component $component "${@:3}"; done
}

# Makes the packages of a finished build in a folder.
make_packages() {
    local build=$1 out=$2 name
    name=$("$build/treadle" --version | tr ' ' -)-linux-$(uname -m)
    mkdir -p "$out"
    cpack --config "$build/CPackConfig.cmake" -B "$out" >&2
    rm -rf "$out/_CPack_Packages" "${out:?}/$name"
    install_build "$build" "$out/$name" --strip >/dev/null
    carry_libraries "$out/$name"
    tar --create --gzip --owner=0 --group=0 --remove-files --directory "$out" --file "$out/$name.tar.gz" "$name"
}

run_package() {
    need_packages dpkg-dev file libopenmpi-dev
    build "$root/build"
    make_packages "$root/build" "$root/build/packages"
    ls "$root/build/packages"
}
