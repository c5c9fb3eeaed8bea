// How the Python package records calls. See python/fusewire/_explain/recording.py.

#include "fuser/bindings/answer.h"
#include "fuser/explain/recorder.h"
#include "fusewire/controls.h"

namespace fusewire {
namespace {

struct Recording {
  std::unique_ptr<Recorder> recorder;  ///< During a call.
  std::vector<CallLog> calls;
  std::vector<std::shared_ptr<const SharedKernel>> kernels;  ///< Of the explanation.
};

/// What `work` gives, or a string that says what failed.
const char* answerOrFailure(const std::function<nlohmann::json()>& work) {
  try {
    return answer(work());
  } catch (const std::exception& failure) {
    return answer(failure.what());
  }
}

}  // namespace

extern "C" {

/// Answers with a handle.
FUSEWIRE_API const char* fusewire_make_recording() {
  return answer(reinterpret_cast<intptr_t>(new Recording));
}

FUSEWIRE_API void fusewire_free_recording(Recording* recording) {
  delete recording;
}

/// Takes the indices of the GPUs on which the call may work, as JSON.
FUSEWIRE_API const char* fusewire_start_call(Recording* recording, const char* indices) {
  return answerOrFailure([&]() -> nlohmann::json {
    if (Recorder::current() != nullptr) {
      return "it is made within another explain";
    }
    std::vector<Device> gpus;
    for (const int index : nlohmann::json::parse(indices)) {
      gpus.push_back({Device::Kind::Cuda, index});
    }
    recording->recorder = std::make_unique<Recorder>(std::move(gpus));
    return nullptr;
  });
}

/// On the thread that started the call. Answers whether that ran any graph or program.
FUSEWIRE_API const char* fusewire_end_call(Recording* recording) {
  return answerOrFailure([&]() -> nlohmann::json {
    const std::unique_ptr<Recorder> recorder = std::move(recording->recorder);
    if (!recorder) {
      return false;
    }
    const CallLog& log = recording->calls.emplace_back(std::move(*recorder).finish());
    return !log.graphs.empty() || !log.modules.empty();
  });
}

/// Explains the last call, of which there must be one. The recording then keeps only its kernels.
FUSEWIRE_API const char* fusewire_explain_recording(Recording* recording) {
  return answerOrFailure([&] {
    const std::vector<CallLog> calls = std::move(recording->calls);
    return toJson(explainLastCall(calls), recording->kernels);
  });
}

FUSEWIRE_API const char* fusewire_list_kernel(Recording* recording, int position) {
  return answerOrFailure([&] { return listingsOf(*recording->kernels.at(position)); });
}

}  // extern "C"

}  // namespace fusewire
