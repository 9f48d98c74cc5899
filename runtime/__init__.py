"""Source text to something callable: toolchain, binary cache, arrays and launch. Private."""
