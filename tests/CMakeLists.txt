# Each folder of tests/ mirrors one of src/, and each *_test.c in it is a cmocka program.
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# A locale with a decimal comma, which the system need not have installed.
add_custom_command(OUTPUT comma/LC_NUMERIC COMMAND localedef -i de_DE -f ISO-8859-1 ./comma VERBATIM)

add_library(test_support STATIC support.c comma/LC_NUMERIC)
target_compile_definitions(test_support PRIVATE LOCALE_FOLDER="${CMAKE_CURRENT_BINARY_DIR}"
                           EMULATED=$<BOOL:${CMAKE_CROSSCOMPILING}>)
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC treadle_open PkgConfig::CMOCKA)

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_test.c)
foreach(source ${test_sources})
    string(REGEX REPLACE "\\.c$" "" name ${source})
    string(REPLACE "/" "_" name ${name})
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE test_support)
    add_test(NAME ${name} COMMAND ${name})
endforeach()

add_executable(list_isas list_isas.c)
target_link_libraries(list_isas PRIVATE treadle)
