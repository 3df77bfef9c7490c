"""The LLM customer. It chooses only the words: what the reply means, its mood and its language are given."""

import logging

from pydantic import Field

from marl_support.envs.support.customer import UPSET_THRESHOLD, Intent
from marl_support.envs.support.keyed_random import draw
from marl_support.envs.support.state import State
from marl_support.errors import CallFailed, UserError
from marl_support.llm import Client, Reply, build_data_messages

MAX_REPLY_LENGTH = 160

_INSTRUCTIONS = (
    "You are a customer writing to a support desk. Write your next message in one short sentence, with the "
    "given persona, mood, meaning and language. Add no new facts, sums or requests. "
    'Answer with one JSON object: {"message": "..."}.'
)
_MEANINGS: dict[Intent, str] = {
    "details": "You have just sent the details that the agent asked for.",
    "thanks": "You acknowledge the outcome that you were just told.",
    "waiting": "Nothing has been done yet, and you want to know what happens next.",
}


class CustomerMessage(Reply):
    message: str = Field(min_length=1, max_length=MAX_REPLY_LENGTH)


class LlmCustomer:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.fallbacks = 0
        self._has_warned = False

    async def reword_reply(self, state: State) -> State:
        """The state with the latest reply in the model's words, or unchanged when the call fails."""
        if state.reply is None or state.done:
            return state
        data = {
            "persona": state.scenario.persona.name,
            "conversation": [message._asdict() for message in state.conversation[:-1]],
            "mood": "upset" if state.frustration > UPSET_THRESHOLD else "calm",
            "meaning": _MEANINGS[state.reply.intent],
            "language": "Hinglish, in Latin letters" if state.reply.hinglish else "English",
            "example": state.reply.text,
        }
        # Sibling branches share the seed, so equal actions get an equal reply.
        seed = int(draw(state.scenario.ticket.ticket_id, state.action_counts[0], "wording") * 2**31)
        try:
            reply = await self.client.generate_object(
                build_data_messages(_INSTRUCTIONS, data), CustomerMessage, seed=seed
            )
        except (CallFailed, UserError) as error:
            self.fallbacks += 1
            if isinstance(error, UserError) and not self._has_warned:
                self._has_warned = True
                logging.getLogger(__name__).warning("%s The customer is scripted from here on.", error)
            return state
        return state.with_reply_text(reply.message)
