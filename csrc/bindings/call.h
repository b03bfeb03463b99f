// The one place where a torch tensor becomes a pointer. The library does not link to torch, so every fact
// that a kernel relies on is read from the Python object and checked here.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <array>
#include <initializer_list>
#include <string>
#include <vector>

#include "core/context.h"

namespace anica {

namespace py = pybind11;

constexpr bool kIsCuda = ANICA_CUDA_TENSORS;

// Names that are looked up on every call. They live as long as the interpreter.
struct Torch {
  py::module_ module = py::module_::import("torch");
  py::object float32 = module.attr("float32"), float64 = module.attr("float64"), int64 = module.attr("int64");
  py::object uint8 = module.attr("uint8"), empty = module.attr("empty");
  py::object get_num_threads = module.attr("get_num_threads");
  py::str data_ptr{"data_ptr"}, device{"device"}, dtype{"dtype"}, shape{"shape"}, stride{"stride"};
  py::str is_contiguous{"is_contiguous"}, is_native{kIsCuda ? "is_cuda" : "is_cpu"};

  template <class T>
  py::handle dtype_of() const {
    return std::is_same_v<T, float> ? float32 : std::is_same_v<T, double> ? float64 : int64;
  }
};

inline const Torch* torch_names = nullptr;  // set at import

constexpr Index kAnySize = -1;

// One call of a kernel, on the device of its first tensor.
class Call {
 public:
  explicit Call(py::handle first) : torch_(*torch_names), device_(first.attr(torch_.device)) {
    if (!first.attr(torch_.is_native).cast<bool>()) {
      throw py::value_error("These kernels do not run on " + text(device_) + ".");
    }
    context_.threads = torch_.get_num_threads().cast<int>();
    if (kIsCuda) {
      context_.device = device_.attr("index").cast<int>();
      const py::object stream = torch_.module.attr("cuda").attr("current_stream")(device_);
      context_.stream = stream.attr("cuda_stream").cast<std::uintptr_t>();
    }
    // Torch's allocator orders reuse by stream, so the memory may be returned while kernels still run.
    context_.allocate = [this](std::size_t bytes) {
      const py::gil_scoped_acquire gil;
      scratch_.push_back(torch_.empty(bytes, py::arg("dtype") = torch_.uint8, py::arg("device") = device_));
      return address(scratch_.back());
    };
  }
  Call(const Call&) = delete;

  // body(T()), for the floating-point type of `tensor`.
  template <class F>
  static void with_type_of(py::handle tensor, F body) {
    if (torch_names->float64.is(py::object(tensor.attr(torch_names->dtype)))) return body(double());
    body(float());
  }

  static Index size(py::handle tensor, int dimension) {
    return tensor.attr(torch_names->shape)[py::int_(dimension)].cast<Index>();
  }

  template <class T>
  T* contiguous(py::handle tensor, const char* name, std::initializer_list<Index> shape) const {
    check<T>(tensor, name, shape);
    if (!tensor.attr(torch_.is_contiguous)().cast<bool>()) {
      throw py::value_error(std::string(name) + " must be contiguous.");
    }
    return static_cast<T*>(address(tensor));
  }

  template <class T>
  T* optional(py::handle tensor, const char* name, std::initializer_list<Index> shape) const {
    return tensor.is_none() ? nullptr : contiguous<T>(tensor, name, shape);
  }

  template <class T>
  Strided<T> strided(py::handle tensor, const char* name, Index problems = kAnySize, Index rows = kAnySize,
                     Index columns = kAnySize) const {
    const auto shape = check<T>(tensor, name, {problems, rows, columns});
    const auto stride = tensor.attr(torch_.stride)().template cast<std::array<Index, 3>>();
    return {static_cast<T*>(address(tensor)), shape[0], shape[1], shape[2], stride[0], stride[1], stride[2]};
  }

  // kernel(context, arguments...), without the GIL.
  template <class Kernel, class... Arguments>
  void run(Kernel kernel, const Arguments&... arguments) {
    const py::gil_scoped_release no_gil;
    kernel(context_, arguments...);
  }

 private:
  static std::string text(py::handle object) { return py::str(object); }

  void* address(py::handle tensor) const {
    const auto pointer = tensor.attr(torch_.data_ptr)().cast<std::uintptr_t>();
    if (pointer == 0) throw py::value_error("A tensor has no memory behind it.");
    return reinterpret_cast<void*>(pointer);
  }

  template <class T>
  std::vector<Index> check(py::handle tensor, const char* name, std::initializer_list<Index> expected) const {
    const py::handle dtype = torch_.dtype_of<std::remove_const_t<T>>();
    if (tensor.attr(torch_.dtype).ptr() != dtype.ptr()) {
      throw py::type_error(std::string(name) + " must be " + text(dtype) + ", not " +
                           text(tensor.attr("dtype")));
    }
    if (!device_.equal(py::object(tensor.attr(torch_.device)))) {
      throw py::value_error(std::string(name) + " must be on " + text(device_) + ", not " +
                            text(tensor.attr("device")));
    }
    const auto shape = tensor.attr(torch_.shape).template cast<std::vector<Index>>();
    const auto fits = [](Index size, Index wanted) {
      return size > 0 && (wanted == kAnySize || size == wanted);
    };
    if (!std::equal(shape.begin(), shape.end(), expected.begin(), expected.end(), fits)) {
      throw py::value_error(std::string(name) + " must have the non-empty shape " +
                            text(py::cast(std::vector<Index>(expected))) + ", not " + text(py::cast(shape)));
    }
    return shape;
  }

  const Torch& torch_;
  py::object device_;
  Context context_ = {};
  std::vector<py::object> scratch_;
};

// The value of an enum whose members have these names, in order.
template <class Enum>
Enum named(const std::string& name, std::initializer_list<const char*> names) {
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) throw py::value_error("Unknown choice '" + name + "'.");
  return Enum(found - names.begin());
}

}  // namespace anica
