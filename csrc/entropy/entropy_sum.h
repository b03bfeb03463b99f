// The summed entropies of y = unmixing @ curves(x), with gradients.
// A thread owns whole rows, so the result does not depend on the number of threads.
#pragma once

#include "marginal_entropy.h"

namespace anica::entropy {

// All arrays are row-major. With no curves (n_nodes == 0), `data` holds the channels themselves. Otherwise it
// holds each sample's place along its channel's piecewise-linear curve, from 0 to n_nodes - 1.
struct Problem {
  int64_t n_channels, n_samples, n_nodes;
  const double* data;       // (n_channels, n_samples)
  const double* curves;     // (n_channels, n_nodes)
  const double* unmixing;   // (n_channels, n_channels)
  const double* smoothing;  // (n_channels, 3)
};

struct Result {
  double* entropy;      // (n_channels)
  double* information;  // (n_channels)
  double* by_unmixing;  // (n_channels, n_channels)
  double* by_curves;    // (n_channels, n_nodes)
};

// Clamped, so that no input, NaN included, leads outside the curve.
inline int64_t cell_of(double place, int64_t n_nodes) {
  const auto last = static_cast<double>(n_nodes - 2);
  return static_cast<int64_t>(std::max(0.0, std::min(last, place)));
}

inline void read_curve(const double* places, int64_t n, const double* curve, int64_t n_nodes, double* out) {
  for (int64_t i = 0; i < n; ++i) {
    const int64_t cell = cell_of(places[i], n_nodes);
    out[i] = curve[cell] + (places[i] - static_cast<double>(cell)) * (curve[cell + 1] - curve[cell]);
  }
}

inline void spread_on_curve(const double* places, const double* values, int64_t n, int64_t n_nodes,
                            double* curve) {
  std::fill_n(curve, n_nodes, 0.0);
  for (int64_t i = 0; i < n; ++i) {
    const int64_t cell = cell_of(places[i], n_nodes);
    const double right = (places[i] - static_cast<double>(cell)) * values[i];
    curve[cell] += values[i] - right;
    curve[cell + 1] += right;
  }
}

// out = sum over rows of weights[row * stride] * rows[row], in tiles that stay in the first-level cache.
ANICA_CLONED inline void combine_rows(const double* rows, int64_t n_rows, int64_t n, const double* weights,
                                      int64_t stride, double* __restrict out) {
  constexpr int64_t kTile = 512;
  for (int64_t start = 0; start < n; start += kTile) {
    const int64_t stop = std::min(n, start + kTile);
    std::fill(out + start, out + stop, 0.0);
    for (int64_t row = 0; row < n_rows; ++row) {
      const double weight = weights[row * stride];
      for (int64_t i = start; i < stop; ++i) out[i] += weight * rows[row * n + i];
    }
  }
}

ANICA_CLONED inline double dot(const double* left, const double* right, int64_t n) {
  double total = 0;
#pragma omp simd reduction(+ : total) simdlen(16)
  for (int64_t i = 0; i < n; ++i) total += left[i] * right[i];
  return total;
}

// `workspace` holds 3 * n_channels * n_samples values.
inline void entropy_sum(const Problem& problem, const Result& result, double* workspace,
                        [[maybe_unused]] int n_threads) {
  const int64_t width = problem.n_channels, n = problem.n_samples, n_nodes = problem.n_nodes;
  double *outputs = workspace, *by_outputs = outputs + width * n, *linearised = by_outputs + width * n;
  const double* channels = n_nodes ? linearised : problem.data;
#pragma omp parallel num_threads(n_threads)
  {
    if (n_nodes) {
#pragma omp for
      for (int64_t row = 0; row < width; ++row) {
        read_curve(problem.data + row * n, n, problem.curves + row * n_nodes, n_nodes, linearised + row * n);
      }
    }
#pragma omp for
    for (int64_t row = 0; row < width; ++row) {
      const double* smoothing = problem.smoothing + 3 * row;
      combine_rows(channels, width, n, problem.unmixing + row * width, 1, outputs + row * n);
      const Estimate estimate = marginal_entropy(outputs + row * n, by_outputs + row * n, n,
                                                 {smoothing[0], smoothing[1], smoothing[2]});
      result.entropy[row] = estimate.entropy;
      result.information[row] = estimate.information;
      for (int64_t column = 0; column < width; ++column) {
        result.by_unmixing[row * width + column] = dot(by_outputs + row * n, channels + column * n, n);
      }
    }
    if (n_nodes) {
#pragma omp for nowait
      for (int64_t row = 0; row < width; ++row) {
        double* by_channel = outputs + row * n;
        combine_rows(by_outputs, width, n, problem.unmixing + row, width, by_channel);
        spread_on_curve(problem.data + row * n, by_channel, n, n_nodes, result.by_curves + row * n_nodes);
      }
    }
  }
}

}  // namespace anica::entropy
