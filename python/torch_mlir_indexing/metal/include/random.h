// The choices that a seed makes; the same on every machine.
#pragma once
#include "vectors.h"

namespace emu {
struct Random {
  ulong state;

  // A linear congruential step, folded so that the low bits are as good as the high ones.
  ulong next() {
    state = state * 6364136223846793005ul + 1442695040888963407ul;
    ulong mixed = (state ^ state >> 32) * 0x9e3779b97f4a7c15ul;
    return mixed ^ mixed >> 32;
  }
  uint below(uint bound) { return (next() >> 32) * bound >> 32; }
};

// Element `i` of a shuffle of [0, count). It takes no memory, since a grid may be huge.
inline ulong permuted(ulong i, ulong count, ulong seed) {
  uint bits = 64 - __builtin_clzl(count | 2);
  do {  // Each round is one-to-one on numbers of so many bits; repeat until one lands in range.
    Random keys = {seed};
    for (int round = 0; round < 3; round++) {
      ulong key = keys.next();
      i = (i * (key | 1) + (key >> 32)) & ~0ul >> (64 - bits);
      i ^= i >> bits / 2;
    }
  } while (i >= count);
  return i;
}
}  // namespace emu
