# Defines gradkv::client, the C++ library, and gradkv::gradkv, the program.
if(TARGET gradkv::client)
  return()
endif()

get_filename_component(_gradkv_root "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

add_library(gradkv::client SHARED IMPORTED)
set_target_properties(gradkv::client PROPERTIES
  IMPORTED_LOCATION "${_gradkv_root}/lib/libgradkv.so"
  IMPORTED_SONAME "libgradkv.so.@VERSION@"
  INTERFACE_COMPILE_FEATURES cxx_std_20
  INTERFACE_INCLUDE_DIRECTORIES "${_gradkv_root}/include/gradkv"
  INTERFACE_LINK_DIRECTORIES "${_gradkv_root}/lib;${_gradkv_root}/lib/gradkv"
  INTERFACE_LINK_LIBRARIES -pthread)

add_executable(gradkv::gradkv IMPORTED)
set_target_properties(gradkv::gradkv PROPERTIES IMPORTED_LOCATION "${_gradkv_root}/bin/gradkv")

unset(_gradkv_root)
