# Each format is a library of its own, so that none can depend on another.
add_subdirectory(lower)
add_subdirectory(c)
add_subdirectory(onnx)
add_subdirectory(tflite)
