#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "tensorexpr/lowering/lowering.h"

namespace fusewire {

/// Makes a loop of the stages that are added between `start` and `finish`. It runs at least once.
///
///   LoopBuilder loop(lowering);
///   const Tensor sum = loop.carry(zeros);
///   loop.start();
///   const Tensor next = aten("add", sum, selected(rows, 0, loop.turn()));
///   loop.setNext(sum, next);
///   loop.finish(lt(loop.turn() + 1, count));   // `next` now has the last turn's value.
///
/// After a `Refusal`, the caller must roll the lowering back to before the builder.
class LoopBuilder {
 public:
  explicit LoopBuilder(Lowering& lowering);
  LoopBuilder(const LoopBuilder&) = delete;
  LoopBuilder& operator=(const LoopBuilder&) = delete;
  ~LoopBuilder();

  // Before the start. Each returns what stands for the value within a turn.
  Tensor carry(const Tensor& initial);
  Expr carry(const Expr& initial);
  /// Lets the turns write to the storage of `tensor`, which this lowering made.
  void carryInPlace(const Tensor& tensor);
  /// After those. Lets the turns replace rows of that storage, if it suits. See `WrittenRows`.
  void openRowsOf(const Tensor& tensor);

  void start();
  /// Counts from 0.
  const Expr& turn() const { return turn_; }

  // One for each carried value. A tensor must keep its dtype, its sizes and its strides.
  void setNext(const Tensor& current, const Tensor& next);
  void setNext(const Expr& current, const Expr& next);

  /// Whether `writeRow` is the way to write to it.
  bool hasOpenRows(const Tensor& tensor) const { return rowsOf(tensor) != nullptr; }
  /// `value` has the sizes and the dtype of `row`.
  void writeRow(const Tensor& row, const Tensor& value);

  /// Has each turn store `part` as row `index` of `length`. All rows must be stored. The result is
  /// contiguous, and may be read after the loop, but not returned or written.
  Tensor stack(const Tensor& part, const Expr& index, const Expr& length);

  /// Has each turn hand over the plan's item of that number, which is `tensor` if it is one.
  void collect(size_t item, const Tensor* tensor);

  /// Whether `tensor` lies in the memory of a carried one, as it was at the start of the turn.
  bool isCurrent(const Tensor& tensor) const;

  void finish(const Expr& goesOn);
  /// After a refusal, even of a finished loop: gives the storages back what they held.
  void undoWrites();

 private:
  class WrittenRows;

  struct Written {
    Tensor base;
    Storage before;
    std::string current;
  };

  struct Carried {
    Tensor initial;
    Tensor current;
    Expr number;  ///< Set if the host carries the value instead.
    std::optional<Tensor> next;
  };

  WrittenRows* rowsOf(const Tensor& tensor) const;
  /// A new stage of the turn with the elements of `tensor`, in these strides.
  std::string store(const Tensor& tensor, Exprs strides);
  /// The same, or one that there is.
  std::string storedAs(const Tensor& tensor, Exprs strides);
  /// Before each further turn, the stage `current` takes the elements of `next`, in these strides.
  void passOn(const std::string& current, const Tensor& next, Exprs strides);
  /// For a tensor that the turns write.
  void requireUnshared(const Tensor& base) const;
  void readResultsFromCopies();

  Lowering* lowering_;
  std::optional<Lowering::Enclosure> enclosure_;
  size_t startIndex_ = 0;  ///< Among the controls.
  size_t firstStage_ = 0;
  std::vector<CarriedNumber> numbers_;
  Expr turn_;
  std::vector<Carried> carried_;
  std::vector<Written> written_;
  std::vector<std::unique_ptr<WrittenRows>> rows_;
  std::vector<std::pair<Tensor, Tensor>> copies_;  ///< Of `store`: each after its original.
  LoopEnd end_;
};

/// Refuses unless one tensor can take the place of the other, as from turn to turn.
void requireSameLayout(Assumptions& assume, const Tensor& current, const Tensor& next);

}  // namespace fusewire
