// SIMD-group matrices, with only the signatures that Apple documents: a product has one element type.

namespace __standin {

// Apple does not say which lane holds which elements. Here each has two neighbours, in no useful order.
inline uint holder_of(uint row, uint column) { return (row * 4 + column / 2) ^ 21; }
inline uint own_row() { return (__standin_lane() ^ 21) / 4; }
inline uint own_column() { return (__standin_lane() ^ 21) % 4 * 2; }

inline void exchange_among_all(ulong value) {
  if (__standin_exchange(value) != ~0u) __standin_fail("a matrix function needs the whole SIMD group");
}

inline void expect_uniform(ulong value) {
  exchange_among_all(value);
  if (__standin_value_of(0) != value) __standin_fail("the lanes give a matrix function different operands");
}

struct Layout {
  ulong per_row;
  metal::vec<ulong, 2> origin;
  bool transposed;

  ulong own_offset(uint element) const {
    const uint row = own_row(), column = own_column() + element;
    return (origin.y + (transposed ? column : row)) * per_row + origin.x + (transposed ? row : column);
  }

  void check(ulong address) const {
    if (per_row < 8) __standin_fail("the rows of a matrix overlap");
    expect_uniform(address ^ per_row << 47 ^ ulong(transposed) << 63);
  }
};

template <typename T>
struct Pair {
  T element[2];

  ulong bits() const {
    ulong word = 0;
    *reinterpret_cast<Pair*>(&word) = *this;
    return word;
  }

  // Of the matrix that was exchanged last.
  static T at(uint row, uint column) {
    const ulong word = __standin_value_of(holder_of(row, column));
    return reinterpret_cast<const Pair*>(&word)->element[column % 2];
  }
};

}  // namespace __standin

namespace metal {

template <typename T, int Columns, int Rows>
struct simdgroup_matrix {
  static_assert(Columns == 8 && Rows == 8, "a SIMD-group matrix is 8 by 8");
  static_assert(__is_same(T, half) || __is_same(T, float), "a SIMD-group matrix holds floats");
  __standin::Pair<T> __own;
};
typedef simdgroup_matrix<half, 8, 8> simdgroup_half8x8;
typedef simdgroup_matrix<float, 8, 8> simdgroup_float8x8;

template <typename T, int Columns, int Rows>
simdgroup_matrix<T, Columns, Rows> make_filled_simdgroup_matrix(T value) {
  const __standin::Pair<T> own = {{value, value}};
  __standin::expect_uniform(own.bits());
  return {own};
}

// A load reads before the lanes meet and a store writes after, so that neither does a barrier's work.
#define __STANDIN_MATRIX_ACCESSES(space)                                                              \
  template <typename T>                                                                               \
  void simdgroup_load(thread simdgroup_matrix<T, 8, 8>& matrix, const space T* from,                  \
                      ulong per_row = 8, ulong2 origin = ulong2(0), bool transposed = false) {        \
    const __standin::Layout layout = {per_row, origin, transposed};                                   \
    for (uint i = 0; i < 2; ++i) matrix.__own.element[i] = from[layout.own_offset(i)];                \
    layout.check(ulong(from));                                                                        \
  }                                                                                                   \
  template <typename T>                                                                               \
  void simdgroup_store(simdgroup_matrix<T, 8, 8> matrix, space T* to, ulong per_row = 8,              \
                       ulong2 origin = ulong2(0), bool transposed = false) {                          \
    const __standin::Layout layout = {per_row, origin, transposed};                                   \
    layout.check(ulong(to));                                                                          \
    for (uint i = 0; i < 2; ++i) to[layout.own_offset(i)] = matrix.__own.element[i];                  \
  }

__STANDIN_MATRIX_ACCESSES(device)
__STANDIN_MATRIX_ACCESSES(threadgroup)

template <typename T>
void simdgroup_multiply_accumulate(thread simdgroup_matrix<T, 8, 8>& d, thread simdgroup_matrix<T, 8, 8>& a,
                                   thread simdgroup_matrix<T, 8, 8>& b, thread simdgroup_matrix<T, 8, 8>& c) {
  using Pair = __standin::Pair<T>;
  const uint row = __standin::own_row(), column = __standin::own_column();
  T factors[8];
  __standin::exchange_among_all(a.__own.bits());
  for (uint k = 0; k < 8; ++k) factors[k] = Pair::at(row, k);
  __standin::exchange_among_all(b.__own.bits());
  Pair sums = c.__own;
  for (uint i = 0; i < 2; ++i) {
    for (uint k = 0; k < 8; ++k) sums.element[i] += factors[k] * Pair::at(k, column + i);
  }
  d.__own = sums;
}

}  // namespace metal
