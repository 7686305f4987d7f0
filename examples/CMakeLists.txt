# Each example is one file that sees only the library's public headers.
file(GLOB example_sources CONFIGURE_DEPENDS *.c)
foreach(source ${example_sources})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE treadle Threads::Threads)
endforeach()
