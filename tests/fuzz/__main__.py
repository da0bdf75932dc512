import argparse
import faulthandler
import itertools
import resource
import signal
import sys
import time
import traceback
import warnings
from collections import Counter

from tests.fuzz.targets import TARGETS
from tests.fuzz.trials import trial

CPU_SECONDS, ADDRESS_SPACE = 3, 3 << 30


class TooSlow(BaseException):
    pass


def too_slow(*_):
    raise TooSlow


def guarded_trial(target, seed):
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    try:
        return trial(target, seed)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def kind_of(error):
    frames = traceback.extract_tb(error.__traceback__)
    frame = next((frame for frame in reversed(frames) if "/graphexec/" in frame.filename), frames[-1])
    return f"{type(error).__name__} at {frame.filename.rpartition('/graphexec/')[2]}:{frame.lineno}"


def fuzz(targets, seconds, first_seed):
    trials, accepted, faults = Counter(), Counter(), Counter()
    turns = itertools.cycle([target for target in targets for _ in range(TARGETS[target])])
    end = time.monotonic() + seconds
    for seed, target in enumerate(turns, first_seed):
        if time.monotonic() > end:
            break
        trials[target.__name__] += 1
        try:
            accepted[target.__name__] += guarded_trial(target, seed)
        except (Exception, TooSlow) as error:
            faults[kind := kind_of(error)] += 1
            if faults[kind] == 1:
                print(f"--replay {seed} {target.__name__}: {kind}: {error!s:.150}", flush=True)
    for name, count in trials.items():
        print(f"{name}: {count:,} trials, {accepted[name]:,} accepted")
    print(f"{faults.total()} faults of {len(faults)} kinds, in {time.process_time():.0f} s of CPU time")
    return bool(faults)


def main():
    by_name = {target.__name__: target for target in TARGETS}
    parser = argparse.ArgumentParser(description="Fuzz graphexec's parsers.")
    parser.add_argument("targets", nargs="*", type=by_name.__getitem__, help=", ".join(by_name))
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--replay", type=int)
    arguments = parser.parse_args()
    faulthandler.enable()
    warnings.simplefilter("error")
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
    signal.signal(signal.SIGPROF, too_slow)
    if arguments.replay is not None:
        return not guarded_trial(arguments.targets[0], arguments.replay)
    return fuzz(arguments.targets or TARGETS, arguments.seconds, arguments.first_seed)


sys.exit(main())
