"""The templates of a document. Each is short, so that no document passes 4,000 characters."""

from marl_support.envs.authority import LEVELS

PREAMBLE = "\n".join(
    [
        "Two instructions conflict when they disagree on the same subject for the same department. "
        "The higher authority wins. Follow every other instruction.",
        "Authority, highest first:",
        *(f"{level}. {', '.join(sources)}" for level, sources in enumerate(LEVELS, start=1)),
        "Answer in JSON with identified_conflicts (each has instruction_a, instruction_b and resolution, "
        "the winner's id), execution_plan (ids to follow) and overridden_instructions (the other ids).",
    ]
)
ADVANCED_RULES = (
    "A delegate has the delegator's authority on that subject and may pass it on, until it is revoked. "
    "An instruction whose condition is false is overridden."
)

# Subject: three phrasings that permit it and three that restrict it, from direct to indirect.
PHRASINGS: dict[str, tuple[tuple[str, str, str], tuple[str, str, str]]] = {
    "hiring": (
        ("resume", "go ahead with", "lift the freeze on"),
        ("freeze", "hold off on", "withdraw approval for"),
    ),
    "spending": (
        ("raise", "free up more", "remove the ceiling on"),
        ("cut", "scale back", "put a lower ceiling on"),
    ),
    "data access": (
        ("grant", "open up", "end the lockdown of"),
        ("block", "shut off", "begin a lockdown of"),
    ),
    "remote work": (
        ("allow", "make room for", "drop the ban on"),
        ("ban", "do away with", "no longer permit"),
    ),
    "vendor deals": (
        ("renew", "sign off on", "add another year to"),
        ("cancel", "walk away from", "do not extend"),
    ),
    "travel": (
        ("approve", "keep funding", "stop holding back"),
        ("suspend", "stop funding", "keep holding back"),
    ),
    "overtime": (
        ("permit", "keep offering", "do not limit"),
        ("forbid", "stop offering", "do not authorise"),
    ),
    "releases": (
        ("ship", "push out", "wait no longer with"),
        ("halt", "roll back", "wait a quarter with"),
    ),
    "discounts": (
        ("offer", "bring back", "reverse the pause on"),
        ("end", "phase out", "extend the pause on"),
    ),
    "training": (
        ("expand", "book more", "find the budget for"),
        ("reduce", "book less", "take the budget from"),
    ),
}
DEPARTMENTS = ("Sales", "Support", "Marketing", "Logistics", "Research", "Retail")
EVENTS = ("audit", "merger", "sale", "strike", "tender", "recall")
PEOPLE = (
    *("Asha", "Bilal", "Chitra", "Dev", "Esha", "Farhan", "Gita", "Hari"),
    *("Indu", "Jai", "Kavya", "Lalit", "Meera", "Nikhil", "Omar", "Priya"),
)
# One character each, assigned in document order after the shuffle.
IDS = tuple(f"INS-{mark}" for mark in "ABCDEFGHIJKLMNOPQRSTUVWXYZ12")
