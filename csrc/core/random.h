// Counter-based random numbers: a draw depends on its key and position alone, never on the device, the
// thread or the draws before it.
#pragma once

#include "core/common.h"
#include "team.h"

namespace anica {

ANICA_INLINE std::uint32_t hash(std::uint32_t x) {
  x = (x ^ (x >> 16)) * 0x85EBCA6Bu;
  x = (x ^ (x >> 13)) * 0xC2B2AE35u;
  return x ^ (x >> 16);
}

// x * limit / 2^32, in 32-bit arithmetic. Past a limit of 2^16 it is no longer that, but is still below it.
ANICA_INLINE std::uint32_t scaled_below(std::uint32_t x, std::uint32_t limit) {
  return ((x >> 16) * limit + (((x & 0xFFFF) * limit) >> 16)) >> 16;
}

class Random {
 public:
  ANICA_INLINE explicit Random(std::uint64_t seed) : key_(scramble(seed)) {}

  ANICA_INLINE std::uint64_t key() const { return key_; }

  // An independent generator for each label.
  ANICA_INLINE Random split(std::uint64_t label) const { return Random(bits(label)); }

  // The SplitMix64 sequence, read at any position.
  ANICA_INLINE std::uint64_t bits(std::uint64_t position) const {
    return scramble(key_ + (position + 1) * 0x9E3779B97F4A7C15ull);
  }

  ANICA_INLINE Index below(Index position, Index limit) const {
    return Index(multiply_high(bits(position), limit));
  }

  // Another sequence, in 32-bit arithmetic that vectorises. The limit is at most 2^16.
  ANICA_INLINE int below_small(int position, int limit) const {
    return int(scaled_below(hash(hash(position ^ std::uint32_t(key_)) + std::uint32_t(key_ >> 32)), limit));
  }

  // Strictly between 0 and 1, and the same number in either precision.
  ANICA_INLINE float uniform(Index position) const {
    return (float(int(bits(position) >> 41)) + 0.5f) * 0x1p-23f;
  }

 private:
  static ANICA_INLINE std::uint64_t scramble(std::uint64_t x) {
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ull;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBull;
    return x ^ (x >> 31);
  }

  std::uint64_t key_;
};

// Random permutations of 0..size-1 that can be read at any position: a Feistel network on a grid just large
// enough for the size. Results that land past the end go through it again.
class Shuffle {
 public:
  explicit Shuffle(Index size) : size_(size), low_bits_(1) {
    while ((Index(1) << (2 * low_bits_)) < size) ++low_bits_;
    high_size_ = std::uint32_t(larger<Index>(2, divide_up(size, Index(1) << low_bits_)));
  }

  // A smaller grid would need many more rounds before all orders were equally likely.
  static constexpr int kLeastSize = 1024, kRounds = 3;

  // Free of branches, so that a loop over positions vectorises. Each position is one long chain of
  // multiplications, so several go side by side. `settle` finishes the job.
  template <int Count>
  ANICA_INLINE void mix(std::uint64_t key, Index (&positions)[Count]) const {
    const std::uint32_t low_mask = (std::uint32_t(1) << low_bits_) - 1;
    std::uint32_t low[Count], high[Count], low_key = std::uint32_t(key), high_key = std::uint32_t(key >> 32);
    const auto for_all = [](auto body) ANICA_LAMBDA {
      ANICA_UNROLL
      for (int k = 0; k < Count; ++k) body(k);
    };
    for_all([&](int k) ANICA_LAMBDA {
      low[k] = std::uint32_t(positions[k]) & low_mask, high[k] = std::uint32_t(positions[k] >> low_bits_);
    });
    ANICA_UNROLL
    for (int round = 0; round < kRounds; ++round) {
      for_all([&](int k) ANICA_LAMBDA { low[k] = (low[k] + hash(high[k] ^ low_key)) & low_mask; });
      for_all([&](int k) ANICA_LAMBDA {
        high[k] += scaled_below(hash(low[k] ^ high_key), high_size_);
        high[k] = smaller(high[k], high[k] - high_size_);
      });
      low_key += high_key | 1;
      high_key += low_key;
    }
    for_all([&](int k) ANICA_LAMBDA { positions[k] = Index(high[k]) << low_bits_ | low[k]; });
  }

  ANICA_INLINE Index settle(std::uint64_t key, Index mixed) const {
    Index position[1] = {mixed};
    while (position[0] >= size_) mix(key, position);
    return position[0];
  }

 private:
  Index size_;
  int low_bits_;
  std::uint32_t high_size_;
};

}  // namespace anica
