// resample_marginals: each column is drawn again from its own values.
#include "core/chunks.h"
#include "core/kernels.h"
#include "core/random.h"

namespace anica {
namespace {

// Sources are drawn for a block first and then followed, so that many cache misses overlap.
constexpr int kBlockElements = kTileBytes / 32;
constexpr Index kWorkPerElement = 32;

// Finds the row that feeds each element of a block of rows and columns.
struct Sources {
  enum class Way { kFromFew, kFromMany, kSwaps, kShuffle };

  Way way;
  Index size;  // of a column
  Shuffle shuffle;

  Sources(Index rows, Index columns, bool replacement)
      : way(replacement ? (rows * columns <= 1 << 16 ? Way::kFromFew : Way::kFromMany)
                        : (rows < Shuffle::kLeastSize ? Way::kSwaps : Way::kShuffle)),
        size(rows),
        shuffle(rows) {}

  // Odd, so that a row's entries lie in different banks of a GPU.
  static ANICA_SHARED int stride_for(int rows) { return int(round_up(rows, 4)) + 1; }

  // table[c * stride + i] feeds row `first` + i of column c. Where a problem may outgrow the cache,
  // each source passes through foresee(c, source).
  template <class F>
  ANICA_INLINE void draw(const Random* __restrict__ randoms, Index first, int rows, int columns,
                         Index* __restrict__ table, F foresee) const {
    const Index limit = size;
    const int stride = stride_for(rows), quarter = stride / 4;
    const Shuffle order = shuffle;
    const auto set_each = [&](auto source) ANICA_LAMBDA {
      team::for_each(columns, rows, [&](int c, int i) ANICA_LAMBDA { table[c * stride + i] = source(c, i); });
    };
    if (way == Way::kFromFew) {
      set_each([&](int c, int i) ANICA_LAMBDA { return randoms[c].below_small(int(first) + i, int(limit)); });
    } else if (way == Way::kFromMany) {
      set_each([&](int c, int i) ANICA_LAMBDA { return foresee(c, randoms[c].below(first + i, limit)); });
    } else if (way == Way::kShuffle) {
      team::for_each(columns, quarter, [&](int c, int i) ANICA_LAMBDA {
        Index positions[4];
        ANICA_UNROLL
        for (int k = 0; k < 4; ++k) positions[k] = first + 4 * i + k;
        order.mix(randoms[c].key(), positions);
        ANICA_UNROLL
        for (int k = 0; k < 4; ++k) table[c * stride + 4 * i + k] = positions[k];
      });
      team::sync();
      set_each([&](int c, int i) ANICA_LAMBDA {
        return foresee(c, order.settle(randoms[c].key(), table[c * stride + i]));
      });
    } else {
      set_each([&](int c, int i) ANICA_LAMBDA { return randoms[c].below_small(i, i + 1); });
      team::sync();
      team::for_each(columns, [&](int c) { swap_in_turn(table + c * stride, rows); });
    }
    team::sync();
  }

  // Fisher and Yates's method, inside out. Each entry starts as the place to swap with.
  static ANICA_INLINE void swap_in_turn(Index* entries, int count) {
    for (int i = 0; i < count; ++i) {
      const Index other = entries[i];
      entries[i] = entries[other];
      entries[other] = i;
    }
  }
};

template <class T, bool IsBackward>
struct Resample {
  Strided<const T> in;
  T* out;
  const std::int64_t* seed;
  Sources sources;
  int block_rows, block_columns;
  Chunks chunks;

  ANICA_INLINE void operator()(Index task, Workspace workspace) const {
    const Index blocks = divide_up(in.columns, block_columns), chunk = task % chunks.count;
    const Index problem = task / chunks.count / blocks, column = task / chunks.count % blocks * block_columns;
    const int columns = int(smaller<Index>(block_columns, in.columns - column));
    const Index width = in.columns, row_stride = in.row_stride, column_stride = in.column_stride;
    const T* from = in.at(problem, 0, column);
    T* to = out + problem * in.rows * width + column;
    Index* table = workspace.region<Index>(0);
    Random* randoms = workspace.region<Random>(1);
    team::for_each(columns, [&](int c) { randoms[c] = Random(*seed).split(problem * width + column + c); });
    team::sync();
    for (Index row = chunks.begin(chunk); row < chunks.end(chunk); row += block_rows) {
      const int rows = int(smaller<Index>(block_rows, chunks.end(chunk) - row));
      const int stride = Sources::stride_for(rows);
      sources.draw(randoms, row, rows, columns, table, [&](int c, Index source) ANICA_LAMBDA {
        team::prefetch(IsBackward ? to + source * width + c : from + source * row_stride + c * column_stride);
        return source;
      });
      team::for_each(rows, columns, [&](int i, int c) ANICA_LAMBDA {
        const Index source = table[c * stride + i];
        if constexpr (IsBackward) {
          team::scatter_add(to + source * width + c, from[(row + i) * row_stride + c * column_stride]);
        } else {
          to[(row + i) * width + c] = from[source * row_stride + c * column_stride];
        }
      });
      team::sync();
    }
  }
};

template <class T>
struct Clear {
  static constexpr int kElements = 1 << 16;  // in a task

  T* data;
  Index count;

  ANICA_INLINE void operator()(Index task, Workspace) const {
    fill(data + task * kElements, int(smaller<Index>(kElements, count - task * kElements)), 0);
  }
};

template <bool IsBackward, class T>
void resample(const Context& context, Strided<const T> in, const std::int64_t* seed, bool replacement,
              T* out) {
  const Index elements = in.problems * in.rows * in.columns;
  Launcher launcher(context);
  if (IsBackward) launcher.run(Clear<T>{out, elements}, divide_up(elements, Clear<T>::kElements));
  const Sources sources(in.rows, in.columns, replacement);
  const bool whole_columns = sources.way == Sources::Way::kSwaps;
  // Without atomics, sums that can collide stay in one task, and threads share out the columns instead.
  const bool may_collide = IsBackward && replacement && !team::kAtomicAdd;
  const bool is_large = in.rows * in.columns * kWorkPerElement > 8 * kMinTaskWork;
  const Index parts = may_collide && is_large ? divide_up(launcher.threads(), in.problems) : 1;
  const Index widest = whole_columns ? divide_up(4 * kBlockElements, in.rows) : 16;
  const int columns = int(smaller(divide_up(in.columns, parts), widest));
  const int rows =
      int(whole_columns ? in.rows : smaller<Index>(in.rows, round_up(kBlockElements / columns, 32)));
  const Index others = in.problems * divide_up(in.columns, columns);
  const Chunks chunks(in.rows, rows, columns * kWorkPerElement, others, may_collide ? in.rows : 1);
  launcher.run(Resample<T, IsBackward>{in, out, seed, sources, rows, columns, chunks}, others * chunks.count,
               {{Sources::stride_for(rows) * columns * sizeof(Index), columns * sizeof(Random)}});
}

}  // namespace

template <class T>
void ResampleKernels<T>::forward(const Context& context, Strided<const T> z, const std::int64_t* seed,
                                 bool replacement, T* out) {
  resample<false>(context, z, seed, replacement, out);
}

template <class T>
void ResampleKernels<T>::backward(const Context& context, Strided<const T> out_delta,
                                  const std::int64_t* seed, bool replacement, T* z_delta) {
  resample<true>(context, out_delta, seed, replacement, z_delta);
}

template struct ResampleKernels<float>;
template struct ResampleKernels<double>;

}  // namespace anica
