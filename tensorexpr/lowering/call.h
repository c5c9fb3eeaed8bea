#pragma once

#include <bitset>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorexpr/lowering/lowering.h"
#include "tensorexpr/lowering/value.h"

namespace fusewire {

/// Named as in the operator's schema.
struct Argument {
  std::string name;
  Value value;
};

/// What the program does with each of an operator's first results.
struct ResultUses {
  static constexpr size_t kMostResults = 16;

  std::bitset<kMostResults> isUnused;     ///< The lowering may give `None` for it.
  std::bitset<kMostResults> mayBeNarrow;  ///< It may have any integer dtype that holds its values.
  bool areDifferentiated = false;         ///< By a rule that knows the arguments as they are.
};

/// One use of an operator, as its lowering sees it.
///
/// Overloads share one lowering, which tells them apart by their arguments. A getter refuses an
/// argument that is missing or of another kind, and the call is refused if the lowering leaves one
/// unread, so an overload that nobody thought of runs in ATen.
class Call {
 public:
  Call(Lowering& lowering, std::vector<Argument> arguments, bool isInPlace = false,
       ResultUses resultUses = {});

  Lowering& lowering() const { return *lowering_; }
  Assumptions& assume() const { return lowering_->assume(); }
  const std::vector<Argument>& arguments() const { return arguments_; }

  /// Whether the result will be stored in the first argument. The table does that, so this is only
  /// for an in-place form that is stricter than the others.
  bool isInPlace() const { return isInPlace_; }

  const ResultUses& resultUses() const { return resultUses_; }

  /// Whether the overload has this argument, and it is not `None`.
  bool has(std::string_view name) const;

  const Value& get(std::string_view name);
  const Value& get(size_t position);

  /// For an argument that cannot change the result, such as `non_blocking`. It may be missing.
  void ignore(std::string_view name);

  Tensor tensor(std::string_view name) { return get(name).as<Tensor>(); }
  std::vector<Tensor> tensors(std::string_view name);
  const std::string& text(std::string_view name) { return get(name).as<std::string>(); }

  /// A number that is an argument of the kernel.
  Expr scalar(std::string_view name) { return get(name).as<Expr>(); }

  /// Ints that are sizes or positions: constants until they change, and symbolic from then on.
  Expr size(std::string_view name);
  Exprs sizes(std::string_view name);

  // These choose the code's structure, so each new value makes a new plan.
  bool flag(std::string_view name);
  int64_t integer(std::string_view name);
  std::vector<int64_t> integers(std::string_view name);
  /// A dimension of a tensor of this rank, counted from the front. Rank 0 takes 0 and -1.
  int64_t dim(std::string_view name, int64_t rank);
  /// Nothing if it is missing or `None`.
  std::optional<DType> dtype(std::string_view name);

  /// Refuses if an argument other than `None` was neither read nor ignored.
  void requireAllRead() const;

 private:
  std::optional<size_t> find(std::string_view name) const;

  Lowering* lowering_;
  std::vector<Argument> arguments_;
  std::vector<bool> read_;
  bool isInPlace_;
  ResultUses resultUses_;
};

/// Counts a negative `dim` from the back, and refuses one that is out of range.
int64_t wrapDim(int64_t dim, int64_t rank);

/// Between `DType` and the numbers of `c10::ScalarType`.
std::optional<DType> dtypeOfScalarType(int64_t scalarType);
int64_t scalarTypeOf(DType dtype);

}  // namespace fusewire
