// The ops' kernels. Data is [problem][row][column], and the caller allocates the results.
#pragma once

#include "bindings/call.h"
#include "core/kernels.h"

namespace anica {

inline void resample(py::handle in, py::handle seed, bool replacement, bool is_backward, py::handle out) {
  Call::with_type_of(in, [&](auto zero) {
    using T = decltype(zero);
    Call call(in);
    const auto from = call.strided<const T>(in, "z");
    call.run(is_backward ? ResampleKernels<T>::backward : ResampleKernels<T>::forward, from,
             call.contiguous<const std::int64_t>(seed, "seed", {}), replacement,
             call.contiguous<T>(out, "out", {from.problems, from.rows, from.columns}));
  });
}

// With `out_delta`, `out` receives the gradient of x and `gradient` that of the parameters.
inline void channel_mlp(py::handle x, const std::vector<int>& widths, py::handle parameters, py::handle out,
                        py::handle out_delta, py::handle gradient) {
  const Network net = make_network(1, widths, Activation::kRelu, false, /*input_major=*/true);
  if (net.inputs() != 1 || net.outputs() != 1)
    throw py::value_error("A channel's network maps 1 value to 1.");
  Call::with_type_of(x, [&](auto zero) {
    using T = decltype(zero);
    Call call(x);
    const auto in = call.strided<const T>(x, "x");
    const std::initializer_list<Index> shape = {in.problems, in.columns, net.group_size};
    const T* weights = call.contiguous<const T>(parameters, "parameters", shape);
    const auto result = call.strided<T>(out, "out", in.problems, in.rows, in.columns);
    if (out_delta.is_none()) return call.run(ChannelMlpKernels<T>::forward, net, in, weights, result);
    call.run(ChannelMlpKernels<T>::backward, net, in, weights,
             call.strided<const T>(out_delta, "grad", in.problems, in.rows, in.columns), result,
             call.contiguous<T>(gradient, "gradient", shape));
  });
}

inline void moments(py::handle x, py::handle out) {
  Call::with_type_of(x, [&](auto zero) {
    using T = decltype(zero);
    Call call(x);
    const auto in = call.strided<const T>(x, "x");
    call.run(LinearKernels<T>::moments, in,
             call.contiguous<double>(out, "out", {in.problems, in.columns + 1, in.columns}));
  });
}

template <class T>
Projection<T> read_projection(const Call& call, py::handle x, py::handle standardisation, py::handle w) {
  const auto in = call.strided<const T>(x, "x");
  return {in, call.optional<const double>(standardisation, "standardisation", {2, in.columns}),
          call.contiguous<const T>(w, "w", {in.problems, kAnySize, in.columns}),
          checked_size(Call::size(w, 1), "A projection")};
}

inline void project(py::handle x, py::handle standardisation, py::handle curves, py::handle w,
                    py::handle out) {
  Call::with_type_of(x, [&](auto zero) {
    using T = decltype(zero);
    Call call(x);
    const auto p = read_projection<T>(call, x, standardisation, w);
    const Polylines<T> lines = {
        call.optional<const T>(curves, "curves", {p.x.columns, 3, kAnySize}),
        curves.is_none() ? 0 : checked_size(3 * Call::size(curves, 2), "A curve") / 3};
    call.run(LinearKernels<T>::project, p, lines,
             call.strided<T>(out, "out", p.x.problems, p.x.rows, p.components));
  });
}

inline Contrast read_contrast(const std::string& fun, double alpha) {
  return {named<ContrastKind>(fun, {"logcosh", "exp", "cube"}), alpha};
}

inline void contrast_sums(py::handle x, py::handle standardisation, py::handle w, const std::string& fun,
                          double alpha, bool with_values, py::handle out) {
  Call::with_type_of(x, [&](auto zero) {
    using T = decltype(zero);
    Call call(x);
    const auto p = read_projection<T>(call, x, standardisation, w);
    call.run(LinearKernels<T>::contrast_sums, p, read_contrast(fun, alpha), with_values,
             call.contiguous<double>(out, "out", {p.x.problems, p.components * (p.x.columns + 2)}));
  });
}

inline void fastica_step(py::handle x, py::handle w, const std::string& fun, double alpha,
                         double gaussian_mean, py::handle update, py::handle negentropy) {
  Call::with_type_of(x, [&](auto zero) {
    using T = decltype(zero);
    Call call(x);
    const auto p = read_projection<T>(call, x, py::none(), w);
    call.run(LinearKernels<T>::fastica_step, p, read_contrast(fun, alpha), gaussian_mean,
             call.contiguous<T>(update, "update", {p.x.problems, p.components, p.x.columns}),
             call.contiguous<T>(negentropy, "negentropy", {p.x.problems, p.components}));
  });
}

inline void bind_ops(py::module_& module) {
  module.def("resample", resample);
  module.def("channel_mlp", channel_mlp);
  module.def("moments", moments);
  module.def("project", project);
  module.def("contrast_sums", contrast_sums);
  module.def("fastica_step", fastica_step);
}

}  // namespace anica
