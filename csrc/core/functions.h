// Element-wise functions of packs.
#pragma once

#include "pack.h"

namespace anica {

// tanh(x), given decay = exp(-2|x|).
template <class T>
ANICA_INLINE Pack<T> tanh_from_decay(Pack<T> x, Pack<T> decay) {
  return times_sign((T(1) - decay) / (T(1) + decay), x);
}

template <class T>
ANICA_INLINE Pack<T> hyperbolic_tangent(Pack<T> x) {
  if constexpr (sizeof(T) == 4) {
    // Lambert's continued fraction gives tanh(x / 2) = p / q. Doubling the angle shrinks its error to
    // rounding.
    const Pack<T> clamped = -at_least(-at_least(x, T(-9)), T(-9)), s = clamped * clamped;
    const Pack<T> p = clamped * (T(0.5) + s * (T(1260.0 / 8 / 10395) + s * T(21.0 / 32 / 10395)));
    const Pack<T> q =
        T(1) + s * (T(4725.0 / 4 / 10395) + s * (T(210.0 / 16 / 10395) + s * T(1.0 / 64 / 10395)));
    return (p + p) * q / (p * p + q * q);
  } else {
    return tanh_from_decay(x, exponential(T(-2) * magnitude(x)));
  }
}

// -1, 0 or 1.
template <class T>
ANICA_INLINE Pack<T> sign(Pack<T> x) {
  return times_sign(where_positive(magnitude(x), Pack<T>(1)), x);
}

// cos(pi x) for x in 0..1, of a pack or a scalar, to 1e-13.
template <class T, class X>
ANICA_INLINE X cosine_of_half_turns(X x) {
  const X angle = (T(0.5) - x) * T(3.14159265358979324), square = angle * angle;
  X series = T(1);
  ANICA_UNROLL
  for (int k = sizeof(T) == 4 ? 10 : 16; k > 0; k -= 2)
    series = T(1) - series * square * T(1.0 / (k * (k + 1)));
  return series * angle;
}

}  // namespace anica
