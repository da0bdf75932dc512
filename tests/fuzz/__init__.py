"""Mutation fuzzing of graphexec's parsers, from valid files of our own.

    python -m tests.fuzz --seconds 600 [target...]     reports each kind of fault once, with its seed
    python -m tests.fuzz --replay 1234 graphs          runs that one trial, with its traceback

A fault is any exception but an OpError, a trial that runs for seconds, or memory that only the system
refused.
"""
