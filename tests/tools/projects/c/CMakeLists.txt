cmake_minimum_required(VERSION 3.20)
project(sample C)
include(CTest)
find_package(Threads REQUIRED)

add_executable(ends ../../../programs/ends.c)
target_link_libraries(ends Threads::Threads)
add_executable(guarded guarded.c)
target_link_libraries(guarded Threads::Threads)

add_test(NAME racy COMMAND ends racy 0)
add_test(NAME clean COMMAND guarded)
