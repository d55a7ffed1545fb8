"""Reading the tool calls that models write.

A call whose meaning is plain is a call, even if a tag or a wrapper is missing. One whose meaning is in doubt stays
text, and is never made with guessed arguments.
"""
