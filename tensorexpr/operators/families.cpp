#include "tensorexpr/operators/families.h"

#include "tensorexpr/operators/encoded/complex_tensors.h"
#include "tensorexpr/operators/gradients/families.h"
#include "tensorexpr/operators/indexing/families.h"
#include "tensorexpr/operators/indexing/masks.h"
#include "tensorexpr/operators/linalg/einsum.h"
#include "tensorexpr/operators/linalg/nested_sequences.h"
#include "tensorexpr/operators/linalg/quantised_products.h"
#include "tensorexpr/operators/nn/patches.h"
#include "tensorexpr/operators/pointwise/special_functions.h"
#include "tensorexpr/operators/quantization/quantized_calls.h"
#include "tensorexpr/operators/steps/operator_step.h"

namespace fusewire {

std::vector<Family> families() {
  return {
      {"Arithmetic", arithmeticOperators()},
      {"Arithmetic", divisionOperators()},
      {"Arithmetic", powerOperators()},
      {"Rounding and bounds", boundOperators()},
      {"Transcendental functions", transcendentalOperators()},
      {"Transcendental functions", specialFunctionOperators()},
      {"Comparison and logic", logicOperators()},
      {"Comparison and logic", selectionOperators()},
      {"Activations", activationOperators()},
      {"Casts and copies", copyOperators()},
      {"Creation", creationOperators()},
      {"Creation", rangeOperators()},
      {"Creation", triangleIndexOperators()},
      {"Views", viewOperators()},
      {"Views", reshapeOperators()},
      {"Views", sliceOperators()},
      {"Views", splitOperators()},
      {"Joins and rearrangements", joinOperators()},
      {"Joins and rearrangements", rearrangementOperators()},
      {"Joins and rearrangements", patchOperators()},
      {"Joins and rearrangements", diagonalOperators()},
      {"Writes", writeOperators()},
      {"Gathers", gatherOperators()},
      {"Gathers", advancedIndexingOperators()},
      {"Gathers", maskOperators()},
      {"Gathers", maskedIndexingOperators()},
      {"Gathers", embeddingBagOperators()},
      {"Scatters", scatterOperators()},
      {"Scans and sorting", scanOperators()},
      {"Scans and sorting", sortingOperators()},
      {"Scans and sorting", searchingOperators()},
      {"Reductions", sumOperators()},
      {"Reductions", extremeOperators()},
      {"Reductions", momentOperators()},
      {"Reductions", softmaxOperators()},
      {"Reductions", distanceOperators()},
      {"Reductions", segmentReductionOperators()},
      {"Normalisations", normalisationOperators()},
      {"Normalisations", batchNormOperators()},
      {"Normalisations", weightNormOperators()},
      {"Losses", elementwiseLossOperators()},
      {"Losses", classLossOperators()},
      {"Losses", marginLossOperators()},
      {"Padding, pooling and resampling", paddingOperators()},
      {"Padding, pooling and resampling", poolingOperators()},
      {"Padding, pooling and resampling", upsamplingOperators()},
      {"Padding, pooling and resampling", interpolateOperators()},
      {"Padding, pooling and resampling", gridSamplingOperators()},
      {"Products and convolutions", productOperators()},
      {"Products and convolutions", vectorProductOperators()},
      {"Products and convolutions", einsumOperators()},
      {"Products and convolutions", quantisedProductOperators()},
      {"Products and convolutions", convolutionOperators()},
      {"Products and convolutions", attentionOperators()},
      {"Products and convolutions", transformerLayerOperators()},
      {"Products and convolutions", nestedSequenceOperators()},
      {"Recurrent layers", recurrentCellOperators()},
      {"Recurrent layers", recurrentLayerOperators()},
      {"Gradients", activationGradientOperators()},
      {"Gradients", lossGradientOperators()},
      {"Gradients", scanGradientOperators()},
      {"Gradients", softmaxGradientOperators()},
      {"Gradients", normalisationGradientOperators()},
      {"Gradients", indexingGradientOperators()},
      {"Gradients", embeddingBagGradientOperators()},
      {"Gradients", windowGradientOperators()},
      {"Gradients", convolutionGradientOperators()},
      {"Gradients", autodiffOperators()},
      {"Primitives of decompositions", primOperators()},
      {"Random numbers", randomOperators()},
      {"Random numbers", dropoutOperators()},
      {"Quantisation", quantizationOperators()},
      {"Quantisation", decomposedQuantizationOperators()},
      {"Quantisation", quantizedPointwiseOperators()},
      {"Quantisation", quantizedJoinOperators()},
      {"Complex numbers", complexOperators()},
      {"Steps that ATen runs within a plan", fourierOperators()},
      {"Steps that ATen runs within a plan", iterativeFunctionOperators()},
      {"Steps that ATen runs within a plan", packedLayerOperators()},
      {"Sizes, numbers and lists", queryOperators()},
      {"Sizes, numbers and lists", scalarOperators()},
      {"Sizes, numbers and lists", listOperators()},
  };
}

}  // namespace fusewire
