"""The built-in tool with which a model looks further than the turn's recall did."""

from typing import Any

from threadkeep.agent.tools import Tool
from threadkeep.context.recall import SEARCH_TOOL, Recaller, as_result

_DESCRIPTION = (
    "Search the documents and memory for more sources. Use it when the sources that you have "
    "do not answer the question. Write a query that stands alone, with the subject named."
)


def search_tool(recaller: Recaller) -> Tool[..., Any]:
    def search(query: str) -> dict[str, list[str]]:
        return as_result(recaller.search(query).new)

    return Tool(search, SEARCH_TOOL, _DESCRIPTION, repeatable=True)
