# The Python package. This folder of a build holds an importable copy, and pip installs the same files.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

file(GLOB headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/treadle/*.h)
add_custom_command(
    OUTPUT module.c
    COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/print_module.py ${CMAKE_C_COMPILER} module.c
    COMMAND ${CMAKE_COMMAND} -E touch module.c
    DEPENDS print_module.py glue.h ${headers}
    VERBATIM)
set_source_files_properties(module.c PROPERTIES COMPILE_OPTIONS "-O1;-w")

# It holds the whole library, and keeps to Python's stable ABI, so one build serves every version.
Python_add_library(treadle_python MODULE module.c glue.c)
set_target_properties(treadle_python PROPERTIES OUTPUT_NAME _library.abi3 LIBRARY_OUTPUT_DIRECTORY treadle)
target_compile_definitions(treadle_python PRIVATE Py_LIMITED_API=0x030A0000)
target_include_directories(treadle_python PRIVATE .)
target_link_libraries(treadle_python PRIVATE treadle)
target_link_options(treadle_python PRIVATE LINKER:--exclude-libs,ALL)
install(TARGETS treadle_python DESTINATION treadle COMPONENT python EXCLUDE_FROM_ALL)

file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/treadle)
file(GLOB files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} treadle/*.py treadle/*.pyi treadle/py.typed)
foreach(file ${files})
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${file} ${CMAKE_CURRENT_BINARY_DIR}/${file} SYMBOLIC)
endforeach()
