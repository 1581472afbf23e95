// Metal's vector types, and their operators.
#pragma once
#include "scalars.h"

// Returns the vec<R, N> whose lane `i` is `value`; spelled out so that there is no loop to unroll.
#define EMU_RETURN_LANES(R, value)                               \
  typename vec<R, N>::Native lanes;                              \
  if constexpr (constexpr int i = 0; i < N) lanes[i] = R(value); \
  if constexpr (constexpr int i = 1; i < N) lanes[i] = R(value); \
  if constexpr (constexpr int i = 2; i < N) lanes[i] = R(value); \
  if constexpr (constexpr int i = 3; i < N) lanes[i] = R(value); \
  return lanes

// As a friend, an operator is no template, so either operand may be a scalar.
#define EMU_OPERATOR(R, op, ...) \
  EMU_INLINE friend vec<R, N> operator op(const vec& a, const vec& b) { __VA_ARGS__; }
#define EMU_NATIVE(op) EMU_OPERATOR(T, op, return a.all op b.all)
#define EMU_COMPARISON(op) EMU_OPERATOR(bool, op, return vec<bool, N>::of_mask(a.all op b.all))

namespace metal {
template <class T, int N> struct vec;
template <class T> constexpr int kLanes = 1;
template <class T, int N> constexpr int kLanes<vec<T, N>> = N;
template <class T> T lane_for(T);
uchar lane_for(bool);

// Clang's own vectors do the arithmetic. They cannot be Metal's types as they are, since their
// comparisons give masks of -1 and their casts keep the bits. A bool lane is a byte, 0 or 1.
template <class T, int N> struct vec {
  using Lane = decltype(lane_for(T()));
  using Native __attribute__((ext_vector_type(N))) = Lane;
  Native all;  // A shader's `v.x` is respelled `v.all.x`.

  vec() = default;
  EMU_INLINE vec(Native lanes) : all(lanes) {}
  EMU_INLINE vec(emu::Scalar auto value) { all = Lane(T(value)); }
  template <class U> EMU_INLINE explicit vec(const vec<U, N>& other) : all(convert(other)) {}
  template <class... Parts>
    requires(sizeof...(Parts) > 1 && (kLanes<Parts> + ...) == N)
  EMU_INLINE vec(Parts... parts) {
    int next = 0;
    (append(next, parts), ...);
  }
  EMU_INLINE static vec of_mask(auto mask) { return __builtin_convertvector(mask, Native) & 1; }

  EMU_INLINE T& operator[](uint i) { return reinterpret_cast<T*>(&all)[i % N]; }
  EMU_INLINE T operator[](uint i) const { return all[i % N]; }
  template <int... I> EMU_INLINE vec<T, sizeof...(I)> swizzle() const {
    return __builtin_shufflevector(all, all, I...);
  }

  EMU_INLINE vec operator-() const { return -all; }
  EMU_INLINE vec operator~() const { return ~all; }
  EMU_INLINE vec<bool, N> operator!() const { return *this == 0; }
  EMU_NATIVE(+)
  EMU_NATIVE(-)
  EMU_NATIVE(*)
  EMU_NATIVE(&)
  EMU_NATIVE(|)
  EMU_NATIVE(^)
  EMU_OPERATOR(T, <<, return a.all << (b.all & T(emu::kShiftMask<T>)))
  EMU_OPERATOR(T, >>, return a.all >> (b.all & T(emu::kShiftMask<T>)))
  EMU_OPERATOR(T, /, EMU_RETURN_LANES(T, emu::divide<T>(a.all[i], b.all[i])))
  EMU_OPERATOR(T, %, EMU_RETURN_LANES(T, emu::remainder<T>(a.all[i], b.all[i])))
  EMU_COMPARISON(==)
  EMU_COMPARISON(!=)
  EMU_COMPARISON(<)
  EMU_COMPARISON(<=)
  EMU_COMPARISON(>)
  EMU_COMPARISON(>=)
  EMU_COMPARISON(&&)
  EMU_COMPARISON(||)

  EMU_INLINE friend vec select(const vec& a, const vec& b, const vec<bool, N>& pick_b) {
    return -__builtin_convertvector(pick_b.all, decltype(a.all != b.all)) ? b.all : a.all;
  }

 private:
  template <class U> EMU_INLINE static Native convert(const vec<U, N>& other) {
    if constexpr (__is_same(T, bool) || (emu::Real<U> && emu::Integer<T>)) {
      EMU_RETURN_LANES(T, other.all[i]);  // Only the scalar conversion saturates.
    }
    return __builtin_convertvector(other.all, Native);
  }
  EMU_INLINE void append(int& next, T value) { all[next++] = value; }
  template <int M> EMU_INLINE void append(int& next, vec<T, M> part) {
    for (int i = 0; i < M; i++) all[next++] = part.all[i];
  }
};

#define EMU_VECTORS(T)    \
  using T##2 = vec<T, 2>; \
  using T##3 = vec<T, 3>; \
  using T##4 = vec<T, 4>;
EMU_VECTORS(bool)
EMU_VECTORS(half)
EMU_VECTORS(float)
EMU_VECTORS(char)
EMU_VECTORS(short)
EMU_VECTORS(int)
EMU_VECTORS(long)
EMU_VECTORS(uchar)
EMU_VECTORS(ushort)
EMU_VECTORS(uint)
EMU_VECTORS(ulong)

template <class To, class From> EMU_INLINE To as_type(const From& value) {
  return __builtin_bit_cast(To, value);
}
}  // namespace metal
