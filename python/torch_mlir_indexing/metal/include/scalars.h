// Metal's scalar types, and the operators that C++ leaves undefined where Metal does not.
// No header here includes the C++ library: parsing it would take longer than building the shaders.
#pragma once

#define EMU_INLINE [[gnu::always_inline]] inline

namespace metal {
using uchar = unsigned char;
using ushort = unsigned short;
using uint = unsigned int;
using ulong = unsigned long;
using size_t = ulong;
using half = _Float16;
}  // namespace metal

namespace emu {
using metal::uchar, metal::ushort, metal::uint, metal::ulong;

template <class T>
concept Real = __is_same(T, float) || __is_same(T, metal::half);
template <class T>
concept Integer = __is_integral(T);
template <class T>
concept Scalar = Real<T> || __is_arithmetic(T);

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
}  // namespace emu
