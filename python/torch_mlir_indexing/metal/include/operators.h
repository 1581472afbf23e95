// Operators on vectors, and the scalar ones that C++ leaves undefined where Metal does not.
#pragma once
#include "vectors.h"

namespace emu {
constexpr ulong kGarbage = 0x5a5a5a5a5a5a5a5a;

// A division by zero gives an unspecified value in Metal; on x86 it would kill the process.
template <class T> EMU_INLINE T divide(T a, T b) {
  if constexpr (Integer<T>) {
    if (b == 0) return T(kGarbage);
    if (T(-1) < 0 && b == T(-1)) return -a;
  }
  return a / b;
}

// Metal leaves the remainder undefined for negative operands too.
template <class T> EMU_INLINE T remainder(T a, T b) {
  return a < 0 || b <= 0 ? T(kGarbage) : a % b;
}

// Metal takes a shift's count modulo the width.
template <class T> constexpr uchar kShiftMask = 8 * sizeof(T) - 1;

// Built-in operators cannot be overloaded, so `a / b` is respelled `a * guard / b`, and `a >> b`
// as `a << guard >> b`. These parse as the originals did, whatever surrounds them.
constexpr struct Guard {
} guard;
#define EMU_GUARDED(op, of_scalars)                           \
  template <class B> EMU_INLINE auto operator op(B b) const { \
    if constexpr (Scalar<A> && Scalar<B>)                     \
      return of_scalars;                                      \
    else                                                      \
      return a op b;                                          \
  }
template <class A> struct Guarded {
  A a;
  EMU_GUARDED(/, divide<decltype(a / b)>(a, b))
  EMU_GUARDED(%, remainder<decltype(a % b)>(a, b))
  EMU_GUARDED(<<, a << (b & kShiftMask<decltype(+a)>))
  EMU_GUARDED(>>, a >> (b & kShiftMask<decltype(+a)>))
};
template <class A> EMU_INLINE Guarded<A> operator*(A a, Guard) { return {a}; }
template <class A> EMU_INLINE Guarded<A> operator<<(A a, Guard) { return {a}; }

// The vector type of an operand that takes no part in deduction, and so may be a scalar.
template <class T, int N> struct Other {
  using type = const vec<T, N>&;
};
}  // namespace emu

namespace metal {
#define EMU_OPERATOR(R, op, ...)                                                            \
  template <class T, int N>                                                                 \
  EMU_INLINE vec<R, N> operator op(const vec<T, N>& a, typename emu::Other<T, N>::type b) { \
    __VA_ARGS__;                                                                            \
  }                                                                                         \
  template <emu::Scalar S, class T, int N>                                                  \
  EMU_INLINE vec<R, N> operator op(S a, const vec<T, N>& b) {                               \
    return vec<T, N>(a) op b;                                                               \
  }
#define EMU_ARITHMETIC(op, ...)                                                     \
  EMU_OPERATOR(T, op, __VA_ARGS__)                                                  \
  template <class T, int N>                                                         \
  EMU_INLINE void operator op##=(vec<T, N>& a, typename emu::Other<T, N>::type b) { \
    a = a op b;                                                                     \
  }
#define EMU_NATIVE(op) EMU_ARITHMETIC(op, return emu::wrap<T, N>(a.all op b.all))
#define EMU_SHIFT(op) \
  EMU_ARITHMETIC(op, return emu::wrap<T, N>(a.all op(b.all & T(emu::kShiftMask<T>))))
#define EMU_COMPARISON(op) EMU_OPERATOR(bool, op, return emu::from_mask<N>(a.all op b.all))

EMU_NATIVE(+)
EMU_NATIVE(-)
EMU_NATIVE(*)
EMU_NATIVE(&)
EMU_NATIVE(|)
EMU_NATIVE(^)
EMU_SHIFT(<<)
EMU_SHIFT(>>)
EMU_ARITHMETIC(/, EMU_RETURN_LANES(T, emu::divide<T>(a.all[i], b.all[i])))
EMU_ARITHMETIC(%, EMU_RETURN_LANES(T, emu::remainder<T>(a.all[i], b.all[i])))
EMU_COMPARISON(==)
EMU_COMPARISON(!=)
EMU_COMPARISON(<)
EMU_COMPARISON(<=)
EMU_COMPARISON(>)
EMU_COMPARISON(>=)
EMU_COMPARISON(&&)
EMU_COMPARISON(||)

template <class T, int N> EMU_INLINE vec<T, N> operator-(const vec<T, N>& a) {
  return emu::wrap<T, N>(-a.all);
}
template <class T, int N> EMU_INLINE vec<T, N> operator~(const vec<T, N>& a) {
  return emu::wrap<T, N>(~a.all);
}
template <class T, int N> EMU_INLINE vec<bool, N> operator!(const vec<T, N>& a) {
  return a == vec<T, N>(0);
}
}  // namespace metal
