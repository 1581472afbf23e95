// Checked arrays, and atomics.
#pragma once
#include "kernel.h"

namespace emu {
// Stands for the struct that wraps a buffer or a threadgroup array.
template <class T> struct View {
  struct : Span {
    EMU_INLINE T& operator[](ulong index) const {
      if (__builtin_expect(index >= unwatched_bytes / sizeof(T), 0))
        watch_access(*this, index, sizeof(T));
      return reinterpret_cast<T*>(data)[index];
    }
  } _m0;
};
}  // namespace emu

namespace metal {
template <class T, size_t N> struct spvUnsafeArray {
  T elements[N];
  EMU_INLINE T& operator[](size_t index) const {
    if (index >= N) emu::fault_in_private_array(index, N);
    return const_cast<T&>(elements[index]);
  }
};

// One host thread runs a whole dispatch, and changes fibers only while an address is being taken,
// so plain code is atomic here.
enum memory_order { memory_order_relaxed };
using atomic_int = int;
using atomic_uint = uint;
using atomic_float = float;

#define EMU_ATOMIC(Kind, f, updated)                                                       \
  template <emu::Kind T> EMU_INLINE T atomic_##f##_explicit(T* p, auto by, memory_order) { \
    T old = *p, v = by;                                                                    \
    *p = updated;                                                                          \
    return old;                                                                            \
  }
EMU_ATOMIC(Scalar, store, v)
EMU_ATOMIC(Scalar, exchange, v)
EMU_ATOMIC(Scalar, fetch_add, old + v)
EMU_ATOMIC(Scalar, fetch_sub, old - v)
EMU_ATOMIC(Integer, fetch_and, old& v)
EMU_ATOMIC(Integer, fetch_or, old | v)
EMU_ATOMIC(Integer, fetch_xor, old ^ v)
EMU_ATOMIC(Integer, fetch_min, v < old ? v : old)
EMU_ATOMIC(Integer, fetch_max, v > old ? v : old)

template <class T> EMU_INLINE T atomic_load_explicit(const T* p, memory_order) { return *p; }

template <class T>
EMU_INLINE bool atomic_compare_exchange_weak_explicit(T* p, T* expected, auto desired, memory_order,
                                                      memory_order) {
  T old = *p;
  bool is_expected = as_type<uint>(old) == as_type<uint>(*expected);
  if (is_expected) *p = desired;
  *expected = old;
  return is_expected;
}
}  // namespace metal
