# What each node cost in this run, for flowdet simulate. Edit a copy to ask what a change would give.
version: 1
cores: 2
signal_ms: 0.5564
nodes:
  read:
    ms: 0.2887
    cpu_ms: 0.5814
    overhead_ms: 0.233
    spread: 0.14
    outputs:
      image: {bytes: 6144}
  hold: {ms: 40.2209, cpu_ms: 0.1758, overhead_ms: 0.2221}
