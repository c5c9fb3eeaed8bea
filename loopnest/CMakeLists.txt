fusewire_stage(loopnest tensorexpr)
