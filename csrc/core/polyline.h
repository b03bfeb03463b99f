// Piecewise-linear curves, one a row of a tile.
#pragma once

#include "core/kernels.h"
#include "core/tile.h"

namespace anica {

// Replaces each value by its curve's. Ends in a barrier.
template <class T>
ANICA_OUTLINE void follow_curves(Tile<T> tile, int rows, Polylines<T> curves, T* values) {
  // Independent searches in flight, which hide the latency of each one's loads.
  constexpr int kWays = smaller(8, Tile<T>::kColumnMultiple);
  const int segments = curves.segments;
  team::for_each(rows, tile.columns / kWays, [&](int row, int group) ANICA_LAMBDA {
    T* x = values + row * tile.stride + group * kWays;
    const T* found[kWays];
    ANICA_UNROLL
    for (int i = 0; i < kWays; ++i) found[i] = curves.table + Index(row) * 3 * segments;
    for (int left = segments; left > 1; left -= left / 2) {
      ANICA_UNROLL
      for (int i = 0; i < kWays; ++i) found[i] += (found[i][left / 2] <= x[i]) * (left / 2);
    }
    ANICA_UNROLL
    for (int i = 0; i < kWays; ++i) x[i] = found[i][segments] + (x[i] - found[i][0]) * found[i][2 * segments];
  });
  team::sync();
}

}  // namespace anica
