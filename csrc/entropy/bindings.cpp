#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include "entropy_sum.h"

namespace py = pybind11;
using Array = py::array_t<double, py::array::c_style>;

namespace {

// With the bound on the centre, this bounds the number of bins: no standardised sample exceeds sqrt(n).
constexpr double kMinBandwidth = 1e-3;
constexpr double kMaxSetting = 1e3;
constexpr double kMinKnee = 1e-3;
constexpr py::ssize_t kValuesPerThread = 8192;

void require(bool condition, const char* message) {
  if (!condition) throw py::value_error(message);
}

bool has_shape(const Array& array, py::ssize_t rows, py::ssize_t columns) {
  return array.ndim() == 2 && array.shape(0) == rows && array.shape(1) == columns;
}

py::tuple entropy_sum(const Array& data, const Array& curves, const Array& unmixing, const Array& smoothing,
                      Array workspace, int n_threads) {
  require(data.ndim() == 2 && data.size() > 0, "data must be (n_channels, n_samples) and not empty");
  const py::ssize_t width = data.shape(0);
  require(curves.ndim() == 2 && curves.shape(0) == width && curves.shape(1) != 1,
          "curves must be (n_channels, n_nodes), with no nodes or at least two");
  require(has_shape(unmixing, width, width), "unmixing must be (n_channels, n_channels)");
  require(has_shape(smoothing, width, 3), "smoothing must be (n_channels, 3)");
  require(has_shape(workspace, 3, data.size()), "workspace must be (3, data.size)");
  require(n_threads >= 1, "n_threads must be at least 1");
  for (py::ssize_t row = 0; row < width; ++row) {
    const double centre = smoothing.at(row, 0), knee = smoothing.at(row, 1), bandwidth = smoothing.at(row, 2);
    require(std::abs(centre) <= kMaxSetting && (knee == 0 || (knee >= kMinKnee && knee <= kMaxSetting)) &&
                bandwidth >= kMinBandwidth && bandwidth <= kMaxSetting,
            "smoothing holds a centre, knee or bandwidth that is out of range");
  }

  Array entropy(width), information(width), by_unmixing({width, width}), by_curves({width, curves.shape(1)});
  const anica::entropy::Problem problem{width,         data.shape(1),   curves.shape(1), data.data(),
                                        curves.data(), unmixing.data(), smoothing.data()};
  const anica::entropy::Result result{entropy.mutable_data(), information.mutable_data(),
                                      by_unmixing.mutable_data(), by_curves.mutable_data()};
  double* scratch = workspace.mutable_data();
  const auto useful_threads = std::min<py::ssize_t>({n_threads, width, 1 + data.size() / kValuesPerThread});
  {
    py::gil_scoped_release release;
    anica::entropy::entropy_sum(problem, result, scratch, static_cast<int>(useful_threads));
  }
  return py::make_tuple(entropy, information, by_unmixing, by_curves);
}

}  // namespace

PYBIND11_MODULE(_entropy, module) {
  module.def("entropy_sum", &entropy_sum, py::arg("data"), py::arg("curves"), py::arg("unmixing"),
             py::arg("smoothing"), py::arg("workspace").noconvert(), py::arg("n_threads"),
             "Each output's entropy and Fisher information, and the gradients of the entropies' sum by the "
             "unmixing matrix and by the curves.");
}
