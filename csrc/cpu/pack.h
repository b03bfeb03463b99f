// One SIMD register of numbers. The width comes from the build, so one source serves every instruction set.
#pragma once

#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

#include "core/common.h"

// Whether a pack is exactly one x86 register. The tests also build wide packs for narrow processors.
#if (ANICA_VECTOR_BYTES == 64 && defined(__AVX512F__)) || (ANICA_VECTOR_BYTES == 32 && defined(__AVX__))
#define ANICA_X86_REGISTERS
#endif

namespace anica {

template <class T, int Lanes>
struct VectorOf {
  typedef T type __attribute__((vector_size(Lanes * sizeof(T))));
  typedef T unaligned __attribute__((vector_size(Lanes * sizeof(T)), aligned(alignof(T))));
};

template <class T>
struct Pack {
  static constexpr int kLanes = ANICA_VECTOR_BYTES / sizeof(T);
  using Vector = typename VectorOf<T, kLanes>::type;
  using Unaligned = typename VectorOf<T, kLanes>::unaligned;
  using Bit = std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>;
  using Bits = typename VectorOf<Bit, kLanes>::type;
  static constexpr Bit kSign = std::numeric_limits<Bit>::min();
  static constexpr int kMantissa = std::numeric_limits<T>::digits - 1;
  static constexpr T kLn2 = T(0.6931471805599453094);

  Vector v;

  Pack() = default;
  ANICA_INLINE Pack(T scalar) : v(scalar - Vector{}) {}
  ANICA_INLINE explicit Pack(Vector vector) : v(vector) {}

  static ANICA_INLINE Pack load(const T* from) { return Pack(*reinterpret_cast<const Unaligned*>(from)); }
  ANICA_INLINE void store(T* to) const { *reinterpret_cast<Unaligned*>(to) = v; }

  friend ANICA_INLINE Pack operator+(Pack a, Pack b) { return Pack(a.v + b.v); }
  friend ANICA_INLINE Pack operator-(Pack a, Pack b) { return Pack(a.v - b.v); }
  friend ANICA_INLINE Pack operator*(Pack a, Pack b) { return Pack(a.v * b.v); }
  friend ANICA_INLINE Pack operator/(Pack a, Pack b) { return Pack(a.v / b.v); }
  friend ANICA_INLINE Pack operator-(Pack a) { return Pack(-a.v); }

  // A NaN in `x` stays.
  friend ANICA_INLINE Pack at_least(Pack x, Pack floor) {
#ifdef ANICA_X86_REGISTERS
    // One instruction, where the compiler would compare and select.
    if constexpr (sizeof(T) == 4) {
      asm("vmaxps %2, %1, %0" : "=v"(x.v) : "v"(floor.v), "v"(x.v));
      return x;
    }
#endif
    return Pack(floor.v > x.v ? floor.v : x.v);
  }
  friend ANICA_INLINE Pack where_positive(Pack test, Pack x) { return Pack(test.v > 0 ? x.v : Vector{}); }
  friend ANICA_INLINE Pack magnitude(Pack x) { return Pack(Vector(Bits(x.v) & ~kSign)); }
  friend ANICA_INLINE Pack times_sign(Pack x, Pack of) {
    return Pack(Vector(Bits(x.v) ^ (Bits(of.v) & kSign)));
  }

  // Keeps the compiler from loading a value again for each use, which would make a loop load-bound.
  friend ANICA_INLINE Pack in_register(Pack x) {
#ifdef ANICA_X86_REGISTERS
    asm("" : "+v"(x.v));
#endif
    return x;
  }

  // Zeroes all but the first `count` lanes. `count` may lie outside 0..kLanes.
  friend ANICA_INLINE Pack first_lanes(Pack x, int count) {
    Bits lane = {};
    ANICA_UNROLL
    for (int i = 0; i < kLanes; ++i) lane[i] = i;
    return Pack(lane < Bit(count) ? x.v : Vector{});
  }

  friend ANICA_INLINE Pack square_root(Pack x) {
    T lanes[kLanes];
#pragma omp simd
    for (int i = 0; i < kLanes; ++i) lanes[i] = std::sqrt(x.v[i]);
    return load(lanes);
  }

  // exp(x) for x <= 0. It levels off just above the denormals.
  friend ANICA_INLINE Pack exponential(Pack x) {
    constexpr int kDegree = sizeof(T) == 4 ? 6 : 13;
    constexpr T kLn2High = T(0.693359375), kLn2Low = T(-2.1219444005469058277e-4);
    // Adding this leaves the nearest integer in the low bits.
    constexpr T kRounder = T(3) * T(Bit(1) << (kMantissa - 1));
    x = at_least(x, T(sizeof(T) == 4 ? -80 : -700));
    const Vector rounded = x.v * (1 / kLn2) + kRounder, twos = rounded - kRounder;
    const Vector rest = x.v - twos * kLn2High - twos * kLn2Low;
    Vector series = {};
    double coefficient = 1;
    ANICA_UNROLL
    for (int k = 2; k <= kDegree; ++k) coefficient /= k;
    series += T(coefficient);
    ANICA_UNROLL
    for (int k = kDegree; k > 0; --k) series = series * rest + T(coefficient *= k);
    using Unsigned = typename VectorOf<std::make_unsigned_t<Bit>, kLanes>::type;
    return Pack(series * Vector((Unsigned(rounded) << kMantissa) + Unsigned(Pack(T(1)).v)));
  }

  // log(x) for positive, normal x.
  friend ANICA_INLINE Pack logarithm(Pack x) {
    constexpr int kTerms = sizeof(T) == 4 ? 4 : 10;
    const Bits twos = (Bits(x.v) - Bits(Pack(T(0.70710678118654752)).v)) >> kMantissa;
    const Vector near_one = Vector(Bits(x.v) - twos * (Bit(1) << kMantissa));
    const Vector ratio = (near_one - 1) / (near_one + 1), square = ratio * ratio;
    Vector series = Pack(T(2.0 / (2 * kTerms - 1))).v;
    ANICA_UNROLL
    for (int k = kTerms - 1; k > 0; --k) series = series * square + T(2.0 / (2 * k - 1));
    using Narrow = typename VectorOf<std::int32_t, kLanes>::type;
    return Pack(series * ratio +
                __builtin_convertvector(__builtin_convertvector(twos, Narrow), Vector) * kLn2);
  }
};

}  // namespace anica
