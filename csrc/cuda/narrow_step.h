// FastICA's pass for up to eight float32 channels, where memory is the limit and a tile in shared memory
// would only be a detour. A pair of threads takes each sample, four components each, all in registers.
#pragma once

#include <type_traits>

#include "core/contrast.h"

namespace anica {

constexpr int kNarrowWidth = 8;

// `IsDense`: rows are eight adjacent, aligned floats, read in two 16-byte loads.
template <ContrastKind Kind, bool IsDense, bool IsStandardised>
struct NarrowStep {
  using P = Pack<float>;
  static constexpr int kPairs = kBlockThreads / 2, kWarps = kBlockThreads / kWarpThreads;
  static constexpr int kSums = kNarrowWidth + 2;                        // for a component
  static constexpr int kInFlight = IsStandardised || !IsDense ? 2 : 4;  // as many as registers allow

  Projection<float> projection;
  float alpha;
  Chunks chunks;
  Partials<double> partials;

  ANICA_INLINE void read(const float* row, int channels, float (&x)[kNarrowWidth]) const {
    if constexpr (IsDense) {
      const P low = P::load(row), high = P::load(row + P::kLanes);
      ANICA_UNROLL
      for (int c = 0; c < P::kLanes; ++c) x[c] = low.v[c], x[c + P::kLanes] = high.v[c];
    } else {
      ANICA_UNROLL
      for (int c = 0; c < kNarrowWidth; ++c) x[c] = c < channels ? row[c * projection.x.column_stride] : 0.f;
    }
  }

  ANICA_INLINE void accumulate(float (&x)[kNarrowWidth], const P (&weights)[kNarrowWidth],
                               const Standardiser<float>* standardisers, P (&sums)[kSums]) const {
    P y = 0.f;
    ANICA_UNROLL
    for (int c = 0; c < kNarrowWidth; ++c) {
      if (IsStandardised) x[c] = standardisers[c](x[c]);
      y = y + weights[c] * x[c];
    }
    const ContrastTerms<float> terms = contrast_terms<Kind>(y, alpha);
    ANICA_UNROLL
    for (int c = 0; c < kNarrowWidth; ++c) sums[c] = sums[c] + terms.slope * x[c];
    sums[kNarrowWidth] = sums[kNarrowWidth] + terms.curvature;
    sums[kNarrowWidth + 1] = sums[kNarrowWidth + 1] + with_factor<Kind>(terms.value, terms.factor, alpha);
  }

  // Shuffles within each warp, then adds the warps in order. `staging` is [warp][component][sum].
  ANICA_INLINE void reduce(const P (&sums)[kSums], StepSums layout, float* staging, double* out) const {
    const int warp = threadIdx.x / kWarpThreads, lane = threadIdx.x % kWarpThreads;
    ANICA_UNROLL
    for (int s = 0; s < kSums; ++s) {
      ANICA_UNROLL
      for (int i = 0; i < P::kLanes; ++i) {
        float sum = sums[s].v[i];
        ANICA_UNROLL
        for (int distance = kWarpThreads / 2; distance > 1; distance /= 2) {
          sum += __shfl_xor_sync(~0u, sum, distance);
        }
        if (lane < 2) staging[(warp * kNarrowWidth + lane * P::kLanes + i) * kSums + s] = sum;
      }
    }
    team::sync();
    team::for_each(layout.components, kSums, [&](int k, int s) {
      double total = 0;
      for (int w = 0; w < kWarps; ++w) total += staging[(w * kNarrowWidth + k) * kSums + s];
      if (s < layout.channels) out[k * layout.channels + s] = total;
      if (s >= kNarrowWidth) out[layout.curvature(k) + s - kNarrowWidth] = total;
    });
  }

  ANICA_INLINE void operator()(Index task, Workspace workspace) const {
    const Index problem = task / chunks.count, chunk = task % chunks.count;
    const StepSums layout = {projection.components, int(projection.x.columns)};
    auto* standardisers = workspace.region<Standardiser<float>>(1);
    if (IsStandardised) {
      const double* given = projection.standardisation;
      team::for_each(kNarrowWidth, [&](int c) {
        const bool exists = c < layout.channels;
        standardisers[c] = {exists ? given[c] : 0, exists ? given[layout.channels + c] : 0};
      });
      team::sync();
    }
    P weights[kNarrowWidth], sums[kSums];
    const float* matrix = projection.weights + problem * layout.components * layout.channels;
    ANICA_UNROLL
    for (int c = 0; c < kNarrowWidth; ++c) {
      ANICA_UNROLL
      for (int i = 0; i < P::kLanes; ++i) {
        const int k = threadIdx.x % 2 * P::kLanes + i;
        weights[c].v[i] =
            k < layout.components && c < layout.channels ? matrix[k * layout.channels + c] : 0.f;
      }
    }
    ANICA_UNROLL
    for (int s = 0; s < kSums; ++s) sums[s] = 0.f;

    const Index stride = IsDense ? kNarrowWidth : projection.x.row_stride;
    const float* first = projection.x.at(problem, chunks.begin(chunk), 0);
    const Index rows = chunks.end(chunk) - chunks.begin(chunk);
    Index row = threadIdx.x / 2;
    float x[kInFlight][kNarrowWidth];
    for (; row + (kInFlight - 1) * kPairs < rows; row += kInFlight * kPairs) {
      ANICA_UNROLL
      for (int i = 0; i < kInFlight; ++i) read(first + (row + i * kPairs) * stride, layout.channels, x[i]);
      ANICA_UNROLL
      for (int i = 0; i < kInFlight; ++i) accumulate(x[i], weights, standardisers, sums);
    }
    for (; row < rows; row += kPairs) {
      read(first + row * stride, layout.channels, x[0]);
      accumulate(x[0], weights, standardisers, sums);
    }
    reduce(sums, layout, workspace.region<float>(0), partials.of(problem, chunk));
  }
};

template <ContrastKind Kind, bool IsDense, bool IsStandardised>
void launch_narrow_step(Launcher& launcher, Projection<float> projection, float alpha, Chunks chunks,
                        Partials<double> partials) {
  using Job = NarrowStep<Kind, IsDense, IsStandardised>;
  launcher.run(Job{projection, alpha, chunks, partials}, projection.x.problems * chunks.count,
               {{Job::kWarps * kNarrowWidth * Job::kSums * sizeof(float),
                 kNarrowWidth * sizeof(Standardiser<float>)}});
}

template <ContrastKind Kind>
auto choose_narrow_step(bool is_dense, bool is_standardised) {
  if (is_dense)
    return is_standardised ? launch_narrow_step<Kind, true, true> : launch_narrow_step<Kind, true, false>;
  return is_standardised ? launch_narrow_step<Kind, false, true> : launch_narrow_step<Kind, false, false>;
}

// Fills `partials` and returns true if the problem is one for this kernel.
template <class T>
bool try_narrow_step(Launcher& launcher, Projection<T> projection, Contrast contrast, Chunks chunks,
                     Partials<double> partials) {
  if constexpr (std::is_same_v<T, float>) {
    const Strided<const float>& x = projection.x;
    if (x.columns > kNarrowWidth || projection.components > kNarrowWidth) return false;
    const bool is_dense = x.columns == kNarrowWidth && x.column_stride == 1 && x.row_stride == kNarrowWidth &&
                          x.problem_stride % 4 == 0 && reinterpret_cast<std::uintptr_t>(x.data) % 16 == 0;
    const auto choose = contrast.kind == ContrastKind::kLogCosh ? choose_narrow_step<ContrastKind::kLogCosh>
                        : contrast.kind == ContrastKind::kExp   ? choose_narrow_step<ContrastKind::kExp>
                                                                : choose_narrow_step<ContrastKind::kCube>;
    choose(is_dense, projection.standardisation)(launcher, projection, float(contrast.alpha), chunks,
                                                 partials);
    return true;
  } else {
    return false;
  }
}

}  // namespace anica
