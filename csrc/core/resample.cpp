// resample_marginals: each column is drawn again from its own values.
#include "core/chunks.h"
#include "core/kernels.h"
#include "core/random.h"

namespace anica {
namespace {

// Sources are drawn for a block first and then followed, so that many cache misses overlap.
constexpr int kBlockElements = 2048;
constexpr Index kWorkPerElement = 32;

template <class T, bool IsBackward>
struct Resample {
  Strided<const T> in;
  T* out;
  const std::int64_t* seed;
  bool replacement;
  Shuffle shuffle;
  int block_rows, block_columns;
  Chunks chunks;

  template <int Rounds>
  ANICA_INLINE void permute(const std::uint64_t* keys, Index row, int rows, int columns,
                            Index* sources) const {
    const Shuffle local = shuffle;
    team::for_each(columns, rows, [&](int c, int i) ANICA_LAMBDA {
      sources[c * rows + i] = local.mix<Rounds>(keys[c], row + i);
    });
    // The same thread wrote each source, so there is no barrier.
    team::for_each(columns, rows, [&](int c, int i) ANICA_LAMBDA {
      sources[c * rows + i] = local.settle<Rounds>(keys[c], sources[c * rows + i]);
    });
  }

  // sources[c * rows + i] is the row that feeds row + i of column c.
  ANICA_INLINE void draw(const std::uint64_t* __restrict__ keys, Index row, int rows, int columns,
                         Index* __restrict__ sources) const {
    if (replacement) {
      const Index limit = in.rows;
      team::for_each(columns, rows, [&](int c, int i) ANICA_LAMBDA {
        sources[c * rows + i] = Random(keys[c]).below(row + i, limit);
      });
    } else if (shuffle.is_small()) {
      permute<Shuffle::kSmallRounds>(keys, row, rows, columns, sources);
    } else {
      permute<Shuffle::kLargeRounds>(keys, row, rows, columns, sources);
    }
    team::sync();
  }

  ANICA_INLINE void operator()(Index task, Workspace workspace) const {
    const Index blocks = divide_up(in.columns, block_columns), chunk = task % chunks.count;
    const Index problem = task / chunks.count / blocks, column = task / chunks.count % blocks * block_columns;
    const int columns = int(smaller<Index>(block_columns, in.columns - column));
    const Index width = in.columns, row_stride = in.row_stride, column_stride = in.column_stride;
    const T* from = in.at(problem, 0, column);
    T* to = out + problem * in.rows * width + column;
    Index* sources = workspace.region<Index>(0);
    std::uint64_t* keys = workspace.region<std::uint64_t>(1);
    team::for_each(columns, [&](int c) { keys[c] = Random(*seed).bits(problem * width + column + c); });
    team::sync();
    for (Index row = chunks.begin(chunk); row < chunks.end(chunk); row += block_rows) {
      const int rows = int(smaller<Index>(block_rows, chunks.end(chunk) - row));
      draw(keys, row, rows, columns, sources);
      team::for_each(rows, columns, [&](int i, int c) ANICA_LAMBDA {
        const Index source = sources[c * rows + i];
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

template <bool IsBackward, class T>
void resample(const Context& context, Strided<const T> in, const std::int64_t* seed, bool replacement,
              T* out) {
  Launcher launcher(context);
  // Without atomics, sums that can collide stay in one task, and threads share out the columns instead.
  const bool whole_columns = IsBackward && replacement && !team::kAtomicAdd;
  const bool is_large = in.rows * in.columns * kWorkPerElement > 8 * kMinTaskWork;
  const Index parts = whole_columns && is_large ? divide_up(launcher.threads(), in.problems) : 1;
  const int columns = int(smaller<Index>(divide_up(in.columns, parts), 32));
  const int rows = int(smaller<Index>(in.rows, kBlockElements / columns | 1));
  const Index others = in.problems * divide_up(in.columns, columns);
  const Chunks chunks(in.rows, rows, columns * kWorkPerElement, others, whole_columns ? in.rows : 1);
  launcher.run(Resample<T, IsBackward>{in, out, seed, replacement, Shuffle(in.rows), rows, columns, chunks},
               others * chunks.count, {{rows * columns * sizeof(Index), columns * sizeof(std::uint64_t)}});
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
