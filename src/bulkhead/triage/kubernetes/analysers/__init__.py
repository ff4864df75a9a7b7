"""Each analyser is a pure function from a snapshot, and the graph made of it, to faults.

A confidence of 0.8 or more means that the cluster or a log states the cause. From 0.6 it is inferred, and below that it
is a lead, whose fix is not tried without a model.
"""
