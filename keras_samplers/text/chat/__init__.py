"""Conversations: from messages and tools to a prompt, and from a reply to its parts.

`prompt.py` renders a conversation, and says which reply to expect. `reply.py` splits
that reply into its thought, its text and its tool calls.
"""
