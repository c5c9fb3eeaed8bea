#include "tensorexpr/operators/view/dtype_view.h"

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/operators/view/views.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

constexpr int64_t kBitsPerByte = 8;

DType integerOfSameSize(DType dtype) {
  switch (byteSize(dtype)) {
    case 1:
      return DType::UInt8;
    case 2:
      return DType::Int16;
    case 4:
      return DType::Int32;
    default:
      return DType::Int64;
  }
}

Expr bitsOf(const Expr& value) {
  const DType bits = integerOfSameSize(value.dtype());
  return value.dtype() == DType::Bool ? cast(bits, value) : bitcast(bits, value);
}

/// From the low bytes of an integer.
Expr fromBits(DType dtype, const Expr& bits) {
  const Expr low = cast(integerOfSameSize(dtype), bits);
  return dtype == DType::Bool ? cast(dtype, low) : bitcast(dtype, low);
}

/// `layout`, with `convert` applied to all that is counted in elements.
Layout recounted(Layout layout, const std::function<Expr(const Expr&)>& convert) {
  layout.sizes.back() = convert(layout.sizes.back());
  for (size_t dim = 0; dim + 1 < layout.strides.size(); ++dim) {
    layout.strides[dim] = convert(layout.strides[dim]);
  }
  layout.offset = convert(layout.offset);
  return layout;
}

Tensor splitElements(const Tensor& source, DType dtype) {
  const int64_t parts = byteSize(source.dtype()) / byteSize(dtype);
  Layout layout = recounted(source.layout(), [&](const Expr& count) { return count * parts; });
  return source.reinterpreted(dtype, std::move(layout), [=](Exprs indices) {
    const Expr shift = floorMod(indices.back(), parts) * (byteSize(dtype) * kBitsPerByte);
    indices.back() = floorDiv(indices.back(), parts);
    const Expr whole = bitsOf(source.at(indices));
    return fromBits(dtype, apply(Op::ShiftRight, {whole, cast(whole.dtype(), shift)}));
  });
}

Tensor mergeElements(Assumptions& assume, const Tensor& source, DType dtype) {
  const int64_t parts = byteSize(dtype) / byteSize(source.dtype());
  Layout layout = recounted(source.layout(), [&](const Expr& count) {
    refuseUnless(assume.holds(eq(floorMod(count, parts), 0)), "the elements do not line up");
    return floorDiv(count, parts);
  });
  return source.reinterpreted(dtype, std::move(layout), [=](Exprs indices) {
    const DType wide = integerOfSameSize(dtype);
    const int64_t partBits = byteSize(source.dtype()) * kBitsPerByte;
    const Expr first = indices.back() * parts;
    Expr whole;
    for (int64_t part = 0; part < parts; ++part) {
      indices.back() = first + part;
      const Expr bits = cast(wide, bitsOf(source.at(indices))) & ((int64_t{1} << partBits) - 1);
      const Expr shift = constant(wide, part * partBits);
      whole = part == 0 ? bits : whole | apply(Op::ShiftLeft, {bits, shift});
    }
    return fromBits(dtype, whole);
  });
}

}  // namespace

Tensor viewAsDType(Assumptions& assume, const Tensor& self, DType dtype) {
  // An object of its own, which `squeeze_` and the like cannot change later.
  Tensor source = aliasOf(self);
  if (dtype == self.dtype()) {
    return source;
  }
  refuseUnless(self.dtype() != DType::Bool || self.storage().contents.dtype == DType::Bool,
               "a view as bool has lost the bytes");
  if (byteSize(dtype) == byteSize(self.dtype())) {
    return source.reinterpreted(dtype, source.layout(), [=](const Exprs& indices) {
      return fromBits(dtype, bitsOf(source.at(indices)));
    });
  }
  refuseUnless(self.rank() > 0 && assume.holds(eq(self.strides().back(), 1)),
               "the last dimension is not dense");
  return byteSize(dtype) < byteSize(self.dtype()) ? splitElements(source, dtype)
                                                  : mergeElements(assume, source, dtype);
}

}  // namespace fusewire
