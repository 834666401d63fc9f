"""What a run measured, what limits it, and what a change would give.

report      the rates and loads of any run, the verdict on what limits it, and what to try
profile     a traced run's steady state, its hot spots and its timeline
simulation  the rate that a graph would have, from a table of timings
tuning      the search for the fastest layout, by simulation and by real runs
pages       the styles and scripts that profile.html shares with the dashboard
"""
