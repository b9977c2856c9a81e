"""OpenTelemetry spans, named by the GenAI conventions. They carry ids and counts, never text."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TypeAlias

from threadkeep.usage import Usage

Attributes: TypeAlias = dict[str, str | int]


def span(operation: str, target: str, attributes: Attributes) -> AbstractContextManager[Attributes]:
    """Trace a block. What it adds to the dict that it is given is recorded too."""
    # A program that has not imported OpenTelemetry has nowhere to send spans.
    if "opentelemetry.trace" not in sys.modules:
        return nullcontext(attributes)
    return _span(operation, target, attributes)


@contextmanager
def _span(operation: str, target: str, attributes: Attributes) -> Iterator[Attributes]:
    from opentelemetry import trace

    with trace.get_tracer("threadkeep").start_as_current_span(
        f"{operation} {target}",
        kind=trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL,
        attributes={"gen_ai.operation.name": operation, **attributes},
        # An error's message may quote the conversation.
        record_exception=False,
        set_status_on_exception=False,
    ) as current:
        try:
            yield attributes
        except Exception as error:
            attributes["error.type"] = type(error).__name__
            raise
        finally:
            current.set_attributes(attributes)
            if "error.type" in attributes:
                current.set_status(trace.StatusCode.ERROR)


_PROVIDERS = {"google": "gcp.gemini", "gemini": "gcp.gemini", "bedrock": "aws.bedrock"}


def model_attributes(name: str) -> Attributes:
    provider, _, model = name.partition(":")
    provider = "openai" if provider.startswith("openai") else _PROVIDERS.get(provider, provider)
    return {"gen_ai.provider.name": provider, "gen_ai.request.model": model or name}


def usage_attributes(usage: Usage) -> Attributes:
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
    }
