// Scales each row of a tile to zero mean and unit variance over the batch. Both passes end in a barrier.
#pragma once

#include "core/tile.h"

namespace anica {

// `out` may be `in`; its padding becomes zero. `scales` keeps each row's factor for the backward pass.
template <class T>
ANICA_OUTLINE void normalise(Tile<T> tile, int rows, T variance_floor, const T* in, T* out, T* scales) {
  using P = Pack<T>;
  crew::for_each(rows, [&](int r) ANICA_LAMBDA {
    const T* from = in + r * tile.stride;
    const T mean = tile.row_total(from) / tile.live;
    const auto centred = [&](int c)
                             ANICA_LAMBDA { return tile.without_padding(P::load(from + c) - mean, c); };
    crew::Sum<T> squares;
    tile.along_row([&](int c) ANICA_LAMBDA { squares.add(centred(c), centred(c)); });
    const T scale = 1 / std::sqrt(squares.total() / tile.live + variance_floor);
    tile.along_row([&](int c) ANICA_LAMBDA { (centred(c) * scale).store(out + r * tile.stride + c); });
    if (crew::rank() == 0) scales[r] = scale;
  });
  team::sync();
}

// Turns the gradient of the normalised rows into that of the raw ones, in place.
template <class T>
ANICA_OUTLINE void normalise_backward(Tile<T> tile, int rows, const T* normalised, const T* scales,
                                      T* delta) {
  using P = Pack<T>;
  crew::for_each(rows, [&](int r) ANICA_LAMBDA {
    const T* z = normalised + r * tile.stride;
    T* d = delta + r * tile.stride;
    crew::Sum<T> overlap;
    tile.along_row([&](int c) ANICA_LAMBDA { overlap.add(P::load(d + c), P::load(z + c)); });
    const T mean = tile.row_total(d) / tile.live, slope = overlap.total() / tile.live, scale = scales[r];
    tile.along_row([&](int c) ANICA_LAMBDA {
      tile.without_padding((P::load(d + c) - mean - P::load(z + c) * slope) * scale, c).store(d + c);
    });
  });
  team::sync();
}

}  // namespace anica
