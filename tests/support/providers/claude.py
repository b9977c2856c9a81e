"""The rules that Claude has on both Anthropic's API and Bedrock: bound thinking, marked caching."""

import json

from tests.support.providers.server import Server, count_tokens, digest, require

_LOOKBACK, _MINIMUM_CACHED, _MOST_MARKERS = 20, 1024, 4


class ClaudeServer(Server):
    """A subclass gives `marked_blocks(body)`: each (role, block, has a cache marker), in the
    order tools, system, messages; and `thought(block)`: its (text, signature), or None.

    A signature is made of digests of the thought and of all before it, so any server can check it.
    """

    def blocks(self, body):
        return [{"role": role, "block": block} for role, block, _ in self.marked_blocks(body)]

    def check_claude(self, body):
        markers = sum(marked for _, _, marked in self.marked_blocks(body))
        require(markers + ("cache_control" in body) <= _MOST_MARKERS, "At most 4 cache markers")
        self.binding(body)
        # Bedrock sends the schema as a string.
        output = json.dumps(body.get("output_config") or body.get("outputConfig") or {})
        if (unions := output.count("anyOf")) > 16:
            require(False, f"Schemas contains too many parameters with union types ({unions}).")

    def binding(self, body):
        """Checks each thought against what precedes it. Returns the digest of the whole request."""
        blocks = [(role, block) for role, block, _ in self.marked_blocks(body)]
        running = digest(sorted(digest(block) for role, block in blocks if role == "tool"))
        before_turn, earlier = running, 0
        for role, block in blocks:
            if role == "assistant" and (thought := self.thought(block)):
                text, signature = thought
                prefix, _, content = signature.partition(".")
                require(content == digest(text), "Invalid `signature` in `thinking` block")
                require(
                    prefix == digest(before_turn, earlier),
                    "This thinking block is bound to a different conversation.",
                )
                earlier += 1
            if role != "tool":
                running = digest(running, role, block["text"].strip() if "text" in block else block)
            if role != "assistant":
                before_turn, earlier = running, 0
        return running

    def signed(self, seen, say):
        """Each thought as (text, signature). A redacted one has None for its text."""
        prefix = self.binding(seen.body) if say.thoughts else None
        texts = [thought if isinstance(thought, str) else None for thought in say.thoughts]
        thoughts = [(text, f"{digest(prefix, i)}.{digest(text)}") for i, text in enumerate(texts)]
        if thoughts and say.truncated and not (say.text or say.calls):
            thoughts[-1] = (thoughts[-1][0], "")
        return thoughts

    def use_cache(self, seen):
        marks = [marked for _, _, marked in self.marked_blocks(seen.body)]
        marks[-1] |= "cache_control" in seen.body
        prefixes = list(self.prefixes(seen.body))
        points = [
            i for i, marked in enumerate(marks) if marked and prefixes[i][1] >= _MINIMUM_CACHED
        ]
        for point in points:
            for prefix, tokens in prefixes[max(0, point - _LOOKBACK) : point + 1]:
                if prefix in self._prefixes:
                    seen.cached_tokens = max(seen.cached_tokens, tokens)
        if points:
            seen.cache_write_tokens = prefixes[points[-1]][1] - seen.cached_tokens
            self._prefixes.update(prefixes[point][0] for point in points)

    def stop_reason(self, say):
        return "max_tokens" if say.truncated else "tool_use" if say.calls else "end_turn"

    def uncached(self, seen):
        return count_tokens(self.blocks(seen.body)) - seen.cached_tokens - seen.cache_write_tokens
