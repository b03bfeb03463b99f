// The random numbers of one round: a batch, and what turns it into samples of the product of marginals.
#pragma once

#include "core/functions.h"
#include "core/random.h"
#include "core/tile.h"

namespace anica {

class RoundDraws {
 public:
  ANICA_INLINE RoundDraws(std::int64_t seed, Index step, int round)
      : random_(Random(seed).split(step).split(round)) {}

  // The row of the data for a sample of the batch.
  ANICA_INLINE Index row(int sample, Index data_rows) const {
    return random_.below(position(kRow, sample), data_rows);
  }

  // The sample of the batch whose component stands in for this one's.
  ANICA_INLINE int source(int component, int sample, int batch) const {
    return random_.below_small(component * batch + sample, batch);
  }

  // The joint sample's share in the point where the discriminator's slope is penalised.
  ANICA_INLINE float blend(int sample) const { return random_.uniform(position(kBlend, sample)); }

  // Standard normal noise by Box and Muller's method. `spare` has as many rows. Ends in a barrier.
  template <class T>
  ANICA_INLINE void fill_noise(Tile<T> tile, int rows, T* noise, T* spare) const {
    using P = Pack<T>;
    team::for_each(rows, tile.columns, [&](int r, int c) ANICA_LAMBDA {
      noise[r * tile.stride + c] = random_.uniform(position(kRadius, r * tile.live + c));
      spare[r * tile.stride + c] = random_.uniform(position(kAngle, r * tile.live + c));
    });
    team::sync();
    tile.for_packs(rows, [&](int, int, int at) ANICA_LAMBDA {
      const P radius = square_root(magnitude(T(2) * logarithm(P::load(noise + at))));
      (radius * cosine_of_half_turns<T>(P::load(spare + at))).store(noise + at);
    });
    team::sync();
  }

 private:
  enum Stream { kRow, kBlend, kRadius, kAngle };

  static ANICA_INLINE Index position(Stream stream, int index) { return (Index(stream) << 32) + index; }

  Random random_;
};

}  // namespace anica
