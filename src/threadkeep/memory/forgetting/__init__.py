"""Takes a fact or a statement out of memory, with everything that would bring it back.

`requests` hears a user ask for that, `topic` tells which words say the same thing, and `traces`
finds them in the logs. `journal` hides them and can undo that, while `remainders` keeps the rest
of their sentences. `erase` is the host's final form, and `edits` hides what a user has corrected.
`similar` reports what may say the same in other words.
"""
