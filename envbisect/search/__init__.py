"""The search. It is pure: samples so far -> the next block, or a verdict. It builds and runs nothing.

So resuming a run is replaying its journal, and a simulator drives the very code that users run.
"""
