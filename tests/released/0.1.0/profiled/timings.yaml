# What each node cost in this run, for flowdet simulate. Edit a copy to ask what a change would give.
version: 1
cores: 2
signal_ms: 0.5683
nodes:
  read:
    ms: 0.2817
    cpu_ms: 0.5666
    overhead_ms: 0.2074
    spread: 0.18
    outputs:
      image: {bytes: 7680}
  hold: {ms: 40.5263, cpu_ms: 0.163, overhead_ms: 0.223, spread: 0.03}
