// Times a saved model on one tensor: run_model MODEL SIZE...
//
// It is a plain LibTorch program. Linking or preloading Fusewire is enough to fuse the model.

#include <torch/script.h>

#include <chrono>
#include <iostream>
#include <string>
#include <vector>

int main(int argc, char** argv) {
  if (argc < 3) {
    std::cerr << "usage: run_model MODEL SIZE...\n";
    return 2;
  }
  std::vector<int64_t> sizes;
  for (int position = 2; position < argc; ++position) {
    sizes.push_back(std::stoll(argv[position]));
  }
  const torch::NoGradGuard noGradients;
  torch::jit::Module model = torch::jit::load(argv[1]);
  const torch::Tensor input = torch::ones(sizes);

  // TorchScript profiles the first call, and optimises on the second.
  model.forward({input});
  std::cout << "Sum of the result: " << model.forward({input}).toTensor().sum().item() << "\n";

  constexpr int kCalls = 20;
  const auto start = std::chrono::steady_clock::now();
  for (int call = 0; call < kCalls; ++call) {
    model.forward({input});
  }
  const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
  std::cout << "A call takes " << time.count() / kCalls << " ms\n";
}
