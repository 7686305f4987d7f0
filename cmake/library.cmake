# libtreadle. Everything under src/ is compiled once, except the CPU's kernels and tilings, which are
# compiled once for each instruction set.

# What code that sees the library's inside compiles with.
add_library(treadle_inside INTERFACE)
target_include_directories(treadle_inside INTERFACE include src)
target_compile_definitions(treadle_inside INTERFACE TREADLE_VERSION="${PROJECT_VERSION}")
target_link_libraries(treadle_inside INTERFACE ${treadle_links})

set(treadle_objects "")

# Compiles SOURCES with FLAGS into the library.
function(treadle_part name)
    cmake_parse_arguments(PART "" "" "SOURCES;FLAGS" ${ARGN})
    add_library(${name} OBJECT ${PART_SOURCES})
    target_link_libraries(${name} PRIVATE treadle_inside)
    target_compile_options(${name} PRIVATE ${PART_FLAGS})
    set(treadle_objects ${treadle_objects} $<TARGET_OBJECTS:${name}> PARENT_SCOPE)
endfunction()

file(GLOB_RECURSE portable_sources CONFIGURE_DEPENDS src/*.c)
list(FILTER portable_sources EXCLUDE REGEX "/src/device/(cpu/kernels|cpu/tilings|gpu)/")
file(GLOB kernel_sources CONFIGURE_DEPENDS src/device/cpu/kernels/*.c)
set(tilings src/device/cpu/tilings)
list(APPEND kernel_sources ${tilings}/f32.c ${tilings}/int8.c ${tilings}/bytes.c ${tilings}/f64.c ${tilings}/i64.c)
include(cmake/elements.cmake)

find_program(PROTOC_C protoc-c REQUIRED)
set(onnx_messages ${PROJECT_BINARY_DIR}/onnx.pb-c)
add_custom_command(OUTPUT ${onnx_messages}.c ${onnx_messages}.h DEPENDS src/format/onnx.proto VERBATIM
                   COMMAND ${PROTOC_C} --c_out=. --proto_path=${PROJECT_SOURCE_DIR}/src/format onnx.proto)
set_source_files_properties(${onnx_messages}.c PROPERTIES COMPILE_OPTIONS -w)
file(GLOB onnx_readers CONFIGURE_DEPENDS src/format/onnx*.c src/onnx/*.c src/onnx/adapters/*.c)
list(REMOVE_ITEM portable_sources ${onnx_readers})
treadle_part(onnx SOURCES ${onnx_readers} ${onnx_messages}.c)
target_include_directories(onnx SYSTEM PRIVATE ${PROJECT_BINARY_DIR})
treadle_part(portable SOURCES ${portable_sources})
set_property(SOURCE src/base/pool.c src/device/cpu/cpu.c
             APPEND PROPERTY COMPILE_DEFINITIONS SEEKS_RACES=$<BOOL:${TREADLE_SANITIZE_THREADS}>)
include(cmake/gpu.cmake)

set(flags_generic -DISA_GENERIC_BYTES=16)
set(flags_wide -DISA_GENERIC_BYTES=64)
set(flags_avx2 -mavx2 -mfma -mf16c)
set(flags_avx512 ${flags_avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mprefer-vector-width=512)
foreach(isa ${TREADLE_KERNELS})
    treadle_part(kernels_${isa} SOURCES ${kernel_sources} FLAGS -DISA_NAME=${isa} ${flags_${isa}})
    add_dependencies(kernels_${isa} element_loops)
    string(TOUPPER BUILT_${isa} built)
    set_property(SOURCE src/device/cpu/isa.c APPEND PROPERTY COMPILE_DEFINITIONS ${built})
endforeach()
if(avx2 IN_LIST TREADLE_KERNELS)
    treadle_part(int16_avx2 SOURCES ${tilings}/int16.c FLAGS -DISA_NAME=avx2 ${flags_avx2})
    treadle_part(integers_avx2_vnni SOURCES ${tilings}/int16.c ${tilings}/int8.c ${tilings}/bytes.c
                 FLAGS -DISA_NAME=avx2_vnni -DUSE_VNNI ${flags_avx2})
endif()
if(avx512 IN_LIST TREADLE_KERNELS)
    treadle_part(integers_avx512_vnni SOURCES ${tilings}/int16.c ${tilings}/int8.c ${tilings}/bytes.c
                 FLAGS -DISA_NAME=avx512_vnni -DUSE_VNNI ${flags_avx512} -mavx512vnni)
    treadle_part(amx SOURCES ${tilings}/amx.c
                 FLAGS -DISA_NAME=avx512 ${flags_avx512} -mavx512bf16 -mamx-tile -mamx-bf16)
endif()

# The library with its internal names left open, which the tests link. install.cmake makes the real ones.
add_library(treadle_open STATIC ${treadle_objects})
target_link_libraries(treadle_open PUBLIC treadle_inside)
