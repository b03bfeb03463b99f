// Long inputs are cut into chunks of rows. Each task sums its own chunk, and the partial sums are then added
// in a fixed order, so results do not depend on how tasks are scheduled.
#pragma once

#include "core/tile.h"
#include "launch.h"

namespace anica {

struct Chunks {
  Index rows, chunk_rows, count;

  // `others` is the number of tasks that each chunk is multiplied by.
  Chunks(Index rows, int tile_rows, Index work_per_row, Index others, Index min_rows = 1) : rows(rows) {
    const Index even_share = divide_up(rows, divide_up(kTargetTasks, others));
    chunk_rows = round_up(larger(larger(even_share, min_rows), kMinTaskWork / work_per_row), tile_rows);
    count = divide_up(rows, chunk_rows);
  }

  ANICA_INLINE Index begin(Index chunk) const { return chunk * chunk_rows; }
  ANICA_INLINE Index end(Index chunk) const { return smaller(rows, begin(chunk) + chunk_rows); }

  // body(tile, first row) for each tile of a chunk.
  template <class T, class F>
  ANICA_INLINE void for_tiles(Index chunk, Tile<T> full, F body) const {
    const Index stop = end(chunk);
    for (Index row = begin(chunk); row < stop; row += full.live) body(full.first(stop - row), row);
  }
};

// Partial sums shaped [problem][chunk][size].
template <class T>
struct Partials {
  T* data;
  Index chunks, size;

  Partials(Launcher& launcher, Index problems, Index chunks, Index size)
      : data(launcher.scratch<T>(problems * chunks * size)), chunks(chunks), size(size) {}

  ANICA_INLINE T* of(Index problem, Index chunk) const { return data + (problem * chunks + chunk) * size; }

  // Called by a whole crew.
  ANICA_INLINE double total(Index problem, Index element) const {
    double sum = 0;
    for (Index chunk = crew::rank(); chunk < chunks; chunk += crew::kSize) sum += of(problem, chunk)[element];
    return crew::total(sum);
  }
};

// Adds up the chunks: out[problem][element].
template <class T>
struct SumPartials {
  static constexpr int kElements = 4096 / (crew::kSize * crew::kSize);  // in a task

  Partials<T> partials;
  T* out;

  void launch(Launcher& launcher, Index problems) const {
    launcher.run(*this, problems * divide_up(partials.size, kElements));
  }

  ANICA_INLINE void operator()(Index task, Workspace) const {
    const Index parts = divide_up(partials.size, kElements);
    const Index problem = task / parts, first = task % parts * kElements;
    crew::for_each(int(smaller<Index>(kElements, partials.size - first)), [&](int i) {
      const double total = partials.total(problem, first + i);
      if (crew::rank() == 0) out[problem * partials.size + first + i] = T(total);
    });
  }
};

}  // namespace anica
