find_package(Threads REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.c passes/*.c planner/*.c)
add_library(tensord_graph STATIC ${sources})
target_link_libraries(tensord_graph PUBLIC tensord_kernels Threads::Threads)
tensord_include_module(tensord_graph graph)

if(TENSORD_DAEMON)
  add_subdirectory(onnx)
endif()
