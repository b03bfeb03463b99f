pybind11_add_module(_entropy bindings.cpp)
target_compile_options(_entropy PRIVATE -fno-math-errno)
