"""The Ray executor: each machine runs a graph's stateless part, and the driver runs the rest in order.

The driver schedules the whole graph as in any other run. For a node that ran elsewhere it *replays* what a
machine recorded, so frame counts, order, failures, report and journal need no second implementation.
"""
