#pragma once

#include <cstdint>
#include <string_view>

namespace fusewire {

/// What an expression node computes. `evaluate` is the reference for each.
///
/// Apart from `Load`, every operation is total: none traps, so any may be computed early or for a
/// masked lane. Operands have one dtype, which is also the result's, unless stated. Floats follow
/// IEEE 754, round after every node, and keep NaN, infinity, signed zero and subnormals.
enum class Op : uint8_t {
  Constant,
  Symbol,    ///< Fixed for a whole call: a size, a stride or a scalar argument.
  Variable,  ///< A loop's counter, or a placeholder that a scheduler will replace.
  Load,      ///< Operands: the indices, then a predicate. Where that is false, it is 0, unread.
  Shuffle,   ///< (value, Index thread): that thread's value. It must be in the same warp.
  /// (upper, lower, column, Float32 sum): a warp's tensor cores add a product of 16 x 16 by 16 x 8
  /// to the sums, in a vector loop of `kMmaLanes` that all of the warp runs.
  ///
  /// The warp's threads form 8 quads. Quad `q` gives rows `q` and `q + 8` of the left factor, and
  /// column `q` of the right: each lane of each of its threads one of the 16 terms. Its thread `t`
  /// has the sums of columns `2t` and `2t + 1`, in row `q` and then in row `q + 8`. The factors are
  /// reduced floats, or `Float32`s of which the last 13 bits are ignored, which is TF32.
  Mma,

  /// As c10 converts. To `Bool` is `!= 0`. Reduced floats convert by way of `Float32`, to nearest
  /// even. A float truncates to `Int64` (for `Int64`, `Index` and `UInt8`) or else to `Int32`, and
  /// then wraps; out of that range it gives what the device's own instruction gives.
  Cast,
  Bitcast,  ///< Between dtypes of one size, other than `Bool` and `Index`.

  // Arithmetic: not on `Bool`. Integer division and remainder by 0 give 0, and MIN / -1 wraps.
  // On `Index`, the simplifier takes a divisor not to be 0.
  Add,
  Sub,
  Mul,
  Div,       ///< Integers truncate. Not on `Index`.
  Rem,       ///< Has the dividend's sign, like C's `%` and `fmod`. Not on `Index`.
  FloorDiv,  ///< Integers only.
  FloorMod,  ///< Integers only. Has the divisor's sign.
  Neg,
  Abs,
  Min,  ///< NaN if either is. Of +0 and -0 it gives the first, but a GPU may give the other.
  Max,

  // Comparisons give `Bool`, and take it too (false < true). With a NaN only `Ne` is true.
  Eq,
  Ne,
  Lt,
  Le,

  // On `Bool` and tensor integers.
  And,
  Or,
  Xor,
  Not,
  ShiftLeft,   ///< Not on `Bool`. The count is taken modulo the width.
  ShiftRight,  ///< Likewise. Arithmetic for signed dtypes.

  Select,  ///< (Bool condition, if true, if false). Both sides are evaluated.

  /// (Int64 key, Int64 stream, Index or Int64 position): an `Int32` of random bits. See philox.h.
  Philox,

  // From here on, `Float32` and `Float64` only. These are exact or correctly rounded:
  Fma,
  Sqrt,
  Floor,
  Ceil,
  Trunc,
  Round,  ///< Ties go to even.
  CopySign,
  NextAfter,

  // These are approximate, and each back end has its own:
  Rsqrt,
  Exp,
  Exp2,
  Expm1,
  Log,
  Log2,
  Log10,
  Log1p,
  Sin,
  Cos,
  Tan,
  Asin,
  Acos,
  Atan,
  Sinh,
  Cosh,
  Tanh,
  Asinh,
  Acosh,
  Atanh,
  Erf,
  Erfc,
  Lgamma,
  Pow,
  Atan2,
  Hypot,
};

/// The GPU threads among which a `Shuffle` moves values.
constexpr int64_t kWarpSize = 32;

// Of `Op::Mma`.
constexpr int kMmaLanes = 4;
constexpr int64_t kQuadSize = 4;
constexpr int64_t kMmaRows = 16;
constexpr int64_t kMmaColumns = 8;
constexpr int32_t kBitsBelowTf32 = (1 << 13) - 1;

/// Whether a thread's result depends on the operands of others in its warp.
constexpr bool isWarpOperation(Op op) {
  return op == Op::Shuffle || op == Op::Mma;
}

constexpr bool isComparison(Op op) {
  return op >= Op::Eq && op <= Op::Le;
}

constexpr bool isFloatFunction(Op op) {
  return op >= Op::Fma;
}

constexpr bool isApproximate(Op op) {
  return op >= Op::Rsqrt;
}

/// Lower case. A float function has the name of C's double version, so `Round` is "rint".
std::string_view nameOf(Op op);

/// The number of operands. A `Load` has one more for each index.
int arityOf(Op op);

/// Roughly the vector instructions that `op` takes in float32. Only schedules depend on it.
int costOf(Op op);

}  // namespace fusewire
