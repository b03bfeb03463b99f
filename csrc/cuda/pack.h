// Sixteen bytes of numbers in one thread's registers: the widest load that a thread can make.
// cpu/pack.h documents the functions.
#pragma once

#include <cuda_runtime.h>

#include <cmath>

#include "core/common.h"

namespace anica {

#define ANICA_EACH_LANE(expression)                          \
  Pack result;                                               \
  ANICA_UNROLL                                               \
  for (int i = 0; i < kLanes; ++i) result.v[i] = expression; \
  return result

template <class T>
struct alignas(16) Pack {
  static constexpr int kLanes = 16 / sizeof(T);

  T v[kLanes];

  Pack() = default;
  ANICA_INLINE Pack(T scalar) {
    ANICA_UNROLL
    for (int i = 0; i < kLanes; ++i) v[i] = scalar;
  }

  // Addresses must be multiples of 16.
  static ANICA_INLINE Pack load(const T* from) { return *reinterpret_cast<const Pack*>(from); }
  ANICA_INLINE void store(T* to) const { *reinterpret_cast<Pack*>(to) = *this; }

  friend ANICA_INLINE Pack operator+(Pack a, Pack b) { ANICA_EACH_LANE(a.v[i] + b.v[i]); }
  friend ANICA_INLINE Pack operator-(Pack a, Pack b) { ANICA_EACH_LANE(a.v[i] - b.v[i]); }
  friend ANICA_INLINE Pack operator*(Pack a, Pack b) { ANICA_EACH_LANE(a.v[i] * b.v[i]); }
  friend ANICA_INLINE Pack operator/(Pack a, Pack b) { ANICA_EACH_LANE(a.v[i] / b.v[i]); }
  friend ANICA_INLINE Pack operator-(Pack a) { ANICA_EACH_LANE(-a.v[i]); }

  friend ANICA_INLINE Pack at_least(Pack x, Pack floor) { ANICA_EACH_LANE(larger(x.v[i], floor.v[i])); }
  friend ANICA_INLINE Pack where_positive(Pack test, Pack x) {
    ANICA_EACH_LANE(test.v[i] > 0 ? x.v[i] : T(0));
  }
  friend ANICA_INLINE Pack magnitude(Pack x) { ANICA_EACH_LANE(std::fabs(x.v[i])); }
  friend ANICA_INLINE Pack times_sign(Pack x, Pack of) { ANICA_EACH_LANE(of.v[i] < 0 ? -x.v[i] : x.v[i]); }
  friend ANICA_INLINE Pack in_register(Pack x) { return x; }
  friend ANICA_INLINE Pack first_lanes(Pack x, int count) { ANICA_EACH_LANE(i < count ? x.v[i] : T(0)); }
  friend ANICA_INLINE Pack square_root(Pack x) { ANICA_EACH_LANE(std::sqrt(x.v[i])); }
  friend ANICA_INLINE Pack exponential(Pack x) { ANICA_EACH_LANE(std::exp(x.v[i])); }
  friend ANICA_INLINE Pack logarithm(Pack x) { ANICA_EACH_LANE(std::log(x.v[i])); }
};

#undef ANICA_EACH_LANE

}  // namespace anica
