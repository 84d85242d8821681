"""The Lua scripts, and the layout in Redis that they share."""
