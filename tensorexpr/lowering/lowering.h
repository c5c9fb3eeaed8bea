#pragma once

#include <span>
#include <unordered_set>
#include <vector>

#include "tensorexpr/analysis/assumptions.h"
#include "tensorexpr/ir/control_flow.h"
#include "tensorexpr/ir/stage_builders.h"
#include "tensorexpr/lowering/dropout_grid.h"
#include "tensorexpr/lowering/tensor.h"

namespace fusewire {

struct LevelQuestion;
struct LevelTable;
class Value;

/// A call of `scaled_dot_product_attention` on a GPU, without its data.
struct AttentionQuestion {
  struct Operand {
    DType dtype = DType::Float32;
    std::vector<int64_t> sizes;
    std::vector<int64_t> strides;
  };

  Device device;
  std::vector<Operand> operands;
  bool isCausal = false;
  bool allowsGroups = false;
};

/// The state of torch that changes how an operator is lowered or implemented.
struct GlobalState {
  DType defaultFloat = DType::Float32;
  bool cpuAutocast = false;
  bool cudaAutocast = false;
  DType cpuAutocastType = DType::BFloat16;
  DType cudaAutocastType = DType::Float16;
  bool usesCudnn = true;
  bool usesFlashAttention = true;
  bool usesOneDnn = false;       ///< It is built in, and `torch.backends.mkldnn` is on.
  bool drawsInKernels = false;   ///< Random numbers need not be eager's.
  bool isDeterministic = false;  ///< By `torch.use_deterministic_algorithms`.
  GpuSettings gpu;
  /// Nothing if eager has no kernel for it. The answer changes with `attentionSettings`.
  std::optional<AttentionKernel> (*attentionKernelFor)(const AttentionQuestion&) = nullptr;
  uint32_t attentionSettings = 0;
  /// Nothing if no grid gives eager's numbers.
  std::optional<DropoutGrid> (*dropoutGridFor)(Device gpu, DType dtype) = nullptr;
  int quantizedEngine = 0;  ///< Numbered as in c10.
  static constexpr int kQnnpack = 2;
  /// Nothing if eager raises.
  std::optional<LevelTable> (*tryLevels)(const LevelQuestion&) = nullptr;

  bool autocasts(Device device) const { return device.isCpu() ? cpuAutocast : cudaAutocast; }

  bool operator==(const GlobalState&) const = default;
};

/// The first two operands of `Op::Philox`.
struct RandomStream {
  Expr key;
  Expr number;
};

/// What a scatter stores at one of its points, and where.
struct Update {
  Exprs indices;
  Expr value;
};

/// Collects the stages of a subgraph while its operators are lowered, in order.
class Lowering {
 public:
  Lowering(Assumptions& assumptions, GlobalState globalState)
      : assumptions_(&assumptions), globalState_(globalState) {}

  Assumptions& assume() const { return *assumptions_; }
  const GlobalState& globalState() const { return globalState_; }

  /// A fresh tensor. `element` is called at once, or not at all if the tensor is empty, and its
  /// result is cast to the tensor's dtype.
  Tensor compute(TensorType type, const Formula& element);

  /// A fresh tensor, each element of which reduces `terms` over all indices within `extents`. Its
  /// dtype is the reduction's. `terms` is called at once, and not at all if the tensor is empty.
  ///
  /// A reduction can share a kernel with an operator that broadcasts its result. They then also
  /// share their loads, if `extents` are in the order of that operator's dimensions.
  Tensor reduce(TensorType type, const Exprs& extents, const Terms& terms, FewTerms few);

  /// A fresh tensor that scans or sorts the lines along `dim`, as `ScanOrSort` says. `term` takes
  /// an element's indices.
  Tensor scanOrSort(TensorType type, int64_t dim,
                    const std::function<Reduction(const Exprs&)>& term);

  /// A fresh tensor that starts as `initial`, and then takes `update` at all indices within
  /// `extents`. Values are cast to its dtype.
  Tensor scatter(TensorType type, const Formula& initial, const Exprs& extents, StoreKind kind,
                 const std::function<Update(const Exprs&)>& update);

  /// A fresh tensor that holds `parts` one after another along `dim`, cast to its dtype. They
  /// have its sizes in all other dimensions.
  Tensor join(TensorType type, int64_t dim, std::span<const Tensor> parts);

  /// A fresh tensor that is the `Contraction` of `operands`.
  Tensor contract(TensorType type, decltype(Contraction::form) form,
                  std::span<const Tensor> operands);

  /// A fresh tensor that is `attention`, with these `operands` before any that it has.
  Tensor attend(TensorType type, Attention attention, std::span<const Tensor> operands);

  /// A fresh tensor that a library fills, unless it is empty. Each operand is a fresh copy in the
  /// layout that the library must see.
  Tensor callLibrary(TensorType type, ExternOp externOp, Exprs scalars,
                     std::span<const Tensor> operands);

  /// Such a call of ATen's generator.
  Tensor callRng(TensorType type, RngCall call, Exprs scalars,
                 std::span<const Tensor> operands = {});

  /// Random bits that nothing else in this call or in another uses. A plan draws one seed for each
  /// device, from which all its streams follow.
  RandomStream newRandomStream(Device device);

  /// Has the call run again in ATen, to raise eager's exception, unless `condition` is true at all
  /// indices within `sizes`. On a GPU it is a device assertion.
  void check(Device device, const Exprs& sizes, const Formula& condition);

  /// A `check` on the CPU for which eager does not raise, but which the lowering needs in order to
  /// be right. A plan that speculates wrongly is made again with `forbidSpeculation`.
  void speculate(const Exprs& sizes, const Formula& condition);
  void forbidSpeculation() { maySpeculate_ = false; }
  bool speculates() const { return speculates_; }

  /// Speculates that a late `condition` is true.
  void expect(const Expr& condition) const;

  /// How many host calls with effects there are.
  size_t effectCount() const { return effects_.size(); }
  /// Breaks the graph after such a call, since ATen could not start the plan over.
  void requireRestartable() const;

  /// The one element of a tensor, as a late symbol. Integers are an `Index`.
  Expr read(const Tensor& tensor);

  /// Refuses, or breaks the graph, unless the plan can follow a write to `target` here.
  void requireWritable(const Tensor& target) const;

  /// While it lives, the stages that are added may run several times or for nothing. So no older
  /// tensor takes a write.
  class Enclosure {
   public:
    explicit Enclosure(Lowering& lowering);
    Enclosure(const Enclosure&) = delete;
    Enclosure& operator=(const Enclosure&) = delete;
    ~Enclosure();

   private:
    Lowering* lowering_;
    std::optional<size_t> outer_;
  };

  bool isEnclosed() const { return enclosedFrom_.has_value(); }

  /// Makes `contents` those of the storage of `target`, which this lowering made. `contents` is
  /// fresh, and has the dtype and the layout of the storage's own tensor.
  static void replaceContents(const Tensor& target, const Tensor& contents);

  /// Has the plan end by copying `contents`, which is fresh, to `target`, a view of an input in
  /// which no elements overlap. A plan writes only one view of each input.
  void writeInput(const Tensor& target, const Tensor& contents);

  /// The stages that do those copies. They follow all of `stages()`.
  std::vector<Stage> inputWrites() const;

  const std::vector<Stage>& stages() const { return stages_; }

  const Controls& controls() const { return controls_; }

  /// Null for an input, for a buffer that a loop changes, and for a stage that an effect follows.
  const Stage* stageOf(const Buffer& buffer) const;

  /// Sets the `origin` of the stages and host calls that have none yet.
  void attributeNewStagesTo(size_t instruction);

  /// How many stages and controls there are.
  struct Mark {
    size_t stages = 0;
    size_t controls = 0;
  };

  Mark mark() const { return {stages_.size(), controls_.size()}; }
  /// Drops the later ones, which a refused operator left.
  void rollBack(const Mark& mark);

 private:
  friend class LoopBuilder;
  friend std::vector<Value> callFromHost(Lowering& lowering, CalledOperator called);

  Stage makeStage(TensorType type) const;
  Tensor add(Stage stage);
  bool isFromBeforeEnclosure(const Storage& storage) const;
  bool isWritable(const Storage& storage) const;
  /// Refuses unless the plan may have controls.
  void requireHostControl() const;
  void addControl(decltype(Control::kind) kind);

  Assumptions* assumptions_;
  GlobalState globalState_;
  std::vector<Stage> stages_;
  Controls controls_;
  std::vector<size_t> effects_;  ///< The places among those of the host calls with effects.
  std::unordered_set<std::string> carried_;
  std::optional<size_t> enclosedFrom_;  ///< The first stage of the innermost `Enclosure`.
  std::vector<Tensor> writtenInputs_;
  int64_t randomStreams_ = 0;
  bool maySpeculate_ = true;
  bool speculates_ = false;
};

}  // namespace fusewire
