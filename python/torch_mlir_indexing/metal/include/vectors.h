// Metal's scalar and vector types. No header here includes the C++ library: parsing it would
// take longer than building a program's shaders.
#pragma once

#define EMU_INLINE [[gnu::always_inline]] inline

namespace metal {
using uchar = unsigned char;
using ushort = unsigned short;
using uint = unsigned int;
using ulong = unsigned long;
using size_t = ulong;
using half = _Float16;
template <class T, int N> struct vec;
}  // namespace metal

namespace emu {
using metal::uchar, metal::ushort, metal::uint, metal::ulong, metal::vec;

template <class T>
concept Scalar = !__is_class(T);
template <class T>
concept Real = __is_same(T, float) || __is_same(T, metal::half);
template <class T>
concept Integer = __is_integral(T);

// Clang's own vectors do the arithmetic. They cannot be Metal's types as they are, since their
// comparisons give masks of -1 and their casts keep the bits. A bool lane is a byte, 0 or 1.
template <class T> T lane_for(T);
uchar lane_for(bool);
template <class T> using Lane = decltype(lane_for(T()));
template <class T, int N> using Native __attribute__((ext_vector_type(N))) = Lane<T>;

template <class T> constexpr int kLanes = 1;
template <class T, int N> constexpr int kLanes<vec<T, N>> = N;

template <class T, int N> EMU_INLINE vec<T, N> wrap(Native<T, N> all) {
  vec<T, N> result;
  result.all = all;
  return result;
}

template <int N> EMU_INLINE vec<bool, N> from_mask(auto mask) {
  return wrap<bool, N>(__builtin_convertvector(mask, Native<bool, N>) & uchar(1));
}
}  // namespace emu

// Returns the vec<R, N> whose lane `i` is `value`; spelled out so that there is no loop to unroll.
#define EMU_RETURN_LANES(R, value)                               \
  emu::Native<R, N> lanes;                                       \
  if constexpr (constexpr int i = 0; i < N) lanes[i] = R(value); \
  if constexpr (constexpr int i = 1; i < N) lanes[i] = R(value); \
  if constexpr (constexpr int i = 2; i < N) lanes[i] = R(value); \
  if constexpr (constexpr int i = 3; i < N) lanes[i] = R(value); \
  return emu::wrap<R, N>(lanes)

namespace metal {
template <class T, int N> struct vec {
  emu::Native<T, N> all;  // A shader's `v.x` is respelled `v.all.x`.

  vec() = default;
  EMU_INLINE vec(emu::Scalar auto value) { all = emu::Lane<T>(T(value)); }
  template <class U> EMU_INLINE explicit vec(const vec<U, N>& other) { *this = convert(other); }
  template <class... Parts>
    requires(sizeof...(Parts) > 1 && (emu::kLanes<Parts> + ...) == N)
  EMU_INLINE vec(Parts... parts) {
    int next = 0;
    (append(next, parts), ...);
  }

  EMU_INLINE T& operator[](uint i) { return reinterpret_cast<T*>(&all)[i % N]; }
  EMU_INLINE T operator[](uint i) const { return all[i % N]; }

  template <int... I> EMU_INLINE vec<T, sizeof...(I)> swizzle() const {
    return emu::wrap<T, sizeof...(I)>(__builtin_shufflevector(all, all, I...));
  }

 private:
  template <class U> EMU_INLINE static vec convert(const vec<U, N>& other) {
    if constexpr (__is_same(T, bool) || (emu::Real<U> && emu::Integer<T>)) {
      EMU_RETURN_LANES(T, other.all[i]);  // Only the scalar conversion saturates.
    } else {
      return emu::wrap<T, N>(__builtin_convertvector(other.all, decltype(all)));
    }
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
