// A team runs one task; on a GPU it is a thread block. A crew is the part of a team that shares one sum.
//
// No loop here ends in a barrier: the core calls team::sync() between a write and another thread's read.
#pragma once

#include "pack.h"

#ifndef ANICA_BLOCK_THREADS
#define ANICA_BLOCK_THREADS 128
#endif

namespace anica {

constexpr int kBlockThreads = ANICA_BLOCK_THREADS;
constexpr int kWarpThreads = 32;

// Register tiles: weight rows by packs of columns for products, and rows by rows for sums of products.
constexpr int kProductRows = 4;
constexpr int kProductPacks = 1;
constexpr int kSingleRowPacks = 1;
constexpr int kOuterRows = 4;
// Added to the row stride, so that a column's elements fall in different banks.
constexpr int kRowPaddingBytes = 16;
// The size that a tile of activations aims for.
constexpr int kTileBytes = 48 << 10;

ANICA_INLINE std::uint64_t multiply_high(std::uint64_t a, std::uint64_t b) { return __umul64hi(a, b); }

// The loops of `Width` threads that each take one item at a time. The last index varies fastest.
template <int Width>
struct Loops {
  template <class F>
  static ANICA_INLINE void run(int count, F body) {
    ANICA_UNROLL_AT_MOST(1)
    for (int i = threadIdx.x / Width; i < count; i += kBlockThreads / Width) body(i);
  }

  template <class F>
  static ANICA_INLINE void run(int outer, int inner, F body) {
    run(outer * inner, [&](unsigned i) { body(int(i / inner), int(i % inner)); });
  }

  template <class F>
  static ANICA_INLINE void run(int outer, int middle, int inner, F body) {
    run(outer * middle, inner, [&](unsigned i, int k) { body(int(i / middle), int(i % middle), k); });
  }
};

namespace team {

// Whether several tasks may scatter_add to one address.
constexpr bool kAtomicAdd = true;

ANICA_INLINE void sync() { __syncthreads(); }
ANICA_INLINE bool is_leader() { return threadIdx.x == 0; }
// Other warps hide the wait.
ANICA_INLINE void prefetch(const void*) {}

template <class T>
ANICA_INLINE void scatter_add(T* to, T value) {
  atomicAdd(to, value);
}

// for_each(counts..., body): one thread runs each item.
template <class... Arguments>
ANICA_INLINE void for_each(Arguments... arguments) {
  Loops<1>::run(arguments...);
}

// body(group, row tile, column tile) for a matrix product, in whichever order suits the memory.
template <class F>
ANICA_INLINE void for_each_product(int groups, int row_tiles, int column_tiles, F body) {
  for_each(groups, row_tiles, column_tiles, body);
}

// Copies between two strided blocks. Neighbouring threads follow whichever index is contiguous in both, or
// else the columns, which are contiguous in a user's tensor.
template <class From, class To>
ANICA_INLINE void copy_block(int rows, int columns, const From* from, Index from_row, Index from_column,
                             To* to, Index to_row, Index to_column) {
  const auto copy = [&](int r, int c) {
    to[r * to_row + c * to_column] = To(from[r * from_row + c * from_column]);
  };
  if (from_row == 1 && to_row == 1) {
    for_each(columns, rows, [&](int c, int r) { copy(r, c); });
  } else {
    for_each(rows, columns, copy);
  }
}

// Makes column i of a tile from row rows[i] of `data`, which is `width` wide.
template <class T>
ANICA_INLINE void gather_rows(int count, int width, const Index* rows, const T* data, T* to, Index stride) {
  for_each(count, width, [&](int i, int c) { to[c * stride + i] = data[rows[i] * width + c]; });
}

}  // namespace team

namespace crew {

// Eight packs span the 32 banks of shared memory once.
constexpr int kSize = 8;

ANICA_INLINE int rank() { return threadIdx.x % kSize; }

// for_each(counts..., body): all threads of one crew run each item.
template <class... Arguments>
ANICA_INLINE void for_each(Arguments... arguments) {
  Loops<kSize>::run(arguments...);
}

template <class T>
ANICA_INLINE T exchange(T value, int distance) {
  const unsigned members = ((1u << kSize) - 1) << (threadIdx.x % kWarpThreads / kSize * kSize);
  return __shfl_xor_sync(members, value, distance);
}

// The sum over the crew, with the same bits in each of its threads.
template <class T>
ANICA_INLINE T total(T value) {
  ANICA_UNROLL
  for (int distance = kSize / 2; distance > 0; distance /= 2) value += exchange(value, distance);
  return value;
}

// One thread's share of a crew's sum of packs, or of their products.
template <class T>
struct Sum {
  T share = 0;

  ANICA_INLINE void add(Pack<T> x) { add(x, T(1)); }
  ANICA_INLINE void add(Pack<T> a, Pack<T> b) {
    ANICA_UNROLL
    for (int i = 0; i < Pack<T>::kLanes; ++i) share += a.v[i] * b.v[i];
  }

  ANICA_INLINE T total() const { return crew::total(share); }
};

// Sums `Size` values over the crew and hands each total to one thread. In each exchange a thread keeps half
// of its values and gives away the rest, so 16 totals take 14 shuffles, not 48.
template <int Distance, class T, int Size, class F>
ANICA_INLINE void deal_totals(const T (&values)[Size], int first, bool is_owner, F deliver) {
  if constexpr (Distance == 0) {
    ANICA_UNROLL
    for (int i = 0; i < Size; ++i) {
      if (is_owner) deliver(first + i, values[i]);
    }
  } else if constexpr (Size == 1) {
    const T kept[1] = {values[0] + exchange(values[0], Distance)};
    deal_totals<Distance / 2>(kept, first, is_owner && !(rank() & Distance), deliver);
  } else {
    static_assert(Size % 2 == 0);
    const bool upper = rank() & Distance;
    T kept[Size / 2];
    ANICA_UNROLL
    for (int i = 0; i < Size / 2; ++i) {
      const T low = values[i], high = values[i + Size / 2];
      kept[i] = (upper ? high : low) + exchange(upper ? low : high, Distance);
    }
    deal_totals<Distance / 2>(kept, first + (upper ? Size / 2 : 0), is_owner, deliver);
  }
}

// to[r * stride + c] += the crew's total of sums[r][c].
template <class T, class To, int Rows, int Columns>
ANICA_INLINE void add_totals(const Sum<T> (&sums)[Rows][Columns], To* to, int stride) {
  T shares[Rows * Columns];
  ANICA_UNROLL
  for (int i = 0; i < Rows * Columns; ++i) shares[i] = sums[i / Columns][i % Columns].share;
  deal_totals<kSize / 2>(shares, 0, true,
                         [&](int i, T total) { to[i / Columns * stride + i % Columns] += total; });
}

}  // namespace crew
}  // namespace anica
