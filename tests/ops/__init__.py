"""Kernels, tested against TensorFlow.

    cases/<family>.py        declares `CASES`, in the vocabulary of declare.py
    recorded/<family>.jsonl  TensorFlow's answers, a line to a case

    python -m tests.ops.record [family...]     after changing cases; needs TensorFlow
    pytest tests/ops [-k family]               needs no TensorFlow
    python -m tests.ops.compare [family...]    looks for differences far beyond the cases; needs TensorFlow

To run the cases in another way:

    for case, expected in recordings.load(family):    # for each of declare.families()
        assert not outcomes.difference(case, outcomes.run(case, native=True), expected)
"""
