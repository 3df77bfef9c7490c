"""Count how often the report names an injected faulty action: python -m benchmarks.fault_diagnosis"""

from marl_support.envs.support import SupportEnv
from tests.analysis.injected_faults import inject_faults
from tests.analysis.test_diagnosis import get_fault

SEEDS = range(1000, 1200)
"""The tests use other seeds."""


def main() -> None:
    faults = [
        fault for name in ("shop", "airline") for fault in inject_faults(SupportEnv(domain=name), SEEDS)
    ]
    for label in ("with the expert's decisions", "without them"):
        for parity, kind in enumerate(("one mistake", "a mistake that was recovered from, then another")):
            results = [
                get_fault(tree) == [tuple(fault)] for tree, *fault in faults if tree.seed % 2 == parity
            ]
            print(f"{label}, {kind}: {sum(results)} of {len(results)}")
        for node in (node for fault in faults for node in fault.tree.nodes):
            for sample in (sample for samples in node.samples.values() for sample in samples):
                sample.expert_decision = None


if __name__ == "__main__":
    main()
