# Treadle's side of each benchmark. The Python scripts beside them run these programs.
file(GLOB bench_sources CONFIGURE_DEPENDS *.c)
foreach(source ${bench_sources})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE treadle m)
endforeach()

# It finds the element functions by name, with dlsym.
set_target_properties(treadle_ops PROPERTIES ENABLE_EXPORTS ON)
target_link_libraries(treadle_ops PRIVATE ${CMAKE_DL_LIBS})
