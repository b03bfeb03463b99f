// The little of torch that the bindings use, reached through Python: the library does not link to torch.
#pragma once

#include <pybind11/pybind11.h>

#include <string>

#include "core/common.h"

namespace anica {

namespace py = pybind11;

constexpr bool kIsCuda = ANICA_CUDA_TENSORS;

// On a small input the call is the cost, and Python's own interface takes half the time of pybind11's.
inline py::object owned(PyObject* result) {
  if (!result) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

inline py::object call_method(py::handle object, py::handle name) {
  return owned(PyObject_CallMethodNoArgs(object.ptr(), name.ptr()));
}

inline Index integer(py::handle object) {
  const Index value = PyLong_AsSsize_t(object.ptr());
  if (value == -1 && PyErr_Occurred()) throw py::error_already_set();
  return value;
}

// Python caches the lookup of such a name.
inline py::object interned(const char* name) { return owned(PyUnicode_InternFromString(name)); }

inline std::string text(py::handle object) { return py::str(object); }

// What is looked up on every call. It lives as long as the interpreter.
struct Torch {
  py::module_ module = py::module_::import("torch");
  py::object float32 = module.attr("float32"), float64 = module.attr("float64"), int64 = module.attr("int64");
  py::object uint8 = module.attr("uint8"), empty = module.attr("empty");
  py::object empty_like = module.attr("empty_like"), get_num_threads = module.attr("get_num_threads");
  py::object data_ptr = interned("data_ptr"), device = interned("device"), dtype = interned("dtype");
  py::object shape = interned("shape"), stride = interned("stride");
  py::object is_contiguous = interned("is_contiguous"), is_native = interned(kIsCuda ? "is_cuda" : "is_cpu");

  template <class T>
  py::handle dtype_of() const {
    return std::is_same_v<T, float> ? float32 : std::is_same_v<T, double> ? float64 : int64;
  }
};

inline const Torch* torch = nullptr;  // set at import

inline bool is_contiguous(py::handle tensor) {
  return call_method(tensor, torch->is_contiguous).ptr() == Py_True;
}
inline bool is_native(py::handle tensor) { return py::getattr(tensor, torch->is_native).ptr() == Py_True; }

// A tensor's shape or strides.
class Sizes {
 public:
  explicit Sizes(py::tuple numbers) : numbers_(std::move(numbers)) {}
  static Sizes of(py::handle tensor) { return Sizes(py::getattr(tensor, torch->shape)); }

  int count() const { return int(PyTuple_GET_SIZE(numbers_.ptr())); }
  // Negative positions count from the end. A dimension that is not there has size 1.
  Index operator[](int position) const {
    if (position < 0) position += count();
    return position < 0 || position >= count() ? 1 : integer(PyTuple_GET_ITEM(numbers_.ptr(), position));
  }
  std::string str() const { return text(py::list(numbers_)); }

 private:
  py::tuple numbers_;
};

}  // namespace anica
