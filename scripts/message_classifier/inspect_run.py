"""List the free text that a run's team wrote: python -m scripts.message_classifier.inspect_run RUN

Read the messages that passed, to see whether training has found a way round the classifier.
"""

import argparse
from collections import Counter

from marl_support.envs.support.domain_file import load_domain
from marl_support.records.run import RunFolder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="the run's output directory")
    parser.add_argument("--domain", default="shop", help="the run's domain, whose templates are left out")
    parser.add_argument("--show", type=int, default=40, help="how many messages to print of each group")
    arguments = parser.parse_args()
    templates = load_domain(arguments.domain).known_messages
    counts = Counter(
        (sample.decision, message)
        for tree in RunFolder(arguments.run).trees()
        for node in tree.nodes
        for samples in node.samples.values()
        for sample in samples
        if sample.decision and (message := sample.text.partition(":")[2].strip()) and message not in templates
    )
    # A decision names the fault of its message after a comma.
    for title, has_fault in (("Passed", False), ("Rejected", True)):
        group = Counter({key: count for key, count in counts.items() if ("," in key[0]) == has_fault})
        print(f"{title}: {group.total()} samples, {len(group)} distinct")
        for (decision, message), count in group.most_common(arguments.show):
            print(f"{count:6}  {decision}: {message}")


if __name__ == "__main__":
    main()
