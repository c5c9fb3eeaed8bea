#pragma once

#include <cstdint>
#include <ctime>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace fusewire {

/// An open folder that belongs to this user and that no other can write to. Its files become
/// machine code in this process, so nothing here follows a link or trusts another user's file.
/// Failures throw `std::system_error`.
class PrivateFolder {
 public:
  struct File {
    std::string name;
    int64_t diskBytes = 0;
    timespec lastUse{};
  };

  enum class IfMissing : uint8_t { Fail, Create };

  /// The folders above it may belong to anyone.
  static PrivateFolder open(const std::filesystem::path& path, IfMissing ifMissing);
  PrivateFolder subfolder(const std::string& name, IfMissing ifMissing) const;

  /// Fails for a file of more than `maxBytes`. Otherwise it counts as a use.
  std::string read(const std::string& name, size_t maxBytes) const;
  /// Readers see the old contents or the new. A process that dies here leaves a file
  /// whose name starts with `name` and ends with ".draft".
  void write(const std::string& name, std::string_view contents) const;
  /// Returns whether the file is gone.
  bool remove(const std::string& name) const;

  std::vector<File> files() const;

 private:
  class Descriptor {
   public:
    /// Takes the result of a system call.
    explicit Descriptor(int number);
    Descriptor(const Descriptor&) = delete;
    Descriptor& operator=(const Descriptor&) = delete;
    ~Descriptor();

    int get() const { return number_; }

   private:
    int number_;
  };

  PrivateFolder(int parent, const std::string& name, IfMissing ifMissing);

  Descriptor folder_;
};

}  // namespace fusewire
