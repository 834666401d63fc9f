# What each node cost in this run, for flowdet simulate. Edit a copy to ask what a change would give.
version: 1
cores: 2
signal_ms: 0.6123
upkeep_cores: 0.018
memory_mb: 23291.0
nodes:
  read:
    ms: 0.6508
    cpu_ms: 0.658
    overhead_ms: 0.2704
    spread: 0.18
    memory_mb: 42.9
    outputs:
      image: {bytes: 7680}
  hold: {ms: 40.5263, cpu_ms: 1.0381, spread: 0.04, memory_mb: 42.9}
