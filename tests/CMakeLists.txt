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
    if(name MATCHES "^device_")
        target_compile_definitions(${name} PRIVATE ${gpu_definitions})
        target_include_directories(${name} SYSTEM PRIVATE ${gpu_headers})
    endif()
    add_test(NAME ${name} COMMAND ${name})
endforeach()

# cuDNN leaks as it compiles, in libraries that it unloads before they could be named in a suppression.
if(TEST device_cudnn_test)
    set_tests_properties(device_cudnn_test PROPERTIES ENVIRONMENT ASAN_OPTIONS=detect_leaks=0)
endif()

target_compile_definitions(fixtures_releases_test PRIVATE FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
add_executable(write_release fixtures/write_release.c)
target_link_libraries(write_release PRIVATE treadle_open)

add_subdirectory(faults)
add_subdirectory(fuzz)

add_executable(list_isas list_isas.c)
target_link_libraries(list_isas PRIVATE treadle)

# What can be checked of CUDA without a GPU. `./run test opencl` runs both programs.
if(TREADLE_CUDA=1 IN_LIST gpu_definitions)
    add_executable(compile_for_cuda cuda/compile_for_cuda.c)
    target_link_libraries(compile_for_cuda PRIVATE treadle_open)

    # It has the real library's name, so a program that is linked with it loads no other.
    add_library(cuda_stand_in SHARED cuda/stand_in.c)
    set_target_properties(cuda_stand_in PROPERTIES OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY stand_in)
    target_include_directories(cuda_stand_in SYSTEM PRIVATE ${gpu_headers})
    target_compile_options(cuda_stand_in PRIVATE -Wno-unused-parameter)
    add_executable(check_cuda_driver cuda/check_driver.c)
    target_compile_definitions(check_cuda_driver PRIVATE ${gpu_definitions})
    target_link_libraries(check_cuda_driver PRIVATE test_support cuda_stand_in)
endif()
