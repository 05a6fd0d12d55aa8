"""Run a command with its output on stderr, and print its seconds and peak gigabytes.

A child's peak memory starts at its parent's, so the parent must be a small process like this one.
"""

import resource
import subprocess
import sys
import time

start_time = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=sys.stderr)
seconds = time.perf_counter() - start_time
print(seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6)
sys.exit(bool(status))
