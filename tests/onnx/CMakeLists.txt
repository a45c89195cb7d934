add_library(tensord_onnx_testing STATIC script.c inference.c)
target_link_libraries(tensord_onnx_testing PUBLIC tensord_onnx tensord_testing)
target_compile_definitions(tensord_onnx_testing PUBLIC PROJECT_FOLDER="${PROJECT_SOURCE_DIR}")

tensord_add_tests(tensord_onnx_testing)
