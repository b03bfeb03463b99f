// The two matrix products that everything else is built from. Neither ends in a barrier.
#pragma once

#include "core/tile.h"

namespace anica {

// body(Count<size>, first, tiles): covers `count` rows with tiles of `Size`, and the rest with 4, 2 and 1.
template <int Size, class F>
ANICA_INLINE void cover(int count, F body, int first = 0) {
  const int tiles = (count - first) / Size;
  if (tiles > 0) body(Count<Size>(), first, tiles);
  if constexpr (Size > 1) cover<(Size > 4 ? 4 : Size > 2 ? 2 : 1)>(count, body, first + tiles * Size);
}

// `groups` matrices of rows x depth. Each group works on its own rows of the input and output tiles.
template <class T>
struct Weights {
  const T* data;
  int groups, rows, depth;
  int group_stride, row_stride, depth_stride;

  ANICA_INLINE Weights transposed() const {
    return {data, groups, depth, rows, group_stride, depth_stride, row_stride};
  }
};

enum class Finish {
  kStore,  // out = result
  kAdd,    // out += result
  kRelu,   // out = max(result, 0)
  kGate,   // out = result where gate > 0, else 0; `gate` may be `out`
};

template <Finish Mode, int Rows, int Packs, class T>
ANICA_INLINE void multiply_tile(const T* weights, int row_stride, int depth_stride, int depth, const T* bias,
                                const T* in, T* out, const T* gate, Index stride) {
  using P = Pack<T>;
  P sums[Rows][Packs];
  ANICA_UNROLL
  for (int r = 0; r < Rows; ++r) {
    const P start = Mode != Finish::kAdd && Mode != Finish::kGate && bias ? bias[r] : T(0);
    ANICA_UNROLL
    for (int p = 0; p < Packs; ++p) sums[r][p] = start;
  }
  const T* input = in;
  int remaining = depth;
  ANICA_UNROLL_AT_MOST(sizeof(T) == 4 ? 2 : 1)
  do {
    P x[Packs];
    ANICA_UNROLL
    for (int p = 0; p < Packs; ++p) x[p] = P::load(input + p * P::kLanes);
    ANICA_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const P weight = weights[Index(r) * row_stride];
      ANICA_UNROLL
      for (int p = 0; p < Packs; ++p) sums[r][p] = sums[r][p] + weight * x[p];
    }
    weights += depth_stride;
    input += stride;
  } while (--remaining);
  ANICA_UNROLL
  for (int r = 0; r < Rows; ++r, out += stride, gate += stride) {
    ANICA_UNROLL
    for (int p = 0; p < Packs; ++p) {
      const int at = p * P::kLanes;
      P result = sums[r][p];
      if (Mode == Finish::kAdd) result = result + P::load(out + at);
      if (Mode == Finish::kRelu) result = at_least(result, T(0));
      if (Mode == Finish::kGate) result = where_positive(P::load(gate + at), result);
      result.store(out + at);
    }
  }
}

// out = Mode(weights x in + bias). `bias` may be null, and is ignored when adding or gating.
template <Finish Mode, class T>
ANICA_OUTLINE void multiply(Tile<T> tile, Weights<T> w, const Plain<T>* bias, const T* in, T* out,
                            const Plain<T>* gate = nullptr) {
  if (Mode != Finish::kGate) gate = out;
  const auto run = [&](auto rows, auto packs, int first, int tiles) ANICA_LAMBDA {
    constexpr int kRows = decltype(rows)::value, kPacks = decltype(packs)::value;
    constexpr int kColumns = kPacks * Pack<T>::kLanes;
    team::for_each_product(w.groups, tiles, tile.columns / kColumns, [&](int g, int t, int c) ANICA_LAMBDA {
      const int row = first + t * kRows, at = (g * w.rows + row) * tile.stride + c * kColumns;
      multiply_tile<Mode, kRows, kPacks>(
          w.data + g * w.group_stride + row * w.row_stride, w.row_stride, w.depth_stride, w.depth,
          bias ? bias + g * w.group_stride + row : bias, in + g * w.depth * tile.stride + c * kColumns,
          out + at, gate + at, tile.stride);
    });
  };
  cover<kProductRows>(w.rows, [&](auto rows, int first, int tiles) ANICA_LAMBDA {
    // A tile of few rows takes more columns, to have enough independent sums to hide their latency.
    constexpr int kPacks = larger(kProductPacks, kSingleRowPacks / decltype(rows)::value);
    if (kPacks > kProductPacks && tile.columns % (kPacks * Pack<T>::kLanes) == 0) {
      run(rows, Count<kPacks>(), first, tiles);
    } else {
      run(rows, Count<kProductPacks>(), first, tiles);
    }
  });
}

// `groups` row-major matrices of rows x columns, to be added to.
template <class To>
struct Totals {
  To* data;
  int groups, rows, columns, group_stride;
  bool lower_only = false;  // tiles wholly above the diagonal may be skipped
};

// totals[i][j] += sum over samples of a[i] * b[j]. Padding must be zero in one of the two.
template <class T, class To>
ANICA_OUTLINE void add_outer(Tile<T> tile, const Plain<T>* a, const Plain<T>* b, Totals<To> totals) {
  using P = Pack<T>;
  cover<kOuterRows>(totals.rows, [&](auto rows, int first_row, int row_tiles) ANICA_LAMBDA {
    cover<4>(totals.columns, [&](auto columns, int first_column, int column_tiles) ANICA_LAMBDA {
      constexpr int kRows = decltype(rows)::value, kColumns = decltype(columns)::value;
      crew::for_each(totals.groups, row_tiles, column_tiles, [&](int g, int rt, int ct) ANICA_LAMBDA {
        const int i = first_row + rt * kRows, j = first_column + ct * kColumns;
        if (totals.lower_only && j >= i + kRows) return;
        const Index stride = tile.stride;
        const T *left = a + (g * totals.rows + i) * stride, *right = b + (g * totals.columns + j) * stride;
        crew::Sum<T> sums[kRows][kColumns];
        tile.along_row([&](int c) ANICA_LAMBDA {
          P x[kRows];
          ANICA_UNROLL
          for (int r = 0; r < kRows; ++r) x[r] = P::load(left + r * stride + c);
          ANICA_UNROLL
          for (int s = 0; s < kColumns; ++s) {
            const P y = in_register(P::load(right + s * stride + c));
            ANICA_UNROLL
            for (int r = 0; r < kRows; ++r) sums[r][s].add(x[r], y);
          }
        });
        crew::add_totals(sums, totals.data + g * totals.group_stride + i * totals.columns + j,
                         totals.columns);
      });
    });
  });
}

// totals[0][j] += sum over samples of b[j]. Padding must be zero.
template <class T, class To>
ANICA_OUTLINE void add_row_sums(Tile<T> tile, const Plain<T>* b, Totals<To> totals) {
  cover<4>(totals.columns, [&](auto columns, int first, int tiles) ANICA_LAMBDA {
    constexpr int kColumns = decltype(columns)::value;
    crew::for_each(totals.groups, tiles, [&](int g, int t) ANICA_LAMBDA {
      const int j = first + t * kColumns;
      const Index stride = tile.stride;
      const T* rows = b + (g * totals.columns + j) * stride;
      crew::Sum<T> sums[1][kColumns];
      tile.along_row([&](int c) ANICA_LAMBDA {
        ANICA_UNROLL
        for (int s = 0; s < kColumns; ++s) sums[0][s].add(Pack<T>::load(rows + s * stride + c));
      });
      crew::add_totals(sums, totals.data + g * totals.group_stride + j, 0);
    });
  });
}

}  // namespace anica
