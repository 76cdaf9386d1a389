"""fit with its default settings, on simulated logs with the defects of real ones."""

from common import save_results

from lgpomdp.experiments import defaults
from lgpomdp.systems.plant_logs import KINDS

SEEDS = range(1000, 1030)

if __name__ == "__main__":
    results = {
        "max_gain_error": defaults.MAX_GAIN_ERROR,
        "max_free_run_error": defaults.MAX_FREE_RUN_ERROR,
        "rows": [defaults.score_default_fit(kind, seed) for kind in KINDS for seed in SEEDS],
    }
    save_results("defaults", results)
