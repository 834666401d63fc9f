"""What carries out the scheduler's commands: processes, or one thread."""
