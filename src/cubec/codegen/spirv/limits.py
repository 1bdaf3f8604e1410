"""The limits of SPIR-V that a kernel within cubec's own can reach. The specification calls them universal."""

MAX_WORDS = 65_535
"""Of one instruction."""
MAX_ID = 4_194_302
MAX_STRING = 65_535
MAX_NESTING = 1023
MAX_LOCAL_VARIABLES = 524_287
MAX_GLOBAL_VARIABLES = 65_535


class PastSpirvLimit(Exception):
    def __init__(self, most: int, what: str, remedy: str) -> None:
        self.message, self.remedy = f"SPIR-V allows {most:,} {what}, and this kernel needs more", remedy
