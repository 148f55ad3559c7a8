cmake_minimum_required(VERSION 3.16)
project(average CXX)

find_package(gradkv 0.1 REQUIRED)

add_executable(average average.cc)
target_link_libraries(average PRIVATE gradkv::client)
