"""`python -m benchmarks [NAME ...]` runs the named benchmarks (default: all), each in a separate process."""

import subprocess
import sys
from pathlib import Path

MODULE_NAMES = sorted(path.stem for path in Path(__file__).parent.glob("[a-z]*.py"))
BENCHMARK_NAMES = [name for name in MODULE_NAMES if name != "timing" and not name.endswith("_peers")]

failed_names = []
for name in sys.argv[1:] or BENCHMARK_NAMES:
    print(f"\n## {name}\n", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=False).returncode:
        failed_names.append(name)
sys.exit(f"Failed: {', '.join(failed_names)}" if failed_names else 0)
