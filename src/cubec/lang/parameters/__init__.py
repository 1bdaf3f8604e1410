"""How a Python kernel's arguments become the flat parameters of the IR."""
