#include "fuser/library/onednn/primitive.h"

#include "fuser/library/onednn/kernel_choice.h"

namespace fusewire {
namespace {

using Desc = dnnl::memory::desc;

constexpr size_t kScratchAlignment = 64;

dnnl::memory withoutAddress(const Desc& layout) {
  return {layout, cpuEngine(), DNNL_MEMORY_NONE};
}

const ArrayView& viewAt(const OneDnnCall& call, size_t position) {
  return position < call.operands.size() ? call.operands[position] : call.result;
}

}  // namespace

Primitive::Primitive(const OneDnnCall& call) {
  const int64_t images = imagesPerRun(call);
  runs_ = call.result.sizes.front() / images;
  const Descriptors given(call, images);
  const dnnl::primitive_desc kernel = chooseKernel(call, given.layouts);
  kernel_ = dnnl::primitive(kernel);
  scratchpad_ = withoutAddress(kernel.scratchpad_desc());
  reserveScratch(kernel.scratchpad_desc().get_size());
  arguments_.push_back({DNNL_ARG_SCRATCHPAD, scratchpad_.get()});

  for (size_t position = 0; position < given.roles.size(); ++position) {
    const int role = given.roles[position];
    const Desc& layout = given.layouts[position];
    const Desc taken = kernel.query_md(dnnl::query::exec_arg_md, role);
    Array& array = arrays_.emplace_back();
    const ArrayView& view = viewAt(call, position);
    if (role != DNNL_ARG_WEIGHTS && view.sizes.size() > 1) {
      array.bytesPerRun = images * view.strides.front() * byteSize(view.dtype);
    }
    if (taken != layout && role == DNNL_ARG_WEIGHTS && call.constantWeights) {
      packing_ = &internPacking(layout, taken);
      array.given = withoutAddress(taken);
    } else {
      array.given = withoutAddress(layout);
    }
    if (taken != array.given.get_desc()) {
      array.converted = withoutAddress(taken);
      array.conversion = position == call.operands.size()
                             ? dnnl::reorder(array.converted, array.given)
                             : dnnl::reorder(array.given, array.converted);
      array.scratchOffset = reserveScratch(taken.get_size());
    }
    arguments_.push_back({role, (array.conversion ? array.converted : array.given).get()});
  }
}

size_t Primitive::reserveScratch(size_t bytes) {
  const size_t offset = scratchBytes_;
  scratchBytes_ += (bytes + kScratchAlignment - 1) / kScratchAlignment * kScratchAlignment;
  return offset;
}

void Primitive::run(const OneDnnCall& call, char* scratch, dnnl::stream& stream) {
  for (int64_t done = 0; done < runs_; ++done) {
    runPart(call, done, scratch, stream);
  }
}

void Primitive::runPart(const OneDnnCall& call, int64_t part, char* scratch, dnnl::stream& stream) {
  std::shared_ptr<const PackedWeights> packed;
  for (size_t position = 0; position < arrays_.size(); ++position) {
    Array& array = arrays_[position];
    void* data = static_cast<char*>(viewAt(call, position).data) + part * array.bytesPerRun;
    if (position == Routine::kWeights && packing_ != nullptr && call.constantWeights) {
      packed = findOrPack(*call.constantWeights, data, *packing_, stream);
      data = packed->memory.get_data_handle();
    }
    array.given.set_data_handle(data);
    if (array.conversion) {
      array.converted.set_data_handle(scratch + array.scratchOffset);
    }
    if (array.conversion && position < call.operands.size()) {
      array.conversion.execute(stream, array.given, array.converted);
    }
  }
  scratchpad_.set_data_handle(scratch);

  // The C++ interface would build a hash table for each call.
  dnnl::error::wrap_c_api(
      dnnl_primitive_execute(kernel_.get(), stream.get(), static_cast<int>(arguments_.size()),
                             arguments_.data()),
      "could not run a primitive");
  if (Array& result = arrays_.back(); result.conversion) {
    result.conversion.execute(stream, result.converted, result.given);
  }
}

}  // namespace fusewire
