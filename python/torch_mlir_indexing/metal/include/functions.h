// Metal's math, integer and relational functions. Half ones go through float and round once.
#pragma once
#include "vectors.h"

namespace metal {
// Each defines a function on scalars, and the same lane by lane.
#define EMU_UNARY(Kind, R, f, value)                                         \
  template <emu::Kind T> EMU_INLINE R f(T a) { return R(value); }            \
  template <emu::Kind T, int N> EMU_INLINE vec<R, N> f(const vec<T, N>& a) { \
    EMU_RETURN_LANES(R, f<T>(a.all[i]));                                     \
  }
#define EMU_BINARY(Kind, R, f, value)                                                            \
  template <emu::Kind T> EMU_INLINE R f(T a, T b) { return R(value); }                           \
  template <emu::Kind T, int N> EMU_INLINE vec<R, N> f(const vec<T, N>& a, const vec<T, N>& b) { \
    EMU_RETURN_LANES(R, f<T>(a.all[i], b.all[i]));                                               \
  }
#define EMU_LIBM(name) EMU_UNARY(Real, T, name, __builtin_##name##f(a))

EMU_LIBM(floor)
EMU_LIBM(ceil)
EMU_LIBM(trunc)
EMU_LIBM(rint)
EMU_LIBM(round)
EMU_LIBM(sqrt)
EMU_LIBM(exp)
EMU_LIBM(exp2)
EMU_LIBM(log)
EMU_LIBM(log2)
EMU_LIBM(sin)
EMU_LIBM(cos)
EMU_LIBM(tan)
EMU_LIBM(asin)
EMU_LIBM(acos)
EMU_LIBM(atan)
EMU_LIBM(sinh)
EMU_LIBM(cosh)
EMU_LIBM(tanh)
EMU_LIBM(asinh)
EMU_LIBM(acosh)
EMU_LIBM(atanh)
EMU_UNARY(Real, T, rsqrt, 1.0f / __builtin_sqrtf(a))
EMU_UNARY(Real, T, fract, __builtin_fminf(float(a) - __builtin_floorf(a), 0x1.fffffep-1f))
EMU_UNARY(Real, T, sign, a > 0 ? T(1) : a < 0 ? T(-1) : a == 0 ? a : T(0))
EMU_UNARY(Real, bool, isnan, a != a)
EMU_UNARY(Real, bool, isinf, __builtin_isinf(float(a)))
EMU_BINARY(Real, bool, isunordered, a != a || b != b)
EMU_BINARY(Real, bool, isordered, a == a && b == b)
EMU_BINARY(Real, T, fmod, __builtin_fmodf(a, b))
EMU_BINARY(Real, T, atan2, __builtin_atan2f(a, b))
EMU_BINARY(Real, T, pow, __builtin_powf(a, b))
EMU_BINARY(Real, T, powr, a < 0 ? __builtin_nanf("") : __builtin_powf(a, b))

EMU_UNARY(Real, T, abs, __builtin_fabsf(a))
EMU_UNARY(Integer, T, abs, a < 0 ? -a : a)
EMU_BINARY(Scalar, T, min, b < a || a != a ? b : a)
EMU_BINARY(Scalar, T, max, b > a || a != a ? b : a)
template <class T> EMU_INLINE T clamp(T a, T low, T high) { return min(max(a, low), high); }

#define EMU_BITS(a) (ulong(a) & ~0ul >> (64 - 8 * sizeof(T)))
EMU_UNARY(Integer, T, popcount, __builtin_popcountl(EMU_BITS(a)))
EMU_UNARY(Integer, T, clz, a ? __builtin_clzl(EMU_BITS(a)) - (64 - 8 * sizeof(T)) : 8 * sizeof(T))
EMU_UNARY(Integer, T, ctz, a ? __builtin_ctzl(a) : 8 * sizeof(T))
EMU_UNARY(Integer, T, reverse_bits, __builtin_bitreverse64(a) >> (64 - 8 * sizeof(T)))
EMU_BINARY(Integer, T, mulhi, __int128(a) * b >> 8 * sizeof(T))

template <emu::Real T> EMU_INLINE T fma(T a, T b, T c) { return __builtin_fmaf(a, b, c); }
template <emu::Real T, int N>
EMU_INLINE vec<T, N> fma(const vec<T, N>& a, const vec<T, N>& b, const vec<T, N>& c) {
#if __has_builtin(__builtin_elementwise_fma)
  // One instruction for clang to work on instead of four: a matmul has hundreds of these.
  if constexpr (__is_same(T, float)) return __builtin_elementwise_fma(a.all, b.all, c.all);
#endif
  EMU_RETURN_LANES(T, fma<T>(a.all[i], b.all[i], c.all[i]));
}

template <emu::Real T, int N> EMU_INLINE T dot(const vec<T, N>& a, const vec<T, N>& b) {
  auto products = a.all * b.all;
  T sum = products[0] + products[1];
  if constexpr (N > 2) sum += products[2];
  if constexpr (N > 3) sum += products[3];
  return sum;
}

template <emu::Scalar T> EMU_INLINE T select(T a, T b, bool pick_b) { return pick_b ? b : a; }
template <int N> EMU_INLINE bool any(const vec<bool, N>& a) { return __builtin_reduce_or(a.all); }
template <int N> EMU_INLINE bool all(const vec<bool, N>& a) { return __builtin_reduce_and(a.all); }

// The emulator has one precision.
namespace fast = ::metal;
namespace precise = ::metal;
}  // namespace metal
