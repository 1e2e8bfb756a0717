find_path(DOCTEST_DIRECTORY doctest/doctest.h REQUIRED)
add_executable(native_tests main.cc test_analysis.cc test_attention.cc test_copy.cc test_dense.cc
                            test_direct.cc test_krylov.cc test_lapack_threads.cc test_team.cc
                            test_thread_block_schedule.cc test_threads.cc)
target_include_directories(native_tests SYSTEM PRIVATE ${DOCTEST_DIRECTORY})
target_link_libraries(native_tests PRIVATE ${kernel_objects})
