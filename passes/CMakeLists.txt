fusewire_stage(passes fusewire_torch)
fusewire_use_torch(passes)
# PyTorch's templates cost more to compile and to lint than all of this code, so pay for them once.
set_target_properties(passes PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
