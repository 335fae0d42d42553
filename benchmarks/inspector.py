"""A CPU time benchmark of the inspector and search, on the history under HOME.

Set AGENTOBS_HOME to a temporary directory. Usage: python benchmarks/inspector.py QUERY...
"""

import os
import sys
import time

from agentobs import analysis, reports, search


def get_cpu_seconds() -> float:
    return sum(os.times()[:4])


session_key = reports.sessions(sort="calls", limit=1).sessions[0].key
for label in ("cold", "cached"):
    start_cpu_seconds = get_cpu_seconds()
    inspection = analysis.inspect(session_key, sync=False)
    step_count, _ = inspection.header.steps, inspection.timeline()
    cpu_seconds = get_cpu_seconds() - start_cpu_seconds
    print(f"header and first page of {step_count:,} steps, {label}: {cpu_seconds * 1000:.0f} ms")

start_cpu_seconds, start_time = get_cpu_seconds(), time.perf_counter()
search.update_index(rebuild=True)
cpu_seconds, elapsed_seconds = get_cpu_seconds() - start_cpu_seconds, time.perf_counter() - start_time
print(f"index: {cpu_seconds:.0f} s of CPU, {elapsed_seconds:.0f} s in all, {search.index_status()}")
for query in sys.argv[1:]:
    start_cpu_seconds = time.process_time()
    hits = search.find(query, sync=False).hits
    print(f"{query}: {len(hits)} hits, {(time.process_time() - start_cpu_seconds) * 1000:.0f} ms")
