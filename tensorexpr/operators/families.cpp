#include "tensorexpr/operators/families.h"

#include "tensorexpr/operators/autodiff.h"
#include "tensorexpr/operators/gradients/families.h"
#include "tensorexpr/operators/prims.h"

namespace fusewire {

std::vector<Family> families() {
  return {
      {"Arithmetic", arithmeticOperators()},
      {"Arithmetic", divisionOperators()},
      {"Arithmetic", powerOperators()},
      {"Rounding and bounds", boundOperators()},
      {"Transcendental functions", transcendentalOperators()},
      {"Comparison and logic", logicOperators()},
      {"Comparison and logic", selectionOperators()},
      {"Activations", activationOperators()},
      {"Casts and copies", copyOperators()},
      {"Creation", creationOperators()},
      {"Creation", rangeOperators()},
      {"Views", viewOperators()},
      {"Views", reshapeOperators()},
      {"Views", sliceOperators()},
      {"Views", splitOperators()},
      {"Joins and rearrangements", joinOperators()},
      {"Joins and rearrangements", rearrangementOperators()},
      {"Joins and rearrangements", diagonalOperators()},
      {"Writes", writeOperators()},
      {"Gathers", gatherOperators()},
      {"Gathers", advancedIndexingOperators()},
      {"Scatters", scatterOperators()},
      {"Scans and sorting", scanOperators()},
      {"Scans and sorting", sortingOperators()},
      {"Scans and sorting", searchingOperators()},
      {"Reductions", sumOperators()},
      {"Reductions", extremeOperators()},
      {"Reductions", momentOperators()},
      {"Reductions", softmaxOperators()},
      {"Reductions", distanceOperators()},
      {"Normalisations", normalisationOperators()},
      {"Normalisations", batchNormOperators()},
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
      {"Products and convolutions", convolutionOperators()},
      {"Products and convolutions", attentionOperators()},
      {"Products and convolutions", transformerLayerOperators()},
      {"Gradients", activationGradientOperators()},
      {"Gradients", softmaxGradientOperators()},
      {"Gradients", normalisationGradientOperators()},
      {"Gradients", indexingGradientOperators()},
      {"Gradients", windowGradientOperators()},
      {"Gradients", convolutionGradientOperators()},
      {"Primitives of decompositions", primOperators()},
      {"Random numbers", randomOperators()},
      {"Random numbers", dropoutOperators()},
      {"Quantisation", quantizationOperators()},
      {"Quantisation", decomposedQuantizationOperators()},
      {"Gradients", autodiffOperators()},
      {"Sizes, numbers and lists", queryOperators()},
      {"Sizes, numbers and lists", scalarOperators()},
      {"Sizes, numbers and lists", listOperators()},
  };
}

}  // namespace fusewire
