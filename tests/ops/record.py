"""Record the installed TensorFlow's answers to the declared cases."""

import argparse
import sys

from tests.ops import recordings
from tests.ops.build import describe
from tests.ops.declare import declared, families
from tests.ops.outcomes import Failure
from tests.ops.reference import TensorFlow, has_answer


def record(family, tensorflow):
    """Say whether TensorFlow answered every case. Errors are shown, since a slip in a case is one too."""
    pairs = [(case, tensorflow.run(case)) for case in declared(family)]
    answered = [(case, outcome) for case, outcome in pairs if has_answer(outcome)]
    recordings.save(family, answered)
    print(f"{family}: recorded {len(answered)} of {len(pairs)} cases")
    for case, outcome in pairs:
        if failure := next((step for step in outcome if isinstance(step, Failure)), None):
            print(f"    {failure.status}: {describe(case):.150}")
    return len(answered) == len(pairs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=families(), help="by default, all")
    chosen = parser.parse_args().families
    with TensorFlow() as tensorflow:
        incomplete = [family for family in chosen if not record(family, tensorflow)]
    if incomplete:
        sys.exit(f"TensorFlow aborts, or has no kernel, for cases of: {', '.join(incomplete)}")


if __name__ == "__main__":
    main()
