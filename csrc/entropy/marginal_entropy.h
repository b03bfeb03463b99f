// A binned kernel estimate of one signal's entropy, and its derivative by each sample.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

#if defined(__x86_64__) && defined(__GLIBC__) && defined(__GNUC__) && !defined(__clang__) && \
    !defined(__SANITIZE_THREAD__)
#define ANICA_CLONED __attribute__((target_clones("arch=x86-64-v3", "default")))
#else
#define ANICA_CLONED
#endif

namespace anica::entropy {

// The density is estimated for v = asinh(knee * (u - centre)) / knee, where u is the standardised signal.
// That keeps the kernel narrow at a sharp peak and widens it in the tails. A knee of 0 means v = u - centre.
struct Smoothing {
  double centre, knee, bandwidth;
};

struct Estimate {
  double entropy;
  double information;  // Fisher information for location: the curvature that the optimiser should expect
};

constexpr int kBinsPerBandwidth = 2;
constexpr int kReach = 4 * kBinsPerBandwidth;
constexpr int kMargin = kReach + 2;

inline std::vector<double> blurred(const std::vector<double>& bins) {
  static const auto taps = [] {
    std::array<double, 2 * kReach + 1> weights{};
    double total = 0;
    for (int i = -kReach; i <= kReach; ++i) {
      total += weights[i + kReach] = std::exp(-0.5 * i * i / (kBinsPerBandwidth * kBinsPerBandwidth));
    }
    for (double& weight : weights) weight /= total;
    return weights;
  }();
  std::vector<double> result(bins.size());
  for (size_t bin = kReach; bin + kReach < bins.size(); ++bin) {
    if (bins[bin] == 0) continue;
    for (size_t tap = 0; tap < taps.size(); ++tap) result[bin + tap - kReach] += taps[tap] * bins[bin];
  }
  return result;
}

// Turns the mass in each bin into the entropy's derivative by that mass. Bin 0 lies at v = first * step.
inline Estimate entropy_of_bins(std::vector<double>& bins, double first, double step, double knee) {
  const std::vector<double> density = blurred(bins);
  std::vector<double> ratio(bins.size());
  Estimate estimate{std::log(step), 0};
  for (size_t bin = 1; bin + 1 < bins.size(); ++bin) {
    const double mass = bins[bin];
    if (density[bin] == 0) continue;
    const double stretch = knee > 0 ? std::cosh(knee * step * (first + static_cast<double>(bin))) : 1;
    const double rise = (std::sqrt(density[bin + 1]) - std::sqrt(density[bin])) / (step * stretch);
    ratio[bin] = mass / density[bin];
    bins[bin] = std::log(stretch / density[bin]);
    estimate.entropy += mass * bins[bin];
    estimate.information += 4 * rise * rise;
  }
  const std::vector<double> through_density = blurred(ratio);
  for (size_t bin = 0; bin < bins.size(); ++bin) bins[bin] -= through_density[bin];
  return estimate;
}

// `signal` holds n samples and is overwritten. `gradient` receives the entropy's derivative by each sample.
// A constant or non-finite signal gives NaN.
ANICA_CLONED inline Estimate marginal_entropy(double* signal, double* gradient, int64_t n,
                                              Smoothing smoothing) {
  const double share = 1 / static_cast<double>(n);
  double mean = 0, variance = 0;
#pragma omp simd reduction(+ : mean)
  for (int64_t i = 0; i < n; ++i) mean += signal[i] * share;
#pragma omp simd reduction(+ : variance)
  for (int64_t i = 0; i < n; ++i) variance += (signal[i] - mean) * (signal[i] - mean) * share;
  if (!std::isnormal(variance)) {
    std::fill_n(gradient, n, 0.0);
    return {std::numeric_limits<double>::quiet_NaN(), 1};
  }

  const double gain = 1 / std::sqrt(variance), knee = smoothing.knee;
  const double step = smoothing.bandwidth / kBinsPerBandwidth, per_step = 1 / step;
  double* place = gradient;  // v in bins, until the gradient replaces it
  for (int64_t i = 0; i < n; ++i) {
    signal[i] = (signal[i] - mean) * gain;
    place[i] = (signal[i] - smoothing.centre) * per_step;
  }
  if (knee > 0) {
    const double to_bins = per_step / knee;
    for (int64_t i = 0; i < n; ++i) {
      const double u = place[i] * (step * knee);
      place[i] = std::copysign(std::log(std::abs(u) + std::sqrt(1 + u * u)), u) * to_bins;
    }
  }
  double low = place[0], high = place[0];
#pragma omp simd reduction(min : low) reduction(max : high)
  for (int64_t i = 0; i < n; ++i) {
    low = place[i] < low ? place[i] : low;
    high = place[i] > high ? place[i] : high;
  }

  // A sample is shared among three bins by a quadratic B-spline, so the gradient is continuous.
  const double first = std::floor(low) - kMargin, shift = 0.5 - first;
  std::vector<double> bins(static_cast<size_t>(high - first) + kMargin + 2);
  for (int64_t i = 0; i < n; ++i) {
    const auto bin = static_cast<int64_t>(place[i] + shift);
    const double past = place[i] + shift - static_cast<double>(bin);
    const double left = 0.5 * (1 - past) * (1 - past), right = 0.5 * past * past;
    bins[bin - 1] += left;
    bins[bin] += 1 - left - right;
    bins[bin + 1] += right;
  }
  for (double& mass : bins) mass *= share;
  Estimate estimate = entropy_of_bins(bins, first, step, knee);
  estimate.entropy -= std::log(gain);

  for (int64_t i = 0; i < n; ++i) {
    const auto bin = static_cast<int64_t>(place[i] + shift);
    const double past = place[i] + shift - static_cast<double>(bin);
    gradient[i] = ((1 - past) * (bins[bin] - bins[bin - 1]) + past * (bins[bin + 1] - bins[bin])) * per_step;
  }
  if (knee > 0) {
    for (int64_t i = 0; i < n; ++i) {
      const double u = (signal[i] - smoothing.centre) * knee;
      gradient[i] /= std::sqrt(1 + u * u);
    }
  }

  // Back through the standardisation, whose log gain is part of the entropy.
  double level = 0, slope = 0;
#pragma omp simd reduction(+ : level, slope)
  for (int64_t i = 0; i < n; ++i) {
    level += gradient[i] * share;
    slope += gradient[i] * signal[i] * share;
  }
  for (int64_t i = 0; i < n; ++i)
    gradient[i] = (gradient[i] - level + (1 - slope) * signal[i]) * (gain * share);
  return estimate;
}

}  // namespace anica::entropy
