# What each node cost in this run, for flowdet simulate. Edit a copy to ask what a change would give.
version: 1
cores: 2
signal_ms: 0.495
nodes:
  read:
    ms: 0.2434
    cpu_ms: 0.4911
    overhead_ms: 0.2088
    spread: 0.12
    outputs:
      image: {bytes: 7680}
  hold: {ms: 40.5262, cpu_ms: 0.1299, overhead_ms: 0.1818, spread: 0.05}
