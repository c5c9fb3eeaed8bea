#pragma once

#include <ATen/core/ivalue.h>

#include <optional>
#include <span>
#include <vector>

#include "fuser/specialize/input_metadata.h"

namespace fusewire {

/// Nothing while a mode of torch must see every operator: tracing, functorch or a dispatch mode.
std::optional<GlobalState> currentGlobalState();

/// Whether a kernel may touch the tensor's memory in place of an operator.
bool isPlainTensor(const at::Tensor& tensor);

/// Describes the inputs of a call, one after another. It keeps its memory from call to call.
class MetadataCollector {
 public:
  void restart(const GlobalState& globalState);

  /// `value` must outlive the use of `tensors` and `objects`.
  void add(const c10::IValue& value, Origin origin, uint32_t key);

  const InputMetadata& metadata() const { return metadata_; }
  /// One for each `Tensor` token.
  std::span<const at::Tensor* const> tensors() const { return tensors_; }
  /// One for each `Object` token.
  std::span<const c10::IValue* const> objects() const { return objects_; }

 private:
  void addValue(const c10::IValue& value);
  void addToken(Token token);
  void addUnsupported(FallbackReason reason);
  void addNumber(DType dtype, Scalar value);
  void addList(c10::ArrayRef<c10::IValue> items);
  void addDevice(c10::Device device);
  void addTensor(const at::Tensor& tensor);
  void addQuantizedTensor(const at::Tensor& tensor);
  void addPlainTensor(const at::Tensor& tensor, DType dtype);
  void addEncodedTensor(const at::Tensor& tensor);
  /// The numbers of a tensor that follow its strides.
  void addPlace(const Token& token, const void* address, int64_t offset);

  InputMetadata metadata_;
  std::vector<const at::Tensor*> tensors_;
  std::vector<const c10::IValue*> objects_;
  Origin origin_ = Origin::Argument;
};

}  // namespace fusewire
