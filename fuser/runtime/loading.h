#pragma once

namespace fusewire {

/// Reads the environment and prepares for forks and exit, once. Each front end calls it as the
/// library loads, and must register nothing if it is false: then PyTorch is of another version.
bool startRuntime();

}  // namespace fusewire
