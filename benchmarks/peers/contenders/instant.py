"""The in-process model of the fan-out."""

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from workload import ANSWER


class InstantModel(BaseChatModel):
    """Answers at once."""

    @property
    def _llm_type(self):
        return "instant"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        usage = {"input_tokens": 50, "output_tokens": 25, "total_tokens": 75}
        return ChatResult(generations=[ChatGeneration(message=AIMessage(ANSWER, usage_metadata=usage))])

    async def _agenerate(self, messages, stop=None, run_manager=None, **options):
        return self._generate(messages)
