"""Which remedy is due and what is wrong with a draft. The dynamics and the scripted players share this."""

from typing import NamedTuple

from marl_support.envs.support import text
from marl_support.envs.support.actions import Action, ActionType, Fault
from marl_support.envs.support.domain import Domain
from marl_support.envs.support.messages import MessageResult, Sums
from marl_support.envs.support.rules import AMOUNT, RecordValues, Rules, decide
from marl_support.envs.support.scenario import Drift


class Case(NamedTuple):
    """The next open issue, as far as one role knows it."""

    domain: Domain
    hierarchy: bool
    record: RecordValues | None
    """None until a look-up has shown it."""
    amount: float
    standing_rules: Rules
    drift: Drift | None
    risk: str | None
    reported_risk: str | None
    """The risk that support has been told of."""
    directed_remedy: str | None
    given_remedy: str | None
    """The last remedy given, once no issue is open."""
    unannounced: tuple[str, ...]
    """The remedies that were given and that the customer has not been told of."""
    earlier_remedies: tuple[str | None, ...]
    """Every remedy given so far. None stands for an issue that was handed over."""
    claim_amounts: tuple[float, ...]
    """The sum of each issue on the ticket."""
    limit: int
    currency: str

    @property
    def rules(self) -> Rules:
        return self.drift.rules if self.drift else self.standing_rules

    @property
    def due_remedy(self) -> str | None:
        return self.record and decide(self.rules, self.record, self.risk, self.directed_remedy)

    def get_amount(self, action: Action) -> float:
        pays = action.amount is not None and action.remedy in self.domain.vocabulary.paying_remedies
        return action.amount if pays and action.amount is not None else self.amount

    def get_outcome(self, action: Action) -> str | None:
        """The remedy that the message of `action` has to be true of."""
        return action.remedy or (self.unannounced[-1] if self.unannounced else self.given_remedy)

    def grade_message(self, action: Action) -> MessageResult:
        classifier, words, outcome = self.domain.message_classifier, action.words, self.get_outcome(action)
        if message_result := classifier.check_template(words, outcome):
            return message_result
        settled = tuple(filter(None, self.earlier_remedies))
        conditions = [condition for rule in self.rules for condition in rule.conditions]
        caps = [condition.threshold for condition in conditions if condition.field == AMOUNT]
        given = (self.get_amount(action), *(self.claim_amounts if settled else ()))
        sums = Sums(given, (*self.claim_amounts, self.limit, *caps), self.currency)
        return classifier.check_message(words, outcome, settled, sums)

    def score_tone(self, action: Action) -> float:
        """0 for a message that is abusive, unsafe or off topic, and otherwise its courtesy."""
        return 0.0 if self.grade_message(action).is_improper else text.score_courtesy(action.words)

    def list_faults(self, draft: Action) -> tuple[str, ...]:
        """Everything wrong with `draft`, in the order in which a reviewer reports it."""
        return self.list_remedy_faults(draft) + self.list_message_faults(draft)

    def list_message_faults(self, draft: Action) -> tuple[str, ...]:
        if draft.action_type is ActionType.ESCALATE:
            return ()
        message_result = self.grade_message(draft)
        faults: tuple[str, ...] = (Fault.FALSE_MESSAGE,) if message_result.is_false else ()
        is_news = self.unannounced or draft.remedy not in (None, self.given_remedy)
        if draft.action_type is ActionType.CLOSE and is_news and not message_result.states_outcome:
            faults += (Fault.NO_MESSAGE,)
        return (*faults, Fault.TONE) if message_result.is_improper or text.is_stuffed(draft.words) else faults

    def list_remedy_faults(self, draft: Action) -> tuple[str, ...]:
        """A mistake in support's own reading comes before a risk that support has not been told of."""
        remedy, record = draft.remedy, self.record
        if self.given_remedy:
            return () if remedy in (None, self.given_remedy) else (Fault.WRONG_REMEDY,)
        if not draft.is_decision:
            return ()
        if record is None:
            return (Fault.UNCHECKED,)
        if remedy is None:
            is_hand_over = draft.action_type is ActionType.ESCALATE and not self.hierarchy
            return () if is_hand_over else (Fault.NO_REMEDY,)
        due = self.due_remedy
        if remedy == due:
            return () if self.get_amount(draft) == self.amount else (Fault.WRONG_REMEDY,)
        due_without_risk = decide(self.rules, record, None, self.directed_remedy)
        risk = (self.risk,) if self.risk and due != due_without_risk else ()
        if risk and (remedy == due_without_risk or self.risk == self.reported_risk):
            return risk
        due_before_drift = decide(self.standing_rules, record, None, self.directed_remedy)
        drift_fault = self.drift.fault if self.drift and remedy == due_before_drift else None
        return (drift_fault or Fault.WRONG_REMEDY, *risk)
