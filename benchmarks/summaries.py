"""The table of targets and the README's headline table, made from the other tables."""

from functools import partial

from benchmarks.harness import markdown

PUBLIC_SETS = ("preferences", "personas", "tastes", "times", "questions", "support")
LEAST, MOST = "or more", "or less"
# Each has its work, its goal, and where its figure stands: a table, a heading and a row's labels.
TARGETS = {
    "A durable turn, recall off: times faster than openai-agents": (
        (2, LEAST),
        ("turn", "Times faster than openai-agents", "Threadkeep, `run`"),
    ),
    "The same, awaited": (
        (2, LEAST),
        ("turn", "Times faster than openai-agents", "Threadkeep, `arun`"),
    ),
    "A default turn above its embedding calls, in one long real chat: times that of 0.1.0": (
        (0.5, MOST),
        ("above_embedding", "Ratio", "One conversation of 60 turns"),
    ),
    "Its round trips on PostgreSQL": (
        (6, MOST),
        ("round_trips", "Round trips", "The same in a real chat"),
    ),
    "A turn beside another user's import: times slower than alone": (
        (2, MOST),
        ("interference", "Ratio"),
    ),
    "Indexing real chats: times faster than embedding each message once": (
        (2, LEAST),
        ("indexing_chats", "Times faster"),
    ),
    "Memory search over 10,000 real turns: times faster than LanceDB": (
        (5, LEAST),
        ("memory-search", "Times faster", 10_000),
    ),
    "The same over 100,000": ((2, LEAST), ("memory-search", "Times faster", 100_000)),
    "Search over 1,000,000 chunks on SQLite, in the default memory: times faster than 0.1.0": (
        (10, LEAST),
        ("search-million", "Times faster than 0.1.0", "SQLite"),
    ),
    "A LangGraph turn on a short thread: times faster than with its own saver": (
        (1, LEAST),
        ("adapters", "Times faster", "LangGraph", 10),
    ),
}


def column(tables, name, heading, *labels):
    """The cells under a heading, in the rows that have all these labels. It is never empty."""
    header, *rows = tables[name] or [[]]
    found = [row[header.index(heading)] for row in rows if all(label in row for label in labels)]
    if not found:
        raise LookupError(f"the table {name} has no row for {labels}")
    return found


def measured(makers):
    """The rows that these functions make, less those whose benchmarks have not been run."""
    for make in makers:
        try:
            yield make()
        except LookupError as error:
            print(f"A summary lacks a row: {error}.")


def targets(tables):
    def row(work, target, place):
        goal, side = target
        worst = (min if side == LEAST else max)(column(tables, *place))
        met = worst >= goal if side == LEAST else worst <= goal
        return [work, f"{goal} {side}", worst, "yes" if met else "**no**"]

    rows = measured(partial(row, work, *target) for work, target in TARGETS.items())
    return markdown(["Work", "Target", "Measured", "Met"], rows)


def headline(tables):
    def one(*place):
        return column(tables, *place)[0]

    def spread(heading):
        shares = [one("delivery", heading, name) for name in PUBLIC_SETS]
        return f"{min(shares):.2f} to {max(shares):.2f}"

    def delivery():
        what = "What a request needs reaches the model, on six public sets that it was tuned on"
        theirs = f"{spread('By vector search')} for vector search at the same size"
        return [what, f"**{spread('Needs that arrive')}**", theirs]

    def messy():
        name = [name for name in column(tables, "delivery", "Set") if "crowded: the" in name][-1]
        ours, theirs = (one("delivery", h, name) for h in ("Needs that arrive", "By vector search"))
        what = "The same on messy, model-written histories among idle chats"
        what += "" if "unseen" in name else ", also tuned on"
        return [what, f"**{ours:.2f}**", f"{theirs:.2f} for vector search"]

    def turn():
        ms, faster = (
            one("turn", heading, "Threadkeep, `run`")
            for heading in ("ms", "Times faster than openai-agents")
        )
        awaited = one("turn", "Times faster than openai-agents", "Threadkeep, `arun`")
        theirs = f"**{faster:.1f}x** as fast as openai-agents, and {awaited:.1f}x when awaited"
        return ["A turn at 10,000 messages, equally durable, recall off", f"{ms:.1f} ms", theirs]

    def search():
        ms, faster = (one("memory-search", h, 10_000) for h in ("Threadkeep, ms", "Times faster"))
        theirs = f"**{faster:.1f}x** as fast as LanceDB's hybrid search"
        return ["Memory search over 10,000 real turns", f"{ms:.1f} ms", theirs]

    def cost():
        price, lower = (
            one("context_cost", heading, "Window(), recall on")
            for heading in ("Cost per token", "Times lower")
        )
        what = "Input cost per token in a long chat, with a simulated five-minute prompt cache"
        theirs = f"**{lower:.1f}x** lower than a sliding window"
        return [what, f"{price:.2f} of the plain price", theirs]

    def disk():
        size, smaller = (
            one("disk", heading, "Threadkeep, with the search index")
            for heading in ("MB", "Times smaller than with DeltaChannel")
        )
        ours = f"{size:.1f} MB, or {one('disk', 'MB', 'Threadkeep'):.1f} without the search index"
        theirs = f"**{smaller:.1f}x** less than LangGraph at its best, with its `DeltaChannel`"
        return ["Disk for 1,000 LangGraph turns", ours, theirs]

    def kills():
        fault = "1,000 `kill -9`s among 4 workers and 3 clients"
        lost, doubled, repeated = (
            sum(column(tables, "faults", heading, fault))
            for heading in ("Lost", "Doubled", "Effects repeated")
        )
        found = f"{lost} turns lost, {doubled} doubled, {repeated} side effects repeated"
        return ["1,000 `kill -9`s on each database", found, None]

    rows = measured([delivery, messy, turn, search, cost, disk, kills])
    return markdown(["", "Threadkeep", "Compared with"], rows)
