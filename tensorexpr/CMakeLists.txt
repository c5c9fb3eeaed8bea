fusewire_stage(tensorexpr)
