#include "fuser/library/onednn/primitive.h"

#include <string_view>

#include "tensorexpr/errors.h"

namespace fusewire {
namespace {

using Desc = dnnl::memory::desc;

constexpr size_t kScratchAlignment = 64;

dnnl::primitive_desc kernelWithWeights(const OneDnnCall& call, std::vector<Desc> layouts,
                                       const Desc& weights) {
  layouts[Routine::kWeights] = weights;
  return findKernel(call, layouts);
}

/// The kernel that `best` is, with the weights in a format that they may have been packed to for
/// other sizes.
dnnl::primitive_desc keepFormat(const OneDnnCall& call, const std::vector<Desc>& layouts,
                                const dnnl::primitive_desc& best) {
  for (const Desc& format : formatsInUse(layouts[Routine::kWeights])) {
    dnnl::primitive_desc kernel = kernelWithWeights(call, layouts, format);
    if (kernel && std::string_view(kernel.impl_info_str()) == best.impl_info_str()) {
      return kernel;
    }
  }
  return best;
}

dnnl::primitive_desc chooseKernel(const OneDnnCall& call, std::vector<Desc> layouts) {
  const auto dtype = layouts[Routine::kSource].get_data_type();
  const Desc& weights = layouts[Routine::kWeights];
  dnnl::primitive_desc best = kernelWithWeights(call, layouts, inAnyFormat(weights, dtype));
  const bool gainsByPacking =
      call.constantWeights && isFast(best) && best.weights_desc().get_inner_nblks() > 0;
  if (gainsByPacking) {
    return keepFormat(call, layouts, best);
  }
  // A product packs its weights piece by piece as it goes, which is faster than all at once.
  if (!call.routine->sliding && weights.get_data_type() == dtype) {
    if (dnnl::primitive_desc plain = findKernel(call, layouts); isFast(plain)) {
      return plain;
    }
  }
  if (isFast(best)) {
    return best;
  }
  for (Desc* layout : {&layouts[Routine::kSource], &layouts[Routine::kWeights], &layouts.back()}) {
    *layout = inAnyFormat(*layout, dtype);
  }
  best = findKernel(call, layouts);
  ensure(static_cast<bool>(best), "oneDNN has a kernel for the call");
  return best;
}

dnnl::memory withoutAddress(const Desc& layout) {
  return {layout, cpuEngine(), DNNL_MEMORY_NONE};
}

}  // namespace

Primitive::Primitive(const OneDnnCall& call) {
  const Descriptors given(call);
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
    if (taken != layout && role == DNNL_ARG_WEIGHTS && call.constantWeights) {
      packing_ = &internPacking(layout, taken);
      array.given = withoutAddress(taken);
    } else {
      array.given = withoutAddress(layout);
    }
    if (taken != array.given.get_desc()) {
      array.converted = withoutAddress(taken);
      array.conversion = role == DNNL_ARG_DST ? dnnl::reorder(array.converted, array.given)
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
  std::shared_ptr<const PackedWeights> packed;
  for (size_t position = 0; position < arrays_.size(); ++position) {
    const bool isOperand = position < call.operands.size();
    void* data = isOperand ? call.operands[position].data : call.result.data;
    if (position == Routine::kWeights && packing_ != nullptr && call.constantWeights) {
      packed = findOrPack(*call.constantWeights, data, *packing_, stream);
      data = packed->memory.get_data_handle();
    }
    Array& array = arrays_[position];
    array.given.set_data_handle(data);
    if (array.conversion) {
      array.converted.set_data_handle(scratch + array.scratchOffset);
    }
    if (array.conversion && isOperand) {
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
