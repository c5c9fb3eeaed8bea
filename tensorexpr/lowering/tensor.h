#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "tensorexpr/ir/layout.h"
#include "tensorexpr/ir/stage.h"

namespace fusewire {

/// What a part of an input will hold, once the plan has run.
struct PendingWrite {
  Layout layout;
  Buffer contents;  ///< A stage's.
  /// Eager changes running statistics without telling their version counters.
  bool bumpsVersion = true;
};

/// The memory that a tensor and its views share.
struct Storage {
  Device device;
  Layout layout;  ///< Of the tensor that came with it: an input, or an operator's result.
  /// Which of the plan's tensor inputs it belongs to, if any.
  std::optional<size_t> input;
  /// What it holds now: an input's flat buffer, which starts at `layout.offset`, or a stage's.
  Buffer contents;
  /// The one element of a 0-dim CPU tensor, if the host can compute it.
  Expr hostValue;
  bool isConstant = false;  ///< An input that is a constant of the graph.
  std::optional<PendingWrite> written;
  /// Of an input on a GPU: the address of its first element, modulo the bytes of a vector.
  Expr misalignment;
  size_t firstStage = 0;  ///< The position of the stage that made it, unless it is an input.
  /// In eager, something that lowering does not follow shares it: a list, or another turn of a
  /// loop. So it takes no writes.
  bool isShared = false;
  /// A host call takes it or gives it. Only a later plan may write to it.
  bool isExposed = false;
};

/// A tensor during lowering. Like `at::Tensor` it is a handle: copies are the same object.
class Tensor {
 public:
  /// From a view's indices to those of the tensor that it is a view of.
  using IndexMap = std::function<Exprs(const Exprs& indices)>;

  /// The tensor that comes with `storage`.
  explicit Tensor(std::shared_ptr<Storage> storage, bool isWrappedNumber = false);

  DType dtype() const { return state_->dtype; }
  Device device() const { return state_->storage->device; }
  const Layout& layout() const { return state_->layout; }
  const Exprs& sizes() const { return layout().sizes; }
  const Exprs& strides() const { return layout().strides; }
  const Expr& offset() const { return layout().offset; }
  int64_t rank() const { return std::ssize(sizes()); }
  Expr numel() const;
  Storage& storage() const { return *state_->storage; }

  /// A Python number in a tensor, as tracing leaves them. It promotes as a number does.
  bool isWrappedNumber() const { return state_->isWrappedNumber; }
  /// Whether `detach` stands between this and its storage's own tensor.
  bool isDetached() const { return state_->isDetached; }
  /// Whether this is the object that came with the storage, and still has that layout.
  bool isBase() const { return state_->isBase; }
  /// How many views `at` goes through, each by a call within the last.
  int viewDepth() const { return state_->viewDepth; }

  /// An element as it is now: a later in-place operator does not change the result.
  Expr at(const Exprs& indices) const { return state_->read(indices); }

  /// The uniform value of a 0-dim CPU tensor, or null if a kernel has to read it.
  Expr hostValue() const;

  /// A new object on the same storage. `layout` and `toThis` must say the same thing.
  Tensor view(Layout layout, const IndexMap& toThis) const;

  /// A view for which there is no simple index map. `layout` must stay within the storage's own.
  Tensor stridedView(Layout layout) const;

  /// A view as another dtype, in whose elements `layout` counts. `read` is called at each use, and
  /// must get its bits from `at` of a `view` of this tensor.
  Tensor reinterpreted(DType dtype, Layout layout, Formula read) const;

  /// A new object for the tensor that came with the storage.
  Tensor base() const { return Tensor(state_->storage); }

  Tensor detached() const;

  /// What `squeeze_` and the like do: this object becomes `view`, for all who hold it.
  void become(const Tensor& view);

  bool isSameObject(const Tensor& other) const { return state_ == other.state_; }
  bool sharesStorage(const Tensor& other) const { return &storage() == &other.storage(); }

 private:
  struct State {
    std::shared_ptr<Storage> storage;
    DType dtype = DType::Float32;
    Layout layout;
    Formula read;
    bool isWrappedNumber = false;
    bool isDetached = false;
    bool isBase = false;
    int viewDepth = 0;
  };

  explicit Tensor(State state) : state_(std::make_shared<State>(std::move(state))) {}

  std::shared_ptr<State> state_;
};

}  // namespace fusewire
